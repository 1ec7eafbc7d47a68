use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tenure_process::TempDir;

use crate::ending::SCATTERED;
use crate::support::*;

/// Starts several stubborn trees in a host of their own, and has `kill` end that host.
async fn nothing_survives(kill: fn(Pid)) {
    if is_inner_host() {
        let script = format!("trap '' TERM INT; touch $TMPDIR/file; {SCATTERED}");
        let mut children = Vec::new();
        for command in [sh(&script), sh(&script).share_terminal(), sh(&script)] {
            let temp = TempDir::new().unwrap();
            let line = format!("{}\n", temp.path().display());
            children.push(ready(command.temp_dir(temp).grace(Duration::from_millis(50)), 4).await);
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
        return std::future::pending().await;
    }
    let mut host = inner_host().process_group(0).stderr(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(host.stderr.take().unwrap()).lines();
    let folders: Vec<_> = lines.take(3).map(Result::unwrap).collect();
    assert_eq!(folders.iter().filter(|folder| Path::new(folder).is_dir()).count(), 3);
    kill(Pid::from_child(&host));
    host.wait().unwrap();
    collect_all_orphans();
    assert!(folders.iter().all(|folder| !Path::new(folder).exists()));
}

#[test]
fn nothing_survives_a_signal_that_ends_the_host_or_its_whole_group() {
    in_every_host(async {
        nothing_survives(|host| kill_process(host, Signal::KILL).unwrap()).await;
        nothing_survives(|host| kill_process_group(host, Signal::KILL).unwrap()).await;
        nothing_survives(|host| kill_process(host, Signal::TERM).unwrap()).await;
    });
}
