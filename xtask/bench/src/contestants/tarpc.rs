use std::future::pending;

use futures_util::StreamExt;
use tarpc::context::Context;
use tarpc::server::{BaseChannel, Channel};
use tarpc::tokio_serde::formats::Json;
use tarpc::{ClientMessage, Response, Transport};
use tokio::net::UnixStream;
use tokio_util::codec::LengthDelimitedCodec;

use crate::work::{Echo, park};

#[tarpc::service]
pub(crate) trait Bench {
    async fn echo(echo: Echo) -> Echo;
    async fn park(echo: Echo) -> Echo;
}

#[derive(Clone)]
struct Server;

impl Bench for Server {
    async fn echo(self, _: Context, echo: Echo) -> Echo {
        echo
    }

    async fn park(self, _: Context, echo: Echo) -> Echo {
        park(echo, pending()).await
    }
}

/// A client whose server is at the other end of a channel, with nothing serialized.
pub(crate) fn in_process() -> BenchClient {
    let (client, server) = tarpc::transport::channel::unbounded();
    tokio::spawn(serve_on(server));
    BenchClient::new(tarpc::client::Config::default(), client).spawn()
}

pub(crate) async fn serve(socket: UnixStream) {
    let frames = LengthDelimitedCodec::builder().max_frame_length(16 << 20).new_framed(socket);
    serve_on(tarpc::serde_transport::new(frames, Json::default())).await;
}

async fn serve_on(
    transport: impl Transport<Response<BenchResponse>, ClientMessage<BenchRequest>> + 'static,
) {
    let requests = BaseChannel::with_defaults(transport).execute(Server.serve());
    requests.for_each(|response| async { drop(tokio::spawn(response)) }).await;
}
