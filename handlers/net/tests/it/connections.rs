//! Connections as requests: what lets them start, and what ends them.

use std::io::ErrorKind::ConnectionReset;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::json;
use tenure_kernel::{
    Action, Branch, CancellationToken, DenialLimit, Meter, Owner, Reason, Ruling, ScopeSpec,
};
use tenure_net::Settings;

use crate::server::{Echo, free_port};
use crate::support::{Host, grant, on_each_backend, settings};

fn rule(server: &Echo) -> String {
    format!("net.connect:127.0.0.1:{}", server.port)
}

/// Both ways to a service of this machine, as Python.
fn ways_to(server: &Echo) -> [String; 2] {
    [format!("direct({})", server.port), format!("tunnel('127.0.0.1:{}')", server.port)]
}

fn connection(branch: &Branch) -> Option<&Branch> {
    let is_it =
        matches!(&branch.owner, Owner::Request { method, .. } if &**method == "net.connect");
    is_it.then_some(branch).or_else(|| branch.children.iter().find_map(connection))
}

#[test]
fn g08_a_rule_opens_one_service_and_a_bare_one_opens_none() {
    on_each_backend(async || {
        let (mut named, other) = (Echo::start().await, Echo::start().await);
        let host = Host::new(&[&rule(&named), "net.connect", "net.connect:*:*", "net.*"]);
        for (open, closed) in ways_to(&named).iter().zip(ways_to(&other)) {
            host.python(&format!("assert echoes({open})\nwith raises(OSError): {closed}")).await;
            assert_eq!(named.end().await, Ok(1));
        }
        let [ok, denied] = [format!("{} ok", rule(&named)), format!("{} denied", rule(&other))];
        let mut records = host.records();
        records.sort_by_key(|record| *record != ok);
        assert_eq!(records, [ok.clone(), ok, denied]);
    });
}

#[test]
fn any_kind_of_tcp_client_reaches_a_service() {
    on_each_backend(async || {
        let (server, closed) = (Echo::start().await, free_port().await);
        let rules = [server.port, closed].map(|port| format!("net.connect:localhost:{port}"));
        let code = format!(
            "import asyncio, errno, select
port = {}
for host in ['localhost', '127.0.0.1', '::1', '::ffff:127.0.0.1', '0.0.0.0']:
    assert echoes(direct(port, host)), host
with raises(ConnectionRefusedError): direct({closed})
early, poller = socket.socket(), select.epoll()
early.setblocking(False); poller.register(early, select.EPOLLIN)
assert early.connect_ex(('127.0.0.1', port)) in (0, errno.EINPROGRESS)
select.select([], [early], []); early.send(b'x')
assert early.connect_ex(('127.0.0.1', port)) in (0, errno.EISCONN)
assert poller.poll(60) and early.recv(1) == b'x'
async def many():
    async def one():
        reader, writer = await asyncio.open_connection('127.0.0.1', port)
        writer.write(b'x'); assert await reader.read(1) == b'x'; writer.close()
    await asyncio.gather(*[one() for _ in range(50)])
asyncio.run(many())",
            server.port
        );
        assert_eq!(Host::new(&[&rules[0], &rules[1]]).python(&code).await, [""; 0]);
    });
}

#[test]
fn g03_g05_g08_cancelling_revoking_or_withdrawing_the_rule_resets_a_live_connection() {
    on_each_backend(async || {
        let mut server = Echo::start().await;
        for (way, how) in ways_to(&server)
            .iter()
            .flat_map(|way| ["cancel", "revoke", "withdraw"].map(|it| (way, it)))
        {
            let host = Host::new(&[&rule(&server)]);
            // The signal is ignored, so only the host can have ended the connection.
            let mut python = host.start(&format!(
                "import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)
link = {way}; print(echoes(link))\nwith raises(ConnectionResetError): link.recv(1)"
            ));
            assert_eq!(python.line().await, "True");
            match how {
                "cancel" => python.call.cancel(),
                "revoke" => connection(&host.scope.inspect())
                    .unwrap()
                    .revoke(Reason::Cancelled)
                    .await
                    .unwrap(),
                _ => host.scope.set_grant(grant(&[])).await.unwrap(),
            }
            assert_eq!(server.end().await, Err(ConnectionReset), "{way} {how}");
            match how {
                "cancel" => {
                    assert_eq!(python.call.await.unwrap_err().reason(), Some(Reason::Cancelled))
                }
                _ => assert_eq!(python.finish().await.len(), 1, "{way} {how}"),
            }
            assert_eq!(host.records(), [format!("{} revoked", rule(&server))]);
        }
    });
}

#[test]
fn what_a_command_sends_as_it_exits_arrives_whole() {
    on_each_backend(async || {
        let mut server = Echo::start().await;
        let host = Host::new(&[&rule(&server)]);
        for way in ways_to(&server) {
            host.python(&format!("{way}.sendall(b'-' * 20_000_000); os._exit(0)")).await;
            assert_eq!(server.end().await, Ok(20_000_000));
        }
    });
}

