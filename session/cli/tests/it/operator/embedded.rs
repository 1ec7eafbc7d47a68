//! Two hosts that an embedder starts in one process.

use std::env;
use std::process::Command;

use serde_json::json;
use tenure_config::Config;

use crate::support::{Project, Running, until};

/// Set when this test's executable is run again as the embedder. `tenure ps` must not be a child of
/// the host, or it would be taken for a guest.
const CONFIG: &str = "TENURE_TEST_EMBEDDED_CONFIG";

#[tokio::test]
async fn an_embedders_hosts_show_in_ps_and_their_requests_can_be_approved() {
    if let Some(file) = env::var_os(CONFIG) {
        let first = Config::default().start().await.unwrap();
        let host = Config::read(file).unwrap().start().await.unwrap();
        // However slow the operator is, the request waits.
        let _attendant = host.approver.as_ref().unwrap().approvals().attend();
        host.call("fs.write", json!({"path": "note", "text": "approved"})).await.unwrap();
        first.close().await.unwrap();
        return host.close().await.unwrap();
    }
    let project = Project::new();
    project.write("tenure.toml", "[grant]\nask = ['fs.write']\n[budget]\ncalls = 10");
    let mut embedder = Command::new(env::current_exe().unwrap());
    embedder.arg("an_embedders_hosts_show_in_ps").current_dir(project.root());
    embedder.env(CONFIG, "tenure.toml").env("XDG_RUNTIME_DIR", project.beside(""));
    let mut embedder = Running::start(embedder);

    let (first, second) = (embedder.0.id(), format!("{}-2", embedder.0.id()));
    let ps = || project.tenure(&["ps"]).stdout;
    until("a request waits", || ps().contains("approval a1"));
    assert!(ps().starts_with(&format!("host {first}\n  scope 1  guest\nhost {second}, 9 calls")));
    project.tenure(&["approve", "--host", &second, "a1"]).success();
    assert_eq!(embedder.status(), Some(0));
    assert_eq!(project.read("note"), "approved");
    assert!(!project.beside("tenure").exists());
}
