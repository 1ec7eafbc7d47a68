//! `net.listen`: a command's server on this machine's loopback, for as long as the request lasts.

use std::future::ready;
use std::net::Ipv4Addr;
use std::num::NonZeroU16;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;
use tenure_kernel::{CancellationToken, Context, Error, Handler, Probe, Resolved};
use tenure_process::{Binding, PrivateServer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_util::task::TaskTracker;

use crate::destination::parse_port;
use crate::handover::Handover;
use crate::network::Network;
use crate::relay::{Activity, Relay};
use crate::rules::LISTEN;

/// The pause after a failure to accept, which offers no event to wait on.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(20);

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    port: NonZeroU16,
    /// The host's number for the command's server.
    server: Option<u64>,
}

/// A server that waits to start.
pub(crate) struct Server {
    pub(crate) binding: Binding,
    pub(crate) published: oneshot::Sender<()>,
    /// Cancelled when its tree is gone.
    pub(crate) gone: CancellationToken,
}

pub(crate) fn handler(network: Arc<Network>) -> Handler {
    let resolve = |port: u16, id| Resolved::new(id).using(LISTEN.on(port.to_string()));
    let dry_run = move |_: Probe, port: String| {
        ready(
            parse_port(&port)
                .map(|it| resolve(it, None))
                .map_err(|it| Error::invalid_params("port", it)),
        )
    };
    Handler::define(LISTEN.name())
        .describe("Let this machine reach a command's server")
        .covered_by(LISTEN)
        .unlisted()
        .dry_run(dry_run)
        .resolve(move |_, Params { port, server }| ready(Ok(resolve(port.get(), server))))
        .build(move |cx, id| publish(network.clone(), cx, id))
}

async fn publish(network: Arc<Network>, cx: Context, id: Option<u64>) -> Result<(), Error> {
    let Server { binding, published, gone } = Handover::take(&cx, id)?;
    let server = binding.server().clone();
    let listener = match cx.work(TcpListener::bind((Ipv4Addr::LOCALHOST, server.port()))).await? {
        Ok(listener) => listener,
        Err(error) => {
            binding.fail(&error);
            let message = format!("port {} of this machine cannot be had: {error}", server.port());
            return Err(Error::failed("port_unavailable", message));
        }
    };
    _ = published.send(());
    drop(binding);

    let connections = TaskTracker::new();
    while let Some(accepted) = gone.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((client, _)) => {
                let carrying = carry(network.clone(), server.clone(), client, gone.clone());
                drop(cx.spawn(connections.track_future(carrying))?);
            }
            Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
    Ok(())
}

async fn carry(
    network: Arc<Network>,
    server: PrivateServer,
    client: TcpStream,
    gone: CancellationToken,
) {
    let Ok(_slot) = network.take_slot() else { return };
    let Ok(inside) = server.connect().await else { return };
    let activity = Activity::new();
    tokio::select! {
        _ = Relay::new(inside, client).run([&[], &[]], &activity, &gone) => {}
        () = activity.idle_for(network.settings.idle_timeout) => {}
    }
}
