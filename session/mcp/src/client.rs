//! One client's scope, and what the door keeps for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tenure::{Error, ErrorKind, Outlet, Scope, ScopeSpec};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::call::{Desk, Threshold, Tickets};
use crate::tools::{Catalog, Names};
use crate::{Settings, lock};

/// Room for what surrounds a result in its frame.
const ENVELOPE_BYTES: usize = 1024;

/// How long a burst of registrations gets to end, so that it makes one notification.
const SETTLING: Duration = Duration::from_millis(20);

/// What the clients of one door share.
#[derive(Debug)]
pub(crate) struct Shared {
    pub(crate) settings: Settings,
    names: Mutex<Names>,
}

impl Shared {
    pub(crate) fn new(settings: Settings) -> Arc<Self> {
        Arc::new(Self { settings, names: Mutex::default() })
    }
}

/// A connection, an HTTP session, or a job whose requests have no session.
pub(crate) struct Client {
    pub(crate) scope: Scope,
    pub(crate) shared: Arc<Shared>,
    pub(crate) desk: Arc<Desk>,
    pub(crate) tickets: Tickets,
    pub(crate) log_threshold: Mutex<Threshold>,
    catalog: Mutex<Arc<Catalog>>,
    seats: Arc<Semaphore>,
    held_bytes: Arc<AtomicUsize>,
}

impl Client {
    pub(crate) fn open(above: &Scope, shared: &Arc<Shared>) -> Result<Arc<Self>, Error> {
        let Settings { limits, elicit, approvals, .. } = &shared.settings;
        // A result is sent twice, and as text its quotes and backslashes are escaped again.
        let max_result = limits.max_frame_bytes.saturating_sub(ENVELOPE_BYTES) / 3;
        let (outlet, _) = Outlet::new(max_result, limits.max_held_bytes / 3);
        let desk = Arc::new(Desk::new(outlet, max_result));
        let mut spec = ScopeSpec::new().denial_limit(limits.denial_limit).data(desk.clone());
        if *elicit {
            spec = spec.approver(desk.clone().approver(above.approver()));
        }
        let scope = above.open(spec)?;
        let seats = scope.limits().max_in_flight.min(Semaphore::MAX_PERMITS);
        Ok(Arc::new(Self {
            desk,
            tickets: Tickets::new(approvals),
            log_threshold: Mutex::default(),
            catalog: Mutex::default(),
            seats: Arc::new(Semaphore::new(seats)),
            held_bytes: Arc::default(),
            shared: shared.clone(),
            scope,
        }))
    }

    /// The tools as they are now.
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        let mut catalog = lock(&self.catalog);
        if catalog.revision != Some(self.scope.revision()) {
            *catalog = Arc::new(Catalog::of(&self.scope, &mut lock(&self.shared.names)));
        }
        catalog.clone()
    }

    /// The method that has the tool name `name`, whether or not this client could be allowed it.
    pub(crate) fn method_named(&self, name: &str) -> Option<String> {
        lock(&self.shared.names).method(name).map(str::to_owned)
    }

    /// Waits until the tools differ from `known`, and gives them; `None` once the scope is closed.
    pub(crate) async fn changed_from(&self, known: &Catalog) -> Option<Arc<Catalog>> {
        loop {
            let now = self.catalog();
            if !now.lists_the_same_as(known) {
                return Some(now);
            }
            self.scope.revised(now.revision.unwrap_or_default()).await.ok()?;
            tokio::time::sleep(SETTLING).await;
        }
    }

    /// A place for one more request, of `bytes`.
    pub(crate) fn seat(&self, bytes: usize) -> Result<Seat, Error> {
        let busy = |what: String| {
            Error::new(ErrorKind::Busy, format!("{what} in flight already; wait for a reply"))
        };
        let full = |_| busy(format!("{} requests are", self.scope.limits().max_in_flight));
        let _place = self.seats.clone().try_acquire_owned().map_err(full)?;
        let held = self.held_bytes.fetch_add(bytes, Ordering::Relaxed);
        let seat = Seat { _place, bytes, held_bytes: self.held_bytes.clone() };
        if held > self.shared.settings.limits.max_held_bytes {
            return Err(busy(format!("{held} bytes of requests are")));
        }
        Ok(seat)
    }

    pub(crate) fn has_a_free_seat(&self) -> bool {
        self.seats.available_permits() > 0
    }

    pub(crate) async fn free_seat(&self) {
        drop(self.seats.acquire().await);
    }
}

/// A request's share of its client's limits.
pub(crate) struct Seat {
    _place: OwnedSemaphorePermit,
    bytes: usize,
    held_bytes: Arc<AtomicUsize>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.held_bytes.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}
