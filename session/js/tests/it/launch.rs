//! Engines in this very executable. Nothing here calls `init`, and its `main` is the test harness,
//! which would refuse an engine's flag.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use tenure::Stdio;
use tenure_js::{Script, ScriptError};

use crate::support::Bench;

#[tokio::test]
async fn an_engine_runs_none_of_its_host_s_code_and_needs_no_init() {
    let mut bench = Bench::new().runner("x", &[]);
    bench.settings.engine = None;
    let lab = bench.open();
    assert_eq!(lab.run("x", "return 6 * 7").await.unwrap(), 42);

    // As under Rust's own `main`, a closed pipe is an error and not a signal.
    let (door, closed) = (lab.session.door().unwrap(), std::io::pipe().unwrap().1);
    let engine = tenure_js::engine().stdout(Stdio::Fd(closed.into()));
    let script = Script::new("a.js", "await host.call('host.ping'); for (;;) console.log(1)");
    let error = script.start(engine, &door).await.unwrap().wait().await.unwrap_err();
    assert!(matches!(error, ScriptError::Uncaught { .. }), "{error}");
    assert!(error.to_string().contains("cannot print"), "{error}");
}
