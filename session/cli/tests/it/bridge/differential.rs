//! Each official SDK runs the same scripted exchanges directly and through the bridge.

use std::path::Path;

use crate::support::{Finished, Project, TENURE, installed};

fn compare(route: &str) {
    let main = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/bridge/differential/main.py");
    let project = Project::new();
    let mut python = project.program(installed("sdks/bin/python"));
    let run = Finished::of(python.arg("-B").arg(main).args([TENURE, route]));
    assert!(run.status == 0, "{}{}", run.stdout, run.stderr);
}

#[test]
fn chat_completions_and_embeddings_are_the_same_through_the_bridge() {
    compare("chat");
}

#[test]
fn responses_are_the_same_through_the_bridge() {
    compare("responses");
}

#[test]
fn messages_and_token_counts_are_the_same_through_the_bridge() {
    compare("messages");
}
