//! When to start a failing helper process again.
//!
//! A [`Backoff`] starts nothing and reads no clock: its owner tells it what happened and when, and
//! asks where it [stands](Backoff::standing).
//!
//! ```
//! use std::time::{Duration, Instant};
//! use tenure_support::restart::{Backoff, Standing};
//!
//! let (mut backoff, now) = (Backoff::default(), Instant::now());
//! backoff.started(now);
//! backoff.failed(now);
//! let delay = Duration::from_millis(250);
//! assert_eq!(backoff.standing(now), Standing::BackingOff(delay));
//! assert_eq!(backoff.standing(now + delay), Standing::Ready);
//! ```

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// When a helper process that failed is started again. Start from [`RestartPolicy::default`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RestartPolicy {
    /// The wait after the first failure. Each further one doubles it. Default: 250 ms.
    pub first_delay: Duration,
    /// The longest wait between restarts. Default: 5 s.
    pub max_delay: Duration,
    /// A run that lasts this long clears the count of failures. Default: 30 s.
    pub healthy_after: Duration,
    /// How many restarts in a row are tried before a cool-down. Default: 8.
    pub max_restarts: u32,
    /// How long it is unhealthy after too many restarts. Default: 1 minute.
    pub cool_down: Duration,
    /// How long it is unhealthy after a failure that no restart mends. Default: 15 minutes.
    pub fatal_cool_down: Duration,
    /// This many lesser faults within `fault_window` call for a restart. Default: 3.
    pub max_faults: usize,
    /// How long a fault counts. Default: 1 minute.
    pub fault_window: Duration,
}

impl Default for RestartPolicy {
    fn default() -> Self {
        Self {
            first_delay: Duration::from_millis(250),
            max_delay: Duration::from_secs(5),
            healthy_after: Duration::from_secs(30),
            max_restarts: 8,
            cool_down: Duration::from_secs(60),
            fatal_cool_down: Duration::from_secs(15 * 60),
            max_faults: 3,
            fault_window: Duration::from_secs(60),
        }
    }
}

/// The time on Tokio's clock, which a test can pause.
pub fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// Whether the process may be started, and if not, how long until it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It may run.
    Ready,
    /// It will be tried again soon, so work may wait for it.
    BackingOff(Duration),
    /// It has been given up for now, so work should be refused.
    Unhealthy(Duration),
}

/// The failures of one process, under a [`RestartPolicy`].
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    policy: RestartPolicy,
    /// Restarts since the last healthy run or cool-down.
    restarts: u32,
    running_since: Option<Instant>,
    /// The last failure, and the standing just after it.
    failure: Option<(Instant, Standing)>,
    faults: VecDeque<Instant>,
}

impl Backoff {
    /// For a process that has not failed yet.
    pub fn new(policy: RestartPolicy) -> Self {
        Self { policy, ..Self::default() }
    }

    /// Where it stands at `now`.
    pub fn standing(&self, now: Instant) -> Standing {
        let Some((since, standing)) = self.failure else { return Standing::Ready };
        let waited = now.saturating_duration_since(since);
        match standing {
            Standing::BackingOff(wait) if wait > waited => Standing::BackingOff(wait - waited),
            Standing::Unhealthy(wait) if wait > waited => Standing::Unhealthy(wait - waited),
            _ => Standing::Ready,
        }
    }

    /// The process is up and has answered. A healthy run counts from here.
    pub fn started(&mut self, now: Instant) {
        self.running_since = Some(now);
    }

    /// The process could not be started, ended, or had to be ended. While it is unhealthy, this
    /// changes nothing.
    pub fn failed(&mut self, now: Instant) {
        if matches!(self.standing(now), Standing::Unhealthy(_)) {
            return;
        }
        let RestartPolicy {
            first_delay, max_delay, healthy_after, max_restarts, cool_down, ..
        } = self.policy;
        let run = self.running_since.map(|since| now.saturating_duration_since(since));
        let earlier = if run.is_some_and(|run| run >= healthy_after) { 0 } else { self.restarts };
        if earlier < max_restarts {
            let delay = first_delay.saturating_mul(2_u32.saturating_pow(earlier));
            self.note_failure(now, Standing::BackingOff(delay.min(max_delay)), earlier + 1);
        } else {
            self.note_failure(now, Standing::Unhealthy(cool_down), 0);
        }
    }

    /// The process failed in a way that a restart will not mend.
    pub fn fatal(&mut self, now: Instant) {
        self.note_failure(now, Standing::Unhealthy(self.policy.fatal_cool_down), 0);
    }

    /// The process made a mistake that it may live with, such as one malformed answer. Returns
    /// whether that was one too many: then end it, and call [`failed`](Self::failed).
    #[must_use]
    pub fn fault(&mut self, now: Instant) -> bool {
        self.faults.retain(|at| now.saturating_duration_since(*at) < self.policy.fault_window);
        let is_too_many = self.faults.len() + 1 >= self.policy.max_faults;
        if !is_too_many {
            self.faults.push_back(now);
        }
        is_too_many
    }

    fn note_failure(&mut self, now: Instant, standing: Standing, restarts: u32) {
        (self.failure, self.restarts, self.running_since) = (Some((now, standing)), restarts, None);
        self.faults.clear();
    }
}
