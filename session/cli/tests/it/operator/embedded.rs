//! A host that an embedder starts from a config file.

use std::env;
use std::process::Command;

use serde_json::json;
use tenure_config::Config;

use super::approval;
use crate::support::{Project, Running};

/// Set when this test's executable is run again as the embedder. `tenure ps` must not be a child of
/// the host, or it would be taken for a guest.
const CONFIG: &str = "TENURE_TEST_EMBEDDED_CONFIG";

#[tokio::test]
async fn an_embedders_host_shows_in_ps_and_its_requests_can_be_approved() {
    if let Some(file) = env::var_os(CONFIG) {
        let host = Config::read(file).unwrap().start().await.unwrap();
        // However slow the operator is, the request waits.
        let _attendant = host.approver.as_ref().unwrap().approvals().attend();
        host.call("fs.write", json!({"path": "note", "text": "approved"})).await.unwrap();
        return host.close().await.unwrap();
    }
    let project = Project::new();
    project.write("tenure.toml", "[grant]\nask = ['fs.write']\n[budget]\ncalls = 10");
    let mut embedder = Command::new(env::current_exe().unwrap());
    embedder.arg("an_embedders_host_shows_in_ps").current_dir(project.root());
    embedder.env(CONFIG, "tenure.toml").env("XDG_RUNTIME_DIR", project.beside(""));
    let mut embedder = Running::start(embedder);

    let id = approval(&project);
    let shown = project.tenure(&["ps"]);
    assert!(shown.success().starts_with(&format!("host {}, 9 calls left", embedder.0.id())));
    project.tenure(&["approve", &id]).success();
    assert_eq!(embedder.status(), Some(0));
    assert_eq!(std::fs::read_to_string(project.root().join("note")).unwrap(), "approved");
    assert!(!project.beside("tenure").exists());
}
