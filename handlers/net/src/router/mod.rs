//! From what a confined tree does with its loopback to requests.

mod proxy;
mod refused;
mod requests;

use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tenure_kernel::{Authority, Error, Scope, ScopeSpec, Verdict};
use tenure_process::{Gateway, GatewayEvent, LoopbackRules, Refusal, Sandbox, SpawnError, Tree};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::destination::{Destination, Host};
use crate::listen::ACCEPT_RETRY;
use crate::rules::{LOOPBACK, connection, may_publish, may_reach_other_hosts};
pub use refused::{RefusalLog, Refused};
use requests::Requests;

/// How many connections of one tree are served at once. Further ones wait.
const MAX_CLIENTS: usize = 256;

/// How long a tree's last bytes have to leave once it is gone.
const LINGER: Duration = Duration::from_secs(1);

/// A tree finds its own servers, and the host's services, without the proxy.
const NO_PROXY: &str = "localhost,127.0.0.1,::1,0.0.0.0,.localhost,127.0.0.0/8";

/// The network of one confined process tree: a proxy, the services of this machine that the rules
/// name, and the ports that they publish.
pub struct Router {
    gateway: Gateway,
    rules: Arc<Rules>,
    refused: RefusalLog,
}

impl Router {
    /// Opens the gateway of `sandbox`, if it can [have one](Sandbox::open_gateway). `authority`
    /// gives the grants that bind the tree at any time. This blocks.
    pub fn attach(
        sandbox: &mut Sandbox,
        authority: impl Fn() -> Authority + Send + Sync + 'static,
    ) -> Result<Option<Self>, SpawnError> {
        let rules = Arc::new(Rules(Box::new(authority)));
        let gateway = sandbox.open_gateway(rules.clone())?;
        Ok(gateway.map(|gateway| Self { gateway, rules, refused: RefusalLog::default() }))
    }

    /// The variables that point the tree's programs at the proxy.
    pub fn variables(&self) -> Vec<(&'static str, String)> {
        let url = format!("http://{}", self.gateway.proxy_address());
        let proxies =
            ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"].map(|it| (it, url.clone()));
        let exceptions = ["no_proxy", "NO_PROXY"].map(|it| (it, NO_PROXY.to_owned()));
        // Some versions of Node print a warning for it, so it is set only where it could help.
        let node =
            may_reach_other_hosts(&self.rules.0()).then(|| ("NODE_USE_ENV_PROXY", "1".to_owned()));
        proxies.into_iter().chain(exceptions).chain(node).collect()
    }

    /// Where [`serve`](Self::serve) notes what the tree is refused.
    pub fn refusals(&self) -> RefusalLog {
        self.refused.clone()
    }

    /// Serves `tree` until it is gone. Dropping the future cuts every connection.
    ///
    /// The requests are made in a scope of their own, which `open_scope` opens beneath the tree's
    /// owner when the first is needed.
    pub async fn serve(
        mut self,
        tree: &Tree,
        open_scope: impl FnOnce(ScopeSpec) -> Result<Scope, Error>,
    ) {
        let room = Arc::new(Semaphore::new(MAX_CLIENTS));
        let mut next = self.next(tree, &room).await;
        if next.is_none() && self.missed_services(tree).await.is_empty() {
            return;
        }
        let Ok(requests) = Requests::open(open_scope, self.refusals()) else { return };
        let scope = requests.scope.clone().close_on_drop();
        while let Some((event, permit)) = next {
            let (handle, rules) = (requests.clone(), self.rules.clone());
            requests.spawn(async move {
                match event {
                    GatewayEvent::Proxy(incoming) => proxy::serve(&handle, incoming).await,
                    GatewayEvent::Connect(to, incoming) => {
                        handle
                            .connect_service(rules.service_at(to).unwrap_or(to.into()), incoming)
                            .await;
                    }
                    GatewayEvent::Bind(binding) => handle.publish(binding).await,
                }
                drop(permit);
            });
            next = self.next(tree, &room).await;
        }
        for service in self.missed_services(tree).await {
            requests.record_refusal(&service).await;
        }
        _ = timeout(LINGER, requests.wind_down()).await;
        _ = scope.close().await;
    }

    /// `None` once the tree is gone.
    async fn next(
        &mut self,
        tree: &Tree,
        room: &Arc<Semaphore>,
    ) -> Option<(GatewayEvent, tokio::sync::OwnedSemaphorePermit)> {
        let next = async {
            let permit = room.clone().acquire_owned().await.ok()?;
            loop {
                match self.gateway.next().await {
                    Ok(event) => return Some((event, permit)),
                    Err(_) => sleep(ACCEPT_RETRY).await,
                }
            }
        };
        tokio::select! {
            next = next => next,
            () = tree.gone() => None,
        }
    }

    /// The services that a tree which failed had looked for in vain. One that succeeded was more
    /// likely waiting for a server of its own, or finding a free port.
    async fn missed_services(&self, tree: &Tree) -> Vec<Destination> {
        const MAX_NAMED: usize = 16;
        if tree.wait().await.is_ok_and(|status| status.success()) {
            return Vec::new();
        }
        let services = tree.refusals().into_iter().filter_map(|refusal| match refusal {
            Refusal::Service(to) if self.rules.service_at(to).is_none() => Some(to),
            _ => None,
        });
        let mut services: Vec<_> = services.collect();
        // A client that is given `localhost` tries both of its addresses.
        services.sort_by_key(|to| (to.port(), to.is_ipv6()));
        services.dedup_by_key(|to| to.port());
        services.into_iter().take(MAX_NAMED).map(Destination::from).collect()
    }
}

impl fmt::Debug for Router {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Router").field(&self.gateway.proxy_address()).finish()
    }
}

struct Rules(Box<dyn Fn() -> Authority + Send + Sync>);

impl Rules {
    /// The name under which the rules could allow this address. `localhost` comes first, since the
    /// service may be at its other address.
    fn service_at(&self, address: SocketAddr) -> Option<Destination> {
        let by_name = Destination { host: Host::localhost(), port: address.port() };
        let by_name = LOOPBACK.contains(&address.ip()).then_some(by_name);
        let authority = self.0();
        let is_named =
            |to: &Destination| authority.check_resource(&connection(to)).verdict != Verdict::Deny;
        by_name.into_iter().chain([address.into()]).find(is_named)
    }
}

impl LoopbackRules for Rules {
    fn takes(&self, address: SocketAddr) -> bool {
        self.service_at(address).is_some()
    }

    fn publishes(&self, port: u16) -> bool {
        may_publish(&self.0(), port)
    }
}
