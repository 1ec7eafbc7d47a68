//! Enforces the limits that the kernel cannot: one thread samples all trees, and kills those that
//! are over. It runs only while there is a tree to watch.

use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;

use crate::usage::{self, Processes};
use crate::{Refusal, SandboxSettings, Tree};

const INTERVAL: Duration = Duration::from_millis(100);
/// On a machine with very many processes, sampling gets a tenth of one core.
const SLEEP_PER_WORK: u32 = 9;

#[derive(Clone)]
struct Watched {
    leader: u32,
    tree: Tree,
    limits: SandboxSettings,
}

/// The thread runs exactly while this is not empty.
static WATCHED: Mutex<Vec<Watched>> = Mutex::new(Vec::new());

pub(crate) fn watch(leader: u32, tree: Tree, limits: SandboxSettings) -> io::Result<()> {
    let mut watched = WATCHED.lock();
    if watched.is_empty() {
        thread::Builder::new().name("tree-watchdog".into()).spawn(run)?;
    }
    watched.push(Watched { leader, tree, limits });
    Ok(())
}

fn run() {
    let mut rest = INTERVAL;
    loop {
        thread::sleep(rest);
        let trees = {
            let mut watched = WATCHED.lock();
            // Once the leader has exited, its id may be another process's.
            watched.retain(|it| it.tree.leader_is_running());
            watched.clone()
        };
        if trees.is_empty() {
            return;
        }
        let began = Instant::now();
        sample(&trees);
        rest = INTERVAL.max(began.elapsed() * SLEEP_PER_WORK);
    }
}

fn sample(trees: &[Watched]) {
    let on_machine = usage::tasks_on_machine().unwrap_or(u64::MAX);
    let mut processes = None;
    for Watched { leader, tree, limits } in trees {
        if limits.max_memory_bytes.is_none() && on_machine <= limits.max_processes {
            continue;
        }
        let members = processes.get_or_insert_with(Processes::list).tree_of(*leader);
        if members.tasks() > limits.max_processes {
            tree.kill_for(Refusal::Processes);
        } else if limits.max_memory_bytes.and_then(|limit| members.memory_above(limit)).is_some() {
            tree.kill_for(Refusal::Memory);
        }
    }
}
