//! The `operator.*` methods.

use std::future::pending;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tenure::approval::{Answer, Prompt};
use tenure::{Branch, Context, Error, Handler, Owner, Reason, Scope, ScopeSpec};
use tokio::runtime::Handle;
use tokio::sync::RwLock;

use super::view::{Answered, Offer, Revoked, Snapshot, id_of_branch, id_of_prompt};
use crate::approver::Approver;

/// The host that is operated.
#[derive(Clone)]
pub(super) struct Target {
    pub(super) scope: Scope,
    pub(super) approver: Option<Approver>,
    pub(super) runtime: Handle,
    /// Read by a request that may end this very host, until its reply is certain.
    pub(super) replying: Arc<RwLock<()>>,
}

#[derive(Deserialize, JsonSchema)]
struct Nothing {}

#[derive(Deserialize, JsonSchema)]
struct ById {
    id: String,
}

#[derive(Deserialize, JsonSchema)]
struct Answering {
    id: String,
    answer: Word,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Word {
    Once,
    Always,
    No,
}

pub(super) fn handlers(target: &Target) -> [Handler; 7] {
    [
        target.method("operator.ping", ping),
        target.method("operator.snapshot", snapshot),
        target.method("operator.revoke", revoke),
        target.method("operator.attend", attend),
        target.method("operator.next", next),
        target.method("operator.closed", closed),
        target.method("operator.answer", answer),
    ]
}

impl Target {
    fn method<P, R, Fut>(&self, name: &str, body: fn(Self, Context, P) -> Fut) -> Handler
    where
        P: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize + JsonSchema + 'static,
        Fut: Future<Output = Result<R, Error>> + Send + 'static,
    {
        let target = self.clone();
        Handler::define(name).build(move |cx, params| body(target.clone(), cx, params))
    }

    fn approver(&self) -> Result<&Approver, Error> {
        let why = "it has no ask rule or policy engine, or runs with --approver none";
        let none =
            || Error::failed("no_approver", format!("this host asks for no approvals: {why}"));
        self.approver.as_ref().ok_or_else(none)
    }

    /// A visit has to outlast the operator's connection, so its one timer is a task of the host's.
    fn note_visit(&self) {
        let _on_the_host = self.runtime.enter();
        self.approver.iter().for_each(Approver::note_visit);
    }

    fn prompt(&self, id: &str) -> Result<Prompt, Error> {
        let waiting = self.approver()?.approvals.waiting();
        waiting.into_iter().find(|prompt| id_of_prompt(prompt) == id).ok_or_else(|| {
            let message = format!(
                "no approval {id:?} is waiting, so nothing was run; `tenure ps` lists those that \
                 are, by ids like a1"
            );
            Error::failed("not_found", message)
        })
    }
}

async fn ping(_: Target, _: Context, _: Nothing) -> Result<bool, Error> {
    Ok(true)
}

async fn snapshot(target: Target, cx: Context, _: Nothing) -> Result<Snapshot, Error> {
    target.note_visit();
    let approver = target.approver.as_ref();
    let prompts = approver.map(|approver| approver.approvals.waiting()).unwrap_or_default();
    cx.blocking(move || Snapshot::take(&target.scope, &prompts)).await
}

async fn revoke(target: Target, cx: Context, ById { id }: ById) -> Result<Revoked, Error> {
    let replying = target.replying.read_owned().await;
    cx.defer("let the host exit", async move { drop(replying) })?;
    let tree = target.scope.inspect();
    let branch = find(&tree, &id).ok_or_else(|| {
        let message = format!("no scope or request {id:?} is running; `tenure ps` lists the ids");
        Error::failed("not_found", message)
    })?;
    let is_request = matches!(branch.owner, Owner::Request { .. });
    let reason = if is_request { Reason::Cancelled } else { Reason::Closed };
    let ended = commit(&cx, || branch.revoke(reason)).await?;
    Ok(Revoked { unfinished: ended.err().map(|left| left.items().to_vec()).unwrap_or_default() })
}

/// Makes a call that acts before it returns as an effect, and waits for its result outside that,
/// where revocation can cut the wait short.
async fn commit<F: Future>(cx: &Context, act: impl FnOnce() -> F) -> Result<F::Output, Error> {
    #[allow(clippy::async_yields_async, reason = "the wait is no part of the effect")]
    let result = cx.effect(async { act() }).await?;
    Ok(result.await)
}

fn find<'a>(branch: &'a Branch, id: &str) -> Option<&'a Branch> {
    if id_of_branch(branch) == id {
        return Some(branch);
    }
    branch.children.iter().find_map(|child| find(child, id))
}

/// Keeps requests waiting for as long as the caller is connected.
async fn attend(target: Target, cx: Context, _: Nothing) -> Result<bool, Error> {
    let attendant = target.approver()?.approvals.attend();
    let stay = async move {
        let _attendant = attendant;
        pending::<()>().await;
    };
    cx.lease(ScopeSpec::new())?.spawn(stay).map(|_| true)
}

async fn next(target: Target, _: Context, _: Nothing) -> Result<Offer, Error> {
    let prompt = target.approver()?.approvals.attend().next().await;
    let offers_always = !prompt.rules().is_empty();
    Ok(Offer { id: id_of_prompt(&prompt), text: prompt.to_string(), offers_always })
}

async fn closed(target: Target, _: Context, ById { id }: ById) -> Result<String, Error> {
    match target.prompt(&id) {
        Ok(prompt) => Ok(prompt.closed().await.to_string()),
        Err(_) => Ok("no longer waiting".to_owned()),
    }
}

async fn answer(target: Target, cx: Context, params: Answering) -> Result<Answered, Error> {
    // An answer can end the guest, and so the host.
    let replying = target.replying.clone().read_owned().await;
    cx.defer("let the host exit", async move { drop(replying) })?;
    target.note_visit();
    let prompt = target.prompt(&params.id)?;
    let answer = match params.answer {
        Word::Once => Answer::Once,
        Word::Always => Answer::Always,
        Word::No => Answer::No,
    };
    match commit(&cx, || prompt.answer(answer)).await? {
        Ok(closed) => Ok(Answered { prompt: prompt.to_string(), outcome: closed.to_string() }),
        Err(closed) => Err(Error::failed("too_late", format!("too late: it was {closed} already"))),
    }
}
