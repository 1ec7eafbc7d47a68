//! Every `net.*` handler, revoked at every await point for every reason.

use std::io::Read;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tenure_testkit::{REASONS, Trial, report_cases, try_check_handler};

use crate::server::{Http, response};
use crate::support::python_handler;

#[test]
fn g03_g05_g06_fetch_passes_the_handler_check() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let answer = |it: &http::Request<_>| {
        response(if it.uri() == "/" { 302 } else { 200 }, &[("location", "/a")], "hi")
    };
    let server = runtime.block_on(Http::start(answer));
    let trial = || {
        let fetch = tenure_net::handlers().into_iter().find(|it| it.name() == "net.fetch").unwrap();
        Trial::new(fetch, json!({"url": server.url("/")}))
            .allow(format!("net.fetch:{}", server.url("/")))
            .real_time()
    };
    let coverage = try_check_handler(trial).unwrap_or_else(|found| panic!("{found}"));
    assert!(coverage.after_effect >= REASONS.len(), "{coverage:?}");
    report_cases(coverage.runs);
}

/// They run only for a command, so it is the command that is revoked.
#[test]
fn g03_g05_g06_connect_and_listen_leave_nothing_open() {
    let trial = || {
        // Linux gives no other test a port from here.
        let is_open = |port| TcpStream::connect(("127.0.0.1", port)).is_ok();
        let first = 20_000 + u16::try_from(std::process::id() % 10_000).unwrap();
        let port = (first..).find(|port| !is_open(*port)).unwrap();
        let service = TcpListener::bind("127.0.0.1:0").unwrap();
        service.set_nonblocking(true).unwrap();
        let address = service.local_addr().unwrap();
        let code = format!(
            "server = socket.create_server(('', {port})); link = tunnel('{address}'); print()"
        );
        let accepted = Arc::new(Mutex::new(Vec::<TcpStream>::new()));
        let open = move || {
            let mut accepted = accepted.lock();
            accepted.extend(service.incoming().map_while(Result::ok));
            accepted.retain_mut(|it| {
                it.set_nonblocking(true).unwrap();
                it.read(&mut [0]).is_err_and(|it| it.kind() == std::io::ErrorKind::WouldBlock)
            });
            let port = is_open(port).then_some("the port");
            Vec::from_iter(accepted.iter().map(|_| "a connection").chain(port))
        };
        let trial = Trial::new(python_handler(), json!(code)).beside(tenure_net::handlers());
        trial
            .allow("net.listen")
            .allow(format!("net.connect:{address}"))
            .leftovers(open)
            .real_time()
    };
    let coverage = try_check_handler(trial).unwrap_or_else(|found| panic!("{found}"));
    assert!(coverage.after_effect >= REASONS.len(), "{coverage:?}");
    report_cases(coverage.runs);
}
