//! Finds the caller's records, and the tasks in them that it has access to.

use std::path::Path;
use std::sync::Arc;

use tenure_fs::Root;
use tenure_kernel::{Context, Decision, Error};

use crate::git::{Git, Repository};
use crate::job::Job;
use crate::store::{Cause, POLL, Record, Store, not_found};
use crate::tasks::Shared;
use crate::{Operator, apply, worker};

/// A task that the caller has access to.
#[derive(Clone)]
pub(super) struct Task {
    pub(super) store: Store,
    pub(super) record: Record,
    /// If this host started it, and its parent is still open.
    pub(super) job: Option<Arc<Job>>,
}

pub(super) fn root(cx: &Context) -> Result<&Root, Error> {
    let no_root =
        || Error::failed("no_root", "this scope has no root folder; the host must set one");
    let root: &Root = cx.data().ok_or_else(no_root)?;
    // A root among the host's own files has nothing that a worktree may copy.
    root.folder(".").map(|_| root)
}

pub(super) fn state(shared: &Shared) -> Result<&Path, Error> {
    let message = "tasks need a folder for their records; name one with --state";
    shared.settings.state.as_deref().ok_or_else(|| Error::failed("not_configured", message))
}

/// Runs `code`, which may block and run Git.
pub(super) async fn with_git<T: Send + 'static>(
    cx: &Context,
    code: impl FnOnce(&Git, &Context) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let own = cx.clone();
    cx.blocking(move || code(&Git::new(&own)?, &own)).await?
}

/// The caller's repository and its records, with no apply left half done.
pub(super) async fn open(shared: &Shared, cx: &Context) -> Result<(Repository, Store), Error> {
    let state = state(shared)?.to_owned();
    let (repository, store, has_journal) = with_git(cx, move |git, cx| {
        let repository = Repository::around(git, root(cx)?.path())?;
        let store = Store::new(&state, &repository.common)?;
        let has_journal = store.journal().exists();
        Ok((repository, store, has_journal))
    })
    .await?;
    if has_journal {
        let (store, own) = (store.clone(), cx.clone());
        cx.blocking_effect(move || apply::lock(&store, &own).map(drop)).await??;
    }
    Ok((repository, store))
}

impl Task {
    /// A task is its parent's alone while that is open. Afterwards the same principal, in the same
    /// root, can take it up by its id. To anyone else but the operator it does not exist.
    pub(super) async fn find(shared: &Shared, cx: &Context, id: String) -> Result<Self, Error> {
        let job = shared.table.lock().jobs.get(&id).cloned();
        let own = job.as_ref().filter(|job| job.owner == cx.caller());
        let has_access = own.is_some() || cx.data::<Operator>().is_some();
        let store = match own {
            Some(job) => job.store.clone(),
            None => open(shared, cx).await?.1,
        };
        let (principal, root) = (cx.principal().to_owned(), root(cx)?.path().to_owned());
        let load = move || {
            let record = store.load(&id)?;
            let is_same_owner = record.principal == principal && record.root() == root;
            if has_access || is_same_owner && !store.is_owned(&id)? {
                return Ok(Self { store, record, job });
            }
            Err(not_found())
        };
        cx.blocking(load).await?
    }

    /// Reads the record again. This blocks.
    pub(super) fn reload(&mut self) -> Result<(), Error> {
        self.record = self.store.load(&self.record.summary.id)?;
        Ok(())
    }

    pub(super) async fn ended(mut self, cx: &Context) -> Result<Self, Error> {
        while self.record.summary.status.is_live() {
            match &self.job {
                Some(job) => job.ended.cancelled().await,
                None => tokio::time::sleep(POLL).await,
            }
            self = cx.blocking(move || self.reload().map(|()| self)).await??;
        }
        Ok(self)
    }

    /// Cancels it, in this host or another, and waits until its worker is gone.
    pub(super) async fn stop(self, cx: &Context) -> Result<Self, Error> {
        if self.record.summary.status.is_live() {
            let this = self.clone();
            cx.blocking_effect(move || match &this.job {
                Some(job) => job.cancel(Cause::Requested),
                None => this.store.ask_to_stop(&this.record.summary.id),
            })
            .await?;
        }
        self.ended(cx).await
    }

    /// How to ask what the caller's rules say to the `fs` method `method` on a path from the top.
    /// A path that is protected, now or when the task started, is a `denied` error. This blocks.
    pub(super) fn judge(
        &self,
        cx: &Context,
        method: &str,
    ) -> Result<impl Fn(&str) -> Result<Option<Decision>, Error>, Error> {
        let protected_now = root(cx)?.host_files();
        // The working tree that it came from may be gone, and its patch still be wanted.
        let root = Root::open(self.record.root()).or_else(|_| worker::root(&self.record))?;
        let root = self
            .record
            .protected
            .iter()
            .try_fold(root.protect_all(protected_now), Root::protect)?;
        let handler = tenure_fs::handlers().into_iter().find(|it| it.name() == method);
        let authority = cx.authority();
        Ok(move |path: &str| {
            let within = Path::new(path).strip_prefix(&self.record.prefix).ok();
            let (Some(path), Some(handler)) = (within.and_then(Path::to_str), &handler) else {
                return Ok(None);
            };
            match root.decide(&authority, handler, path) {
                Err(error) if error.kind() == tenure_kernel::ErrorKind::Denied => Err(error),
                decided => Ok(decided.ok().map(|(_, decision)| decision)),
            }
        })
    }
}
