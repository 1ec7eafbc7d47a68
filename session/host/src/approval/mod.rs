//! Approvals: a queue of requests that wait for a person.
//!
//! [`Approvals`] is an [approver](crate::SessionBuilder::approver). It offers one [`Prompt`] at a
//! time, oldest first, to a callback or to any number of [`Attendant`]s. With neither, asking is
//! denying.
//!
//! ```
//! use serde_json::json;
//! use tenure::Session;
//! use tenure::approval::{Answer, Approvals, Prompt, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), tenure::BoxError> {
//! let approvals = Approvals::with_callback(Settings::default(), |prompt: Prompt| async move {
//!     println!("{prompt}");
//!     Answer::Always
//! });
//! let session = Session::builder().ask("host.ping").approver(approvals.clone()).build()?;
//! session.call("host.ping", json!({})).await?;
//! assert_eq!(approvals.stored()[0].rule.to_string(), "host.ping");
//! # Ok(()) }
//! ```
//!
//! Each step of a prompt (being offered, taking its answer, storing its rules) is taken by the
//! request's own future. The kernel does not poll that once the request is revoked, so a revoked
//! request offers nothing, and a late answer runs and stores nothing.

mod prompt;
mod stored;

use std::collections::BTreeMap;
use std::fmt;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::Deserialize;
use tenure_kernel::{Action, Gate, Ruling};
use tenure_support::setting;
use tokio::sync::watch;

pub use prompt::{Answer, Closed, Prompt, visible};
use stored::Store;
pub use stored::StoredRule;

/// The bounds of an [`Approvals`]. Start from [`Settings::default`] and change what you need.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Settings {
    /// How long a request may wait, in the queue and on offer. Default: 5 minutes.
    #[serde(deserialize_with = "setting::duration")]
    pub expiry: Duration,
    /// How many requests may wait; more are `busy`. Default: 256.
    #[serde(deserialize_with = "setting::nonzero")]
    pub max_waiting: usize,
    /// How many stored rules make prompts stop offering to store more. Default: 1,024.
    #[serde(skip)]
    pub max_stored: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { expiry: Duration::from_secs(300), max_waiting: 256, max_stored: 1024 }
    }
}

/// The queue of waiting approvals, and the rules that were stored by answering
/// [always](Answer::Always). Clones share both.
///
/// Stored rules live in memory alone, and hold for the principal that asked and those beneath it.
/// They answer prompts and never change a grant, so they open nothing that a rule or a gate denies.
#[derive(Clone)]
pub struct Approvals(Arc<Shared>);

type Callback = Box<dyn Fn(Prompt) -> BoxFuture<'static, Answer> + Send + Sync>;

struct Shared {
    settings: Settings,
    callback: Option<Callback>,
    queue: Mutex<Queue>,
    /// Held by the request whose prompt is on offer. It is fair, so the oldest goes first.
    turn: tokio::sync::Mutex<()>,
    /// Its receivers are the attendants.
    on_offer: watch::Sender<Option<Prompt>>,
    stored: watch::Sender<Store>,
}

#[derive(Default)]
struct Queue {
    last_id: u64,
    waiting: BTreeMap<u64, Prompt>,
}

impl Approvals {
    /// A queue for [attendants](Self::attend) to answer.
    pub fn new(settings: Settings) -> Self {
        Self::build(settings, None)
    }

    /// A queue that calls `callback` with one prompt at a time. Its future is dropped when the
    /// prompt is withdrawn, expires, or is answered by an attendant.
    pub fn with_callback<Fut>(
        settings: Settings,
        callback: impl Fn(Prompt) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Answer> + Send + 'static,
    {
        Self::build(settings, Some(Box::new(move |prompt| callback(prompt).boxed())))
    }

    fn build(settings: Settings, callback: Option<Callback>) -> Self {
        let (queue, turn, on_offer, stored) = Default::default();
        Self(Arc::new(Shared { settings, callback, queue, turn, on_offer, stored }))
    }

    /// Says that somebody will answer. Without a callback, requests wait only while an attendant
    /// exists, and are denied when the last is dropped.
    pub fn attend(&self) -> Attendant {
        Attendant(self.0.on_offer.subscribe())
    }

    /// Every prompt that waits, oldest first. Any of them can be answered.
    pub fn waiting(&self) -> Vec<Prompt> {
        self.0.queue.lock().waiting.values().cloned().collect()
    }

    /// The rules that are stored now, oldest first.
    pub fn stored(&self) -> Vec<StoredRule> {
        self.0.stored.borrow().rules().to_vec()
    }

    /// Removes the stored rule with this id, so that later requests ask again. Those that it has let
    /// through and that still run are revoked; a lease that one has left is not.
    pub fn withdraw(&self, id: u64) -> Option<StoredRule> {
        let (mut withdrawn, mut uncovered) = Default::default();
        self.0.stored.send_modify(|store| (withdrawn, uncovered) = store.remove(id));
        uncovered.iter().for_each(Action::revoke);
        withdrawn
    }
}

impl Gate for Approvals {
    async fn check(&self, action: Action) -> Ruling {
        let shared = &*self.0;
        if shared.admit(&action) {
            return Ruling::Allow;
        }
        let Settings { expiry, max_waiting, .. } = shared.settings;
        let prompt = &shared.prompt_for(action);
        let Some(_place) = shared.enqueue(prompt) else {
            return prompt.action().busy(format!(
                "{max_waiting} requests wait for approval already; ask again when there are fewer"
            ));
        };
        // A prompt is closed inside its turn, so that nobody sees two that are open.
        let mut turn = None;
        let answer = tokio::select! {
            biased;
            answer = prompt.given() => answer,
            () = shared.admitted(prompt.action()) => Answer::Once,
            () = shared.on_offer.closed(), if shared.callback.is_none() => {
                return Ruling::Ask;
            }
            () = tokio::time::sleep(expiry) => {
                prompt.close(Closed::Expired);
                prompt.action().expire();
                let expiry = humantime::format_duration(expiry);
                return Ruling::Deny(format!("nobody approved it within {expiry}; ask again"));
            }
            answer = shared.offer(prompt, &mut turn) => answer,
        };
        let answer = if answer == Answer::Always { shared.store(prompt) } else { answer };
        prompt.close(Closed::Answered(answer));
        match answer {
            Answer::Once | Answer::Always => Ruling::Allow,
            Answer::No => Ruling::Deny("the approver said no".to_owned()),
        }
    }
}

impl Shared {
    fn prompt_for(&self, action: Action) -> Prompt {
        let may_store = self.stored.borrow().rules().len() < self.settings.max_stored;
        let id = {
            let mut queue = self.queue.lock();
            queue.last_id += 1;
            queue.last_id
        };
        // Outside the lock: this compiles rules.
        Prompt::new(id, action, may_store)
    }

