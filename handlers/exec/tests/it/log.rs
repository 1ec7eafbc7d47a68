use serde_json::json;
use tenure_exec::CommandLog;
use tenure_kernel::ScopeSpec;

use crate::support::Host;

#[tokio::test]
async fn a_log_holds_what_ran_beneath_its_scope_and_counts_what_does_not_fit() {
    let (host, log) = (Host::new(&["exec.*", "deny exec.run:rm"]), CommandLog::new(3));
    let watched = host.scope.open(ScopeSpec::new().data(log.clone())).unwrap();
    let scope = watched.open(ScopeSpec::new()).unwrap();
    host.output(&["true"]).await;
    scope.call("exec.run", json!({"argv": ["rm", "a"]})).await.unwrap_err();
    scope.call("exec.run", json!({"argv": ["sh", "-c", "exit 3"]})).await.unwrap();
    scope.call("exec.shell", json!({"command": "true && false"})).await.unwrap();
    scope.call("exec.start", json!({"argv": ["sleep", "300"]})).await.unwrap();
    scope.call("exec.run", json!({"argv": ["true"]})).await.unwrap();
    watched.close().await.unwrap();

    let seen = log.seen();
    let rows = Vec::from_iter(seen.commands.iter().map(|it| (&*it.command, it.code, it.signal)));
    let expected = [
        ("sh -c 'exit 3'", Some(3), None),
        ("true && false", Some(1), None),
        ("sleep 300", None, Some(15)),
    ];
    assert_eq!((&rows[..], seen.omitted), (&expected[..], 1));
}
