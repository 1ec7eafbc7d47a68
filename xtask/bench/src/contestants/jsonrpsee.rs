use std::future::pending;

use jsonrpsee::RpcModule;
use jsonrpsee::core::RpcResult;
use jsonrpsee::server::{Server, ServerConfig, serve_with_graceful_shutdown, stop_channel};
use tokio::net::UnixStream;

use crate::Result;
use crate::work::{Echo, park};

pub(crate) fn module() -> Result<RpcModule<()>> {
    let mut module = RpcModule::new(());
    module.register_method("bench.echo", |params, _, _| params.parse::<Echo>())?;
    module.register_async_method(
        "bench.async",
        |params, _, _| async move { params.parse::<Echo>() },
    )?;
    module.register_async_method("bench.park", |params, _, _| async move {
        RpcResult::Ok(park(params.parse()?, pending()).await)
    })?;
    Ok(module)
}

/// Serves WebSocket, its one transport that takes many requests at once, and never returns.
pub(crate) async fn serve(socket: UnixStream) -> Result {
    let (stop, _running) = stop_channel();
    let config =
        ServerConfig::builder().max_request_body_size(16 << 20).max_response_body_size(16 << 20);
    let service = Server::builder()
        .set_config(config.build())
        .to_service_builder()
        .build(module()?, stop.clone());
    serve_with_graceful_shutdown(socket, service, stop.shutdown()).await?;
    pending().await
}
