use std::sync::Arc;

use parking_lot::RwLock;
use tenure::{Closing, Error, Reason, Scope, ScopeSpec};
use tokio::sync::watch;

use crate::Token;
use crate::traffic::Traffic;

/// The live jobs that a [`Listener`](crate::Listener) admits. Clones share one table, which is
/// kept in memory only.
#[derive(Clone, Debug, Default)]
pub struct Jobs(Arc<RwLock<Vec<Arc<Entry>>>>);

#[derive(Debug)]
struct Entry {
    token: Token,
    scope: Scope,
}

impl Jobs {
    /// An empty table.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts a job in a new scope beneath `parent`, with a fresh token.
    pub fn start(&self, parent: &Scope, spec: ScopeSpec) -> Result<Job, Error> {
        self.start_with(new_token()?, parent, spec)
    }

    /// Starts a job with a given token. A job that had this token is replaced: it is revoked, with
    /// its requests, before the new one admits any.
    pub fn start_with(&self, token: Token, parent: &Scope, spec: ScopeSpec) -> Result<Job, Error> {
        let traffic = Traffic::default();
        let open_requests = traffic.open.subscribe();
        let entry = Arc::new(Entry { token, scope: parent.open(spec.data(traffic))? });
        let has_the_token = |other: &Entry| {
            other.token.is(entry.token.expose().as_bytes()) && other.scope.revoked().is_none()
        };
        loop {
            let mut entries = self.0.write();
            let Some(older) = entries.iter().find(|other| has_the_token(other)).cloned() else {
                entries.push(entry.clone());
                return Ok(Job { jobs: self.clone(), entry, open_requests });
            };
            // Unlocked first, since revoking may drop another job.
            drop(entries);
            older.scope.revoke(Reason::Closed);
        }
    }

    /// The scope of the live job that has this token. Every token is compared, whichever matches.
    pub(crate) fn find(&self, offered: &[u8]) -> Option<Scope> {
        let entries = self.0.read();
        let matches = entries.iter().filter(|entry| entry.token.is(offered));
        matches.fold(None, |live, entry| match entry.scope.revoked() {
            None => Some(entry.scope.clone()),
            Some(_) => live,
        })
    }
}

pub(crate) fn new_token() -> Result<Token, Error> {
    Token::generate()
        .map_err(|error| Error::failed("no_randomness", format!("no token can be made: {error}")))
}

/// A scope, and the token that stands for it. The token works for as long as the scope is live.
///
/// Dropping this revokes the scope, with its requests in flight.
#[derive(Debug)]
#[must_use = "dropping a job ends it"]
pub struct Job {
    jobs: Jobs,
    entry: Arc<Entry>,
    pub(crate) open_requests: watch::Receiver<usize>,
}

impl Job {
    /// The token to give to the job's guest.
    pub fn token(&self) -> &Token {
        &self.entry.token
    }

    /// The scope that the job's requests are made in.
    pub fn scope(&self) -> &Scope {
        &self.entry.scope
    }

    /// Revokes the job before it returns; await the result to wait for all that it started.
    pub fn close(&self) -> Closing {
        self.entry.scope.close()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.entry.scope.revoke(Reason::Closed);
        let mut entries = self.jobs.0.write();
        entries.retain(|entry| !Arc::ptr_eq(entry, &self.entry));
    }
}