#[test]
fn g10_ten_connections_to_one_host_ask_once_whatever_the_answer() {
    on_each_backend(async || {
        let server = Echo::start().await;
        for (answer, successes) in [(Ruling::Allow, 11), (Ruling::Deny("no".to_owned()), 0)] {
            let (judged, asked) =
                (Arc::new(tokio::sync::watch::channel(0).0), Arc::new(AtomicUsize::new(0)));
            let (seen, counted) = (judged.clone(), asked.clone());
            let gate = move |action: Action| {
                seen.send_modify(|count| *count += action.resources.len());
                async { Ruling::Allow }
            };
            // It answers only once all ten are waiting.
            let approver = move |_: Action| {
                counted.fetch_add(1, Ordering::SeqCst);
                let (mut judged, answer) = (judged.subscribe(), answer.clone());
                async move { judged.wait_for(|count| *count >= 10).await.map(|_| answer).unwrap() }
            };
            let spec = ScopeSpec::new().grant(grant(&[&format!("ask {}", rule(&server))]));
            let host = Host::with(spec.gate(gate).approver(approver), Settings::default());
            let code = format!(
                "done = []
def one():
    try: done.append(echoes({}))
    except PermissionError: pass
threads = [threading.Thread(target=one) for _ in range(10)]
[it.start() for it in threads]; [it.join() for it in threads]; one()
assert done == [True] * {successes}, done",
                ways_to(&server)[1]
            );
            assert_eq!(host.python(&code).await.len(), usize::from(successes == 0));
            assert_eq!((asked.load(Ordering::SeqCst), host.records().len()), (1, 11));
            host.python(&code).await;
            assert_eq!(asked.load(Ordering::SeqCst), 2, "an answer holds for one command");
        }
    });
}

#[test]
fn hundreds_of_connections_are_served_at_once() {
    on_each_backend(async || {
        let server = Echo::start().await;
        for way in ways_to(&server) {
            let code = format!("assert all(map(echoes, [{way} for _ in range(260)]))");
            assert_eq!(Host::new(&[&rule(&server)]).python(&code).await, [""; 0]);
        }
    });
}

#[test]
fn an_event_loop_goes_on_while_an_approver_thinks_and_is_told_if_it_gave_up() {
    on_each_backend(async || {
        let server = Echo::start().await;
        let with_approver = |asked: CancellationToken| {
            let approver = move |_: Action| asked.clone().cancelled_owned().map(|()| Ruling::Allow);
            let spec = ScopeSpec::new().grant(grant(&[&format!("ask {}", rule(&server))]));
            Host::with(spec.approver(approver), Settings::default())
        };
        let connect = format!(
            "links = [socket.create_connection(('127.0.0.1', {}), 60) for _ in range(20)]",
            server.port
        );
        let answer = CancellationToken::new();
        let host = with_approver(answer.clone());
        let mut python = host.start(&format!("{connect}; print(); assert all(map(echoes, links))"));
        python.line().await;
        answer.cancel();
        assert_eq!(python.finish().await, [""; 0]);

        let refused = with_approver(CancellationToken::new()).python(&connect).await;
        assert_eq!(refused, [format!("connect to 127.0.0.1:{}: {}", server.port, rule(&server))]);
    });
}

#[tokio::test]
async fn a_rule_for_every_port_does_not_hide_a_commands_own_server() {
    let server = Echo::start().await;
    let code = format!(
        "for address, family in ('127.0.0.1', socket.AF_INET), ('::1', socket.AF_INET6):
    own = socket.create_server((address, 0), family=family)
    link = direct(own.getsockname()[1], address); own.accept()
assert echoes(direct({}))",
        server.port
    );
    Host::new(&["net.connect:localhost:*"]).python(&code).await;
}

#[tokio::test]
async fn g14_connections_spend_calls_but_no_concurrency_and_no_denials() {
    let server = Echo::start().await;
    let mut limit = DenialLimit::default();
    limit.total = Some(1);
    let spec = ScopeSpec::new().grant(grant(&[&rule(&server)])).denial_limit(limit);
    let host =
        Host::with(spec.budget(Meter::CALLS, 5).budget(Meter::CONCURRENT, 1), Settings::default());
    let way = &ways_to(&server)[1];
    let code = format!(
        "for _ in 1, 2:\n    with raises(PermissionError): tunnel('a.test:443')
links = [{way}, {way}]\nassert all(map(echoes, links))\nwith raises(PermissionError): {way}"
    );
    let refused = host.python(&code).await;
    assert_eq!(refused[0], "connect to a.test:443: net.connect:a.test");
    assert!(refused.len() == 2 && refused[1].contains("budget"), "{refused:?}");
    assert_eq!(host.scope.revoked(), None);
}

#[tokio::test]
async fn g14_connections_are_limited_in_number_and_idle_time() {
    let mut server = Echo::start().await;
    let (spec, way) = (ScopeSpec::new().grant(grant(&[&rule(&server)])), &ways_to(&server)[1]);
    let host = Host::with(spec.clone(), settings(|it| it.idle_timeout = Duration::from_millis(1)));
    let refused = host.python(&format!("with raises(OSError): {way}.recv(1) or 1 / 0")).await;
    assert!(refused[0].contains("idle_timeout"), "{refused:?}");
    assert_eq!(server.end().await, Err(ConnectionReset));

    let host = Host::with(spec, settings(|it| it.max_connections = 1));
    let code = format!(
        "link = {way}\nwith raises(PermissionError) as it: {way}\nassert ' 503 ' in str(it.exception)"
    );
    assert!(host.python(&code).await[0].contains("max_connections"));
}

#[tokio::test]
async fn a_caller_cannot_make_the_hosts_requests_and_is_not_offered_them() {
    let host = Host::new(&["net.connect:127.0.0.1:1", "net.listen", "net.fetch"]);
    for (method, params) in [
        ("net.connect", json!({"to": "127.0.0.1:1", "connection": 1})),
        ("net.listen", json!({"port": 1, "server": 1})),
    ] {
        assert_eq!(host.scope.call(method, params).await.unwrap_err().code(), Some("unavailable"));
    }
    let names = Vec::from_iter(host.scope.capabilities().iter().map(|it| it.name().to_owned()));
    assert_eq!(names, ["net.fetch", "test.python"]);
}
