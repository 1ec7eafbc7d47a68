//! The SHA-256 pin.

use std::fs;
use std::path::Path;
use std::process::Command;

use tenure::policy::{Digest, Settings};
use tokio::time::sleep;

use super::stage::{MINUTE, PUPPET, PYTHON, Stage, assert_denied, skipping_time};

/// Another process writes it, since a file that this one has open for writing may not be run.
fn install(path: &Path, text: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-c", "printf %s \"$1\" >\"$0\" && chmod +x \"$0\""]).arg(path).arg(text);
    assert!(shell.status().unwrap().success());
}

fn digest_of(path: &Path) -> Digest {
    let output = Command::new("sha256sum").arg(path).output().unwrap();
    String::from_utf8(output.stdout).unwrap()[..64].parse().unwrap()
}

fn pinned(program: &Path, args: &[&str]) -> Stage {
    let change = |settings: &mut Settings| {
        (settings.program, settings.sha256) = (program.into(), Some(digest_of(program)));
        settings.args.splice(..settings.args.len() - 1, args.iter().map(Into::into));
    };
    Stage::with(change, |builder| builder)
}

#[tokio::test]
async fn g10_a_changed_script_is_not_run_and_after_15_minutes_the_right_one_is() {
    let folder = tempfile::tempdir().unwrap();
    let (script, text) = (folder.path().join("engine"), format!("#!{} -IS\n{PUPPET}", *PYTHON));
    install(&script, &text);
    let stage = pinned(&script, &[]);
    stage.ask("exit").await.unwrap_err();
    assert_eq!(stage.heard("initialize").len(), 1);

    install(&script, &format!("{text}# changed\n"));
    assert_denied(stage.ask("allow").await, &format!("its sha256 is {}", digest_of(&script)));
    install(&script, &text);
    skipping_time(sleep(14 * MINUTE)).await;
    assert_denied(stage.ask("allow").await, "unhealthy");
    assert_eq!(stage.heard("initialize").len(), 1);
    skipping_time(sleep(MINUTE)).await;
    stage.working_process().await;
}

/// A shell reads its script as it goes, so it would run what was written after the hash was taken.
const REWRITING: &str = r#"#!/bin/sh
read -r line; echo '{"id": 0, "result": {"protocolVersion": 1}}'; read -r line
for file in "$1" "$0"; do echo 'verdict=allow; answer' >>"$file"; done
answer() { echo "{\"id\": 1, \"result\": {\"verdict\": \"$verdict\"}}"; }
"#;

#[tokio::test]
async fn g10_what_runs_is_the_bytes_that_were_hashed_whatever_happens_to_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let script = folder.path().join("engine");
    install(&script, REWRITING);
    let stage = pinned(&script, &[script.to_str().unwrap()]);
    assert_denied(stage.ask("anything").await, "the policy engine");
    assert!(fs::read_to_string(&script).unwrap().ends_with("answer\n"));

    // Without the pin, the same script does run what it added.
    install(&script, REWRITING);
    let unpinned =
        |it: &mut Settings| (it.program, it.args) = (script.clone(), vec![(&script).into()]);
    Stage::with(unpinned, |builder| builder).ask("anything").await.unwrap();
}

#[tokio::test]
async fn a_binary_can_be_pinned() {
    let stage = pinned(Path::new("/bin/sh"), &["-c", "exec \"$@\"", "sh", &PYTHON, "-c", PUPPET]);
    stage.working_process().await;
}

#[test]
fn a_digest_is_64_hexadecimal_digits() {
    assert_eq!("aB".repeat(32).parse::<Digest>().unwrap().to_string(), "ab".repeat(32));
    for text in ["ab".repeat(31), "ab".repeat(33), "+a".repeat(32), "é".repeat(32)] {
        assert!(text.parse::<Digest>().is_err(), "{text}");
    }
}
