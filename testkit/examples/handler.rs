//! The handler check on two ways to save a note: one behind the kernel's back, and its repair.

#![allow(clippy::print_stdout)]

use std::fs;
use std::path::PathBuf;

use serde_json::json;
use tenure_kernel::{Context, Handler};
use tenure_testkit::{Trial, try_check_handler};

/// The kernel knows nothing of this write: it can neither stop it, wait for it nor report it.
fn careless(file: PathBuf) -> Handler {
    Handler::define("notes.save").build(move |_: Context, note: String| {
        let file = file.clone();
        async move {
            let written = tokio::task::spawn_blocking(|| fs::write(file, note)).await;
            Ok(written.map_err(std::io::Error::other)??)
        }
    })
}

fn careful(file: PathBuf) -> Handler {
    Handler::define("notes.save").build(move |cx: Context, note: String| {
        let file = file.clone();
        async move { Ok(cx.blocking_effect(|| fs::write(file, note)).await??) }
    })
}

fn main() -> std::io::Result<()> {
    let folder = tempfile::tempdir()?;
    let mut files = (0..).map(|number| folder.path().join(number.to_string()));
    for save in [careless, careful] {
        let verdict = try_check_handler(|| {
            let file: PathBuf = files.next().unwrap_or_default();
            Trial::new(save(file.clone()), json!("milk"))
                .watch(move || fs::read_to_string(&file).ok())
        });
        match verdict {
            Ok(coverage) => println!("passed: {} runs, {} points", coverage.runs, coverage.points),
            Err(counterexample) => println!("{counterexample}\n"),
        }
    }
    Ok(())
}
