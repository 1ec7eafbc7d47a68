//! One client at one door, in a scope of its own, with at most one fault of its own.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tenure::{Branch, Grant, Owner, Reason, Scope, ScopeSpec};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::doors::Door;
use crate::fault::{self, Fault};
use crate::host::{Host, PATIENCE, POLICED};
use crate::plan::Step;
use crate::{Result, census};

/// The outcome of a request that the door itself refused, so that the kernel never saw it.
pub(crate) const TURNED_AWAY: &str = "turned_away";

/// A reply, as the client heard it.
#[derive(Clone, Debug)]
pub(crate) struct Reply {
    /// Its request's place in the plan.
    pub(crate) step: usize,
    /// `ok`, or the kind of its error.
    pub(crate) outcome: String,
    /// Its text, unless it has the outcome and the echo that its step expects.
    pub(crate) surprise: Option<String>,
}

/// All that is known of a visit from the client's side.
#[derive(Clone, Debug)]
pub(crate) struct Story {
    pub(crate) door: Door,
    pub(crate) principal: String,
    pub(crate) plan: Vec<Step>,
    pub(crate) replies: Vec<Reply>,
    /// Its own fault, if that struck.
    pub(crate) fault: Option<Fault>,
    /// The host's faults while it lasted.
    pub(crate) weather: BTreeSet<Fault>,
    /// How many guests were started for it.
    pub(crate) guests: usize,
    /// Why the client stopped early, if it did.
    pub(crate) trouble: Option<String>,
}

impl Story {
    /// How many replies came from the kernel.
    pub(crate) fn answered(&self) -> usize {
        self.replies.iter().filter(|reply| reply.outcome != TURNED_AWAY).count()
    }
}

/// A visit under way.
pub(crate) struct Visit<'a> {
    pub(crate) host: &'a Host,
    pub(crate) scope: Scope,
    pub(crate) plan: Vec<Step>,
    is_flood: bool,
    pub(crate) guests: Cell<usize>,
    replies: RefCell<Vec<Reply>>,
    /// The fault, and after how many replies it strikes.
    doom: Option<(Fault, usize)>,
    due: Notify,
    struck: Cell<Option<Fault>>,
}

impl Visit<'_> {
    /// How many errands run at once.
    pub(crate) fn window(&self) -> usize {
        if self.is_flood { 256 } else { 8 }
    }

    pub(crate) fn hear(&self, step: usize, outcome: &str, text: &str) {
        let asked = self.plan.get(step);
        let is_expected = asked.is_some_and(|it| it.outcome == outcome && text.contains(&it.echo));
        let surprise = (!is_expected).then(|| text.to_owned());
        self.host.faults.clock.update(|now| now + usize::from(!self.is_flood));
        let mut replies = self.replies.borrow_mut();
        replies.push(Reply { step, outcome: outcome.to_owned(), surprise });
        if self.doom.is_some_and(|(_, after)| after == replies.len()) {
            self.due.notify_one();
        }
    }

    /// Waits for the moment of the visit's fault, and brings it about. It returns only with a fault
    /// that the client must bring about itself.
    pub(crate) async fn fault(&self) -> Fault {
        self.due.notified().await;
        self.struck.set(self.doom.map(|(fault, _)| fault));
        match self.struck.get() {
            Some(Fault::Revoke) => self.scope.revoke(Reason::Closed),
            Some(Fault::WithdrawGrant) => drop(self.scope.set_grant(Grant::new())),
            Some(Fault::KillGuest) => {
                // The guest's scope is above all that it started, so it comes first.
                let guest = fault::processes(&self.scope.inspect(), &|_| true).first().copied();
                if !guest.is_some_and(census::kill_descendant) {
                    self.struck.set(None);
                }
            }
            Some(fault) => return fault,
            None => {}
        }
        std::future::pending().await
    }

    /// Waits until no request runs. Without it, a close would end what a cancel had failed to.
    pub(crate) async fn await_idle(&self) {
        while has_requests(&self.scope.inspect()) {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn has_requests(branch: &Branch) -> bool {
    matches!(branch.owner, Owner::Request { .. }) || branch.children.iter().any(has_requests)
}

/// How a visit is to go.
pub(crate) struct Itinerary {
    pub(crate) door: Door,
    pub(crate) name: String,
    pub(crate) plan: Vec<Step>,
    pub(crate) is_flood: bool,
    pub(crate) fault: Option<Fault>,
    pub(crate) is_policed: bool,
}

pub(crate) async fn run(host: &Host, itinerary: Itinerary, rng: &mut Rng) -> Result<Story> {
    let Itinerary { door, name, plan, is_flood, fault, is_policed } = itinerary;
    let principal = if is_policed { name + POLICED } else { name };
    let spec = ScopeSpec::new().principal(&*principal);
    let mut spec = if is_policed { spec.gate(host.engine.clone()) } else { spec };
    let deadline = fault.filter(|it| *it == Fault::Deadline);
    if deadline.is_some() {
        spec = spec.timeout(Duration::from_millis(rng.u64(1..60)));
    }
    let doom = fault.filter(|_| deadline.is_none()).map(|it| (it, rng.usize(1..plan.len() / 2)));

    let mark = host.faults.mark();
    let scope = loop {
        match host.session.scope() {
            Ok(root) => break root.open(spec)?,
            Err(_) => sleep(Duration::from_millis(10)).await, // The kernel is restarting.
        }
    };
    let ((guests, replies, due), struck) = (Default::default(), Cell::new(deadline));
    let visit = Visit { host, scope, plan, is_flood, guests, replies, doom, due, struck };
    let whole = async {
        let trouble = door.visit(&visit).await.err();
        visit.await_idle().await;
        trouble.map(|error| error.to_string())
    };
    let trouble = timeout(PATIENCE * 2, whole).await.map_err(|_| {
        format!("{principal} hung, with the fault {fault:?}: {:?}", visit.scope.inspect())
    })?;
    visit.scope.close().await.map_err(|left| format!("{principal}: {left}"))?;

    let (weather, fault, guests) =
        (host.faults.since(mark), visit.struck.get(), visit.guests.get());
    let (plan, replies) = (visit.plan, visit.replies.into_inner());
    Ok(Story { door, principal, plan, replies, fault, weather, guests, trouble })
}
