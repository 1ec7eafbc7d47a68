//! A host as an embedder builds it. The `tenure` command's tests cover each key of the file.

#![allow(clippy::unwrap_used)]

mod handler_check;

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;
use tenure::{Backend, Root, SandboxSettings, Scope, ScopeSpec, Session};
use tenure_config::Config;
use tenure_mcp_proxy::{Local, Server};

async fn shell(scope: &Scope, line: &str) -> Value {
    scope.call("exec.run", json!({"argv": ["sh", "-c", line]})).await.unwrap()["stdout"].take()
}

#[tokio::test]
async fn g10_the_families_files_are_kept_from_a_tenants_commands_with_no_word_from_the_embedder() {
    for backend in [Backend::Namespaces, Backend::Landlock] {
        let top = TempDir::new().unwrap();
        let at = |name: &str| top.path().join(name);
        fs::write(at("server.py"), "").unwrap();
        ["bin", "data"].iter().for_each(|name| fs::create_dir(at(name)).unwrap());
        symlink("data", at("link")).unwrap();
        let server = Local::new("python3").args([at("server.py")]).env("PATH", at("bin"));
        let server = tenure_mcp_proxy::Settings::new(server);
        let mut sandbox = SandboxSettings::default();
        sandbox.backend = Some(backend);
        let session = Session::builder()
            .handlers(tenure_fs::handlers())
            .handlers(tenure_exec::handlers())
            .handlers(tenure_agents::Agents::builder().state(at("state")).build().handlers())
            .handlers(tenure_tasks::Tasks::builder().state(at("state")).build().handlers())
            .provider(Server::new("s", server).unwrap())
            .audit_log(at("log"))
            .protect(at("link/config"))
            .data(sandbox)
            .allow("fs.*")
            .allow("exec.run")
            .build()
            .unwrap();
        let spec = ScopeSpec::new().data(Root::open(top.path()).unwrap());
        let tenant = session.scope().unwrap().open(spec).unwrap();
        let line =
            "for name in log server.py bin/git data/config state/agents/a state/tasks/a other
                    do mkdir -p $(dirname $name); echo >$name && echo $name; done
                    for line in 'cat log' 'rm log' 'mv log old' 'mv state old' 'ln -sfT bin link'
                    do $line && echo $line; done";
        assert_eq!(shell(&tenant, line).await, "other\n", "{backend}");
        // A sandbox can only cover a folder that exists as the command starts.
        assert!(at("state/agents").is_dir() && at("state/tasks").is_dir());
        session.close().await.unwrap();
    }
}

#[test]
fn g10_a_session_is_not_built_with_its_files_where_commands_may_write() {
    let top = TempDir::new().unwrap();
    let builder = |write: &[&Path]| {
        let mut exec = tenure_exec::Settings::default();
        exec.write = write.iter().map(Into::into).collect();
        let builder = Session::builder().handlers(tenure_exec::handlers_with(exec));
        builder.handlers(tenure_fs::handlers()).audit_log(top.path().join("log"))
    };
    let by_rule = || builder(&[]).root(top.path()).allow("fs.write");
    // A write path needs no root of the session's: it holds under that of any tenant.
    for builder in [by_rule(), builder(&[top.path()])] {
        let refusal = builder.allow("exec.run").build().unwrap_err().to_string();
        assert!(refusal.contains("the audit log: it lies where commands may write"), "{refusal}");
    }
    assert_eq!(top.path().read_dir().unwrap().count(), 0);
    by_rule().build().unwrap();
}

#[tokio::test]
async fn a_variable_that_a_family_calls_secret_reaches_no_command_even_in_a_scope_with_assets() {
    // Cargo sets these for the test. The second holds a copy of the first.
    let names =
        "['CARGO_MANIFEST_DIR', 'CARGO_MANIFEST_PATH', 'CARGO_PKG_NAME', 'CARGO_PKG_VERSION']";
    let top = TempDir::new().unwrap();
    let text = format!(
        "grant.allow = ['exec.run']
         exec.env = {names}
         llm.models.default = {{ api = 'openai', url = 'http://127.0.0.1:1', model = 'm', key_env = 'CARGO_MANIFEST_DIR' }}
         mcp.servers.s = {{ url = 'http://127.0.0.1:1', token_env = 'CARGO_PKG_VERSION' }}"
    );
    fs::write(top.path().join("tenure.toml"), text).unwrap();
    let session = Config::read(top.path().join("tenure.toml")).unwrap().dry_run().unwrap();
    let scope =
        session.scope().unwrap().open(ScopeSpec::new().data(tenure::Assets::new())).unwrap();
    assert_eq!(shell(&scope, "env | grep ^CARGO_[MP]").await, "CARGO_PKG_NAME=tenure-config\n");
    session.close().await.unwrap();
}

#[test]
fn the_default_has_every_family_and_allows_nothing() {
    let session = Config::default().dry_run().unwrap();
    let scope = session.scope().unwrap();
    for method in ["fs.read", "exec.run", "llm.chat", "agent.spawn", "task.start"] {
        assert!(!scope.authority().could_allow(&scope.handler(method).unwrap()), "{method}");
    }
}
