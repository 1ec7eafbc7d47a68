//! What the commands of one scope have in common, with namespaces.

use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_commands_of_a_scope_share_a_tmp_and_a_loopback_that_end_with_it() {
    let host = Host::new(&["exec.*"]);
    let made = host.output(&["mktemp"]).await;
    let serve = "python3 -uc \"import socket
server = socket.create_server(('127.0.0.1', 8000)); print('ready')
while True: server.accept()[0].send(b'served')\"";
    host.start(serve).await;
    let visit =
        json!({"argv": ["bash", "-c", format!("ls {made} head -c6 </dev/tcp/127.0.0.1/8000")]});
    assert_eq!(host.run(visit.clone()).await.unwrap()["stdout"], format!("{made}served"));
    assert!(!std::fs::exists(made.trim_end()).unwrap());

    let (first, host) = (host.scope.clone(), host.rooted_at("."));
    assert_eq!(host.run(visit).await.unwrap()["stdout"], "");
    first.close().await.unwrap();
}
