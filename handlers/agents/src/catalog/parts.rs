//! What an agent's entry holds: its run, its jobs, its goal and the outcome of its deletion.

use std::collections::VecDeque;
use std::time::{Duration, SystemTime};

use croner::Cron;
use tenure_kernel::Scope;
use tenure_support::runtime::Ended;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::{EventKind, Id};

pub(crate) struct Run {
    pub(crate) id: Id,
    pub(crate) attempt: u32,
    /// Until the run has ended.
    pub(crate) scope: Option<Scope>,
    pub(crate) ended: Option<Ended>,
    /// What did not end within the grace.
    pub(crate) unfinished: Vec<String>,
    pub(crate) events: VecDeque<EventKind>,
    pub(crate) last_seq: Option<u32>,
}

impl Run {
    pub(crate) fn new(id: Id, attempt: u32) -> Self {
        let (unfinished, events) = Default::default();
        Self { id, attempt, scope: None, ended: None, unfinished, events, last_seq: None }
    }
}

pub(crate) struct Job {
    pub(crate) id: Id,
    /// `None` once it is cancelled. It is then kept only for listings.
    pub(crate) lease: Option<Scope>,
    pub(crate) label: Option<String>,
    pub(crate) message: String,
    pub(crate) timing: Timing,
    /// `None` while it is paused. Its timer follows this.
    pub(crate) due: watch::Sender<Option<Due>>,
    pub(crate) last_run_at: Option<SystemTime>,
    pub(crate) run_count: u64,
}

/// One moment, on the wall clock and on the timer's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Due(pub(crate) SystemTime, pub(crate) Instant);

#[derive(Clone)]
pub(crate) enum Timing {
    Every(Duration),
    Cron(Box<Cron>),
}

pub(crate) struct Goal {
    pub(crate) id: Id,
    pub(crate) lease: Scope,
    pub(crate) objective: String,
    pub(crate) token_budget: Option<u64>,
    /// What its owner had spent when it was set.
    pub(crate) tokens_before: u64,
    pub(crate) began: Instant,
    pub(crate) created_at: SystemTime,
    /// Its tokens and its time, once it is complete.
    pub(crate) cost: Option<(u64, Duration)>,
}

/// How the transaction that deletes an agent ended.
#[derive(Clone)]
pub(crate) enum Commit {
    Deleted,
    /// The records have no such agent.
    Absent,
    /// The records failed, in these words.
    Unknown(String),
}
