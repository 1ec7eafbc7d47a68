//! How a router gives a request what its params cannot hold, such as a socket.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::{Context, Error};

/// A table that is data of the router's own scope, where no guest can make a request.
pub(crate) struct Handover<T>(Arc<Mutex<Table<T>>>);

struct Table<T> {
    last_id: u64,
    waiting: HashMap<u64, T>,
}

/// Dropping it drops the value, unless a request has taken that.
pub(crate) struct Ticket<T> {
    pub(crate) id: u64,
    handover: Handover<T>,
}

impl<T: Send + 'static> Handover<T> {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Mutex::new(Table { last_id: 0, waiting: HashMap::new() })))
    }

    pub(crate) fn offer(&self, value: T) -> Ticket<T> {
        let mut table = self.0.lock();
        table.last_id += 1;
        let id = table.last_id;
        table.waiting.insert(id, value);
        Ticket { id, handover: self.clone() }
    }

    pub(crate) fn take(cx: &Context, id: Option<u64>) -> Result<T, Error> {
        let taken = cx.data::<Self>().and_then(|it| it.0.lock().waiting.remove(&id?));
        taken.ok_or_else(|| {
            let advice = "the host makes this request when a command uses the network; run a \
                          command, or call net.fetch";
            Error::failed("unavailable", advice)
        })
    }
}

impl<T> Clone for Handover<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Ticket<T> {
    pub(crate) fn is_taken(&self) -> bool {
        !self.handover.0.lock().waiting.contains_key(&self.id)
    }
}

impl<T> Drop for Ticket<T> {
    fn drop(&mut self) {
        // Dropped once the lock is released.
        let _value = self.handover.0.lock().waiting.remove(&self.id);
    }
}
