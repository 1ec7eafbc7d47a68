//! One question to a person, and its answer.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Action, Resource, Rule, Verdict};
use tokio::sync::watch;
use tokio::time::Instant;

use super::stored::cover;

/// Rules that are longer together are not offered: nobody would read them.
const MAX_RULE_BYTES: usize = 4096;

/// What a person says to a [`Prompt`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Answer {
    /// Yes, to this request.
    Once,
    /// Yes, and to all that the prompt's [rules](Prompt::rules) cover from now on, for the
    /// principal that asks and those beneath it.
    Always,
    /// No.
    No,
}

/// How a [`Prompt`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Closed {
    /// Its request took this answer.
    Answered(Answer),
    /// Nobody answered in time.
    Expired,
    /// Its request was revoked, or nobody was left to ask.
    Withdrawn,
}

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Answered(Answer::Once) => "allowed once",
            Self::Answered(Answer::Always) => "allowed for this session",
            Self::Answered(Answer::No) => "denied",
            Self::Expired => "expired",
            Self::Withdrawn => "withdrawn",
        })
    }
}

/// A request that waits for approval. Clones are the same prompt.
///
/// It displays as lines for a person: the principal, the exact action, and the rules that
/// [`Answer::Always`] would store. A guest's text is [`visible`] there, and cannot start a line.
#[derive(Clone, Debug)]
pub struct Prompt(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    id: u64,
    action: Action,
    rules: Vec<Rule>,
    since: Instant,
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, Debug, Default)]
struct State {
    /// The first answer. It counts only once the request has taken it.
    given: Option<Answer>,
    closed: Option<Closed>,
}

impl Prompt {
    pub(super) fn new(id: u64, action: Action, may_store: bool) -> Self {
        let rules = may_store.then(|| rules_for(&action)).flatten().unwrap_or_default();
        let state = watch::Sender::default();
        Self(Arc::new(Inner { id, action, rules, since: Instant::now(), state }))
    }

    /// Its number. One [`Approvals`](super::Approvals) never uses a number twice.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// What the request is about to do.
    pub fn action(&self) -> &Action {
        &self.0.action
    }

    /// The rules that [`Answer::Always`] stores. If there are none, it means [`Answer::Once`].
    pub fn rules(&self) -> &[Rule] {
        &self.0.rules
    }

    /// How long ago the request asked.
    pub fn age(&self) -> Duration {
        self.0.since.elapsed()
    }

    /// Answers before it returns; await the result to learn whether the answer counted. If it came
    /// too late, the error says what came first, and the answer has run and stored nothing.
    pub fn answer(&self, answer: Answer) -> impl Future<Output = Result<Closed, Closed>> + use<> {
        let is_first = self.0.state.send_if_modified(|state| {
            let is_first = state.given.is_none() && state.closed.is_none();
            state.given.get_or_insert(answer);
            is_first
        });
        let prompt = self.clone();
        async move {
            match prompt.closed().await {
                closed @ Closed::Answered(_) if is_first => Ok(closed),
                closed => Err(closed),
            }
        }
    }

    /// Waits until the prompt is over, and should be taken off the screen.
    pub async fn closed(&self) -> Closed {
        self.until(|state| state.closed).await.unwrap_or(Closed::Withdrawn)
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(*self.0.state.borrow(), State { given: None, closed: None })
    }

    pub(super) async fn given(&self) -> Answer {
        self.until(|state| state.given).await.unwrap_or(Answer::No)
    }

    pub(super) fn close(&self, closed: Closed) {
        self.0.state.send_modify(|state| state.closed = state.closed.or(Some(closed)));
    }

    async fn until<T>(&self, part: impl Fn(&State) -> Option<T>) -> Option<T> {
        let mut state = self.0.state.subscribe();
        state.wait_for(|state| part(state).is_some()).await.ok().and_then(|state| part(&state))
    }
}

impl fmt::Display for Prompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Action { request, principal, method, resources, params, .. } = self.action();
        write!(f, "{} asks for {method} (request {request})", visible(principal))?;
        for resource in resources {
            write!(f, "\n  action  {}", visible(&resource.to_string()))?;
        }
        if !params.is_empty() {
            write!(f, "\n  params  {}", visible(params))?;
        }
        for rule in self.rules() {
            write!(f, "\n  always  would allow {}", visible(&rule.to_string()))?;
        }
        Ok(())
    }
}

/// The narrowest rules for `action`, if they cover it and are short enough to read.
fn rules_for(action: &Action) -> Option<Vec<Rule>> {
    // An empty resource stands for any, such as whichever command a shell line turns out to run.
    // Its rule would make a yes to one request a yes to all.
    if action.resources.iter().any(|resource| resource.as_str().is_empty()) {
        return None;
    }
    let mut texts: Vec<_> = action.resources.iter().map(Resource::suggested_rule).collect();
    if texts.is_empty() {
        texts.push(action.method.to_string());
    }
    texts.sort();
    texts.dedup();
    if texts.iter().map(String::len).sum::<usize>() > MAX_RULE_BYTES {
        return None;
    }
    let rules = texts.iter().map(|text| Rule::new(Verdict::Allow, text).ok());
    rules.collect::<Option<Vec<_>>>().filter(|rules| cover(rules.iter(), action))
}

/// `text` as one line, in which every character that could drive a terminal, hide, or reorder
/// others is spelled as in JSON.
///
/// ```
/// assert_eq!(tenure::approval::visible("é\x1b[2J\n\u{202e}"), r"é\u001b[2J\u000a\u202e");
/// ```
pub fn visible(text: &str) -> Cow<'_, str> {
    if !text.contains(is_hidden) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        if is_hidden(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(character);
        }
    }
    shown.into()
}

/// Controls, every space but the plain one, and what Unicode says to draw as nothing.
fn is_hidden(character: char) -> bool {
    character.is_control()
        || character.is_whitespace() && character != ' '
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}' | '\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}
