//! What one request leaves for the next, when a question spans two.
//!
//! A ticket is no authority: the request that redeems it passes every grant and gate anew, and the
//! ticket only answers the very question that the client was shown.

use std::collections::VecDeque;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::transport::common::server_side_http::session_id as random_id;
use tenure::{Error, approval};
use tokio::time::Instant;

use super::{Answer, Asked};

pub(crate) struct Tickets {
    expiry: Duration,
    capacity: usize,
    /// Its key is secret, so a client cannot look for two calls with one digest.
    hasher: RandomState,
    /// Oldest first.
    unused: Mutex<VecDeque<(String, Ticket)>>,
}

pub(crate) struct Ticket {
    /// The digest of the method and all the arguments.
    pub(crate) call: u64,
    pub(crate) question: Asked,
    /// The answers to earlier questions of the same call.
    pub(crate) answers: Vec<(Asked, Answer)>,
    /// When the first of all these was asked.
    pub(crate) since: Instant,
}

impl Tickets {
    pub(crate) fn new(settings: &approval::Settings) -> Self {
        let (hasher, unused) = Default::default();
        Self { expiry: settings.expiry, capacity: settings.max_waiting, hasher, unused }
    }

    pub(crate) fn digest(&self, call: impl Hash) -> u64 {
        self.hasher.hash_one(call)
    }

    /// Keeps `ticket`, at the cost of the oldest if there is no room, and gives its id.
    pub(crate) fn issue(&self, ticket: Ticket) -> String {
        let (id, mut unused) = (random_id().to_string(), self.unused.lock());
        unused.push_back((id.clone(), ticket));
        if unused.len() > self.capacity {
            unused.pop_front();
        }
        id
    }

    /// Takes the ticket `id` for `call`. It is spent even if it was for another call.
    pub(crate) fn redeem(&self, id: &str, call: u64) -> Result<Ticket, Error> {
        let mut unused = self.unused.lock();
        let found = unused.iter().position(|(other, _)| other == id);
        let problem = match found.and_then(|at| unused.remove(at)) {
            None => "is unknown, or has been used",
            Some((_, ticket)) if ticket.since.elapsed() >= self.expiry => "has expired",
            Some((_, ticket)) if ticket.call != call => "was for another tool or other arguments",
            Some((_, ticket)) => return Ok(ticket),
        };
        let advice = "call the tool without it, to be asked again";
        Err(Error::invalid_params("requestState", format!("the ticket {problem}; {advice}")))
    }
}