    fn enqueue<'a>(&'a self, prompt: &'a Prompt) -> Option<Place<'a>> {
        let waiting = &mut self.queue.lock().waiting;
        (waiting.len() < self.settings.max_waiting).then(|| {
            waiting.insert(prompt.id(), prompt.clone());
            Place { shared: self, prompt }
        })
    }

    /// Waits for the prompt's `turn`, then for the callback's answer, if there is a callback.
    async fn offer<'a>(&'a self, prompt: &'a Prompt, turn: &mut Option<Turn<'a>>) -> Answer {
        *turn = Some(Turn { prompt, _held: self.turn.lock().await });
        if !prompt.action().is_wanted() {
            // The revocation that is under way will drop this future.
            return pending().await;
        }
        if self.admit(prompt.action()) {
            return Answer::Once;
        }
        self.on_offer.send_replace(Some(prompt.clone()));
        let Some(callback) = &self.callback else { return pending().await };
        drop(prompt.answer(callback(prompt.clone()).await));
        prompt.given().await
    }

    /// Lets `action` through if stored rules cover it now.
    fn admit(&self, action: &Action) -> bool {
        let mut is_admitted = false;
        // Nobody waits for this change.
        self.stored.send_if_modified(|store| {
            is_admitted = store.admit(action);
            false
        });
        is_admitted
    }

    /// Waits until stored rules let `action` through.
    async fn admitted(&self, action: &Action) {
        let mut changes = self.stored.subscribe();
        while !self.admit(action) && changes.changed().await.is_ok() {}
    }

    /// Stores the prompt's rules. With none, "always" means "once".
    fn store(&self, prompt: &Prompt) -> Answer {
        let (action, rules) = (prompt.action(), prompt.rules());
        if rules.is_empty() {
            return Answer::Once;
        }
        self.stored.send_modify(|store| {
            store.add(action, rules);
            store.admit(action);
        });
        Answer::Always
    }
}

/// A request's place in the queue. Giving it up withdraws a prompt that is still open.
struct Place<'a> {
    shared: &'a Shared,
    prompt: &'a Prompt,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let id = self.prompt.id();
        self.shared.queue.lock().waiting.remove(&id);
        self.shared.on_offer.send_if_modified(|offer| offer.take_if(|it| it.id() == id).is_some());
        self.prompt.close(Closed::Withdrawn);
    }
}

/// The right to be on offer, which is passed on only once the prompt is closed.
struct Turn<'a> {
    prompt: &'a Prompt,
    _held: tokio::sync::MutexGuard<'a, ()>,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.prompt.close(Closed::Withdrawn);
    }
}

impl fmt::Debug for Approvals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Approvals").field("settings", &self.0.settings).finish_non_exhaustive()
    }
}

/// Somebody who answers prompts. All attendants are offered the same one; the first answer counts.
#[derive(Debug)]
#[must_use = "requests wait only while an attendant exists"]
pub struct Attendant(watch::Receiver<Option<Prompt>>);

impl Attendant {
    /// Waits for a prompt to be on offer. It is the same one until that is answered or closed.
    /// This is cancel safe.
    pub async fn next(&mut self) -> Prompt {
        let offer = self.0.wait_for(|offer| offer.as_ref().is_some_and(Prompt::is_open)).await;
        match offer.ok().and_then(|offer| offer.clone()) {
            Some(prompt) => prompt,
            None => pending().await,
        }
    }
}
