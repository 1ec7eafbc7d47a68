//! One question to the approver for all the requests of a scope that do the same.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::Instant;

use super::{Action, AnyGate, Ruling};
use crate::Resource;
use crate::sync::Mutex;

/// Long enough for a program's retries, and short enough for a person to think again.
const DENIAL_HOLDS_FOR: Duration = Duration::from_secs(60);

/// Past this many actions the answers are forgotten, so that they are asked for again.
const MAX_REMEMBERED: usize = 1024;

/// Locked while the approver is asked. If that request is revoked, the next in line asks.
type Answer = Arc<tokio::sync::Mutex<Option<(Ruling, Instant)>>>;

impl AnyGate {
    pub(crate) fn asking_once(self) -> Self {
        let answers = Mutex::new(HashMap::<_, Answer>::new());
        Self::new(move |action: Action| {
            let resources: Vec<_> = action.resources.iter().map(Resource::to_string).collect();
            let mut answers = answers.lock();
            if answers.len() >= MAX_REMEMBERED {
                answers.clear();
            }
            let answer = answers.entry((action.method.clone(), resources)).or_default();
            self.clone().ask_unless_known(action, answer.clone())
        })
    }

    async fn ask_unless_known(self, action: Action, answer: Answer) -> Ruling {
        let mut answer = answer.lock().await;
        match &*answer {
            Some((Ruling::Allow, _)) => return Ruling::Allow,
            Some((denial, since)) if since.elapsed() < DENIAL_HOLDS_FOR => return denial.clone(),
            _ => {}
        }
        let notes = action.notes.clone();
        let ruling = self.ruling(action).await;
        let is_own_answer = ruling != Ruling::Ask
            && !notes.is_busy.load(Ordering::Relaxed)
            && !notes.is_by_stored_rule.load(Ordering::Relaxed);
        *answer = is_own_answer.then(|| (ruling.clone(), Instant::now()));
        ruling
    }
}
