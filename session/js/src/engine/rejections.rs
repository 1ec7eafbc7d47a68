use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use rquickjs::{Persistent, Runtime, Value};

pub(super) type Kept = Persistent<Value<'static>>;

/// The promises that were rejected and have no handler yet.
#[derive(Default)]
pub(super) struct Rejections {
    /// For each promise, its place in the order of rejections, and its reason.
    unhandled: HashMap<Kept, (u64, Kept)>,
    count: u64,
}

impl Rejections {
    pub(super) fn track(runtime: &Runtime) -> Rc<RefCell<Self>> {
        let rejections = Rc::<RefCell<Self>>::default();
        let tracked = Rc::clone(&rejections);
        runtime.set_host_promise_rejection_tracker(Some(Box::new(
            move |ctx, promise, reason, is_handled| {
                let Self { unhandled, count } = &mut *tracked.borrow_mut();
                let promise = Persistent::save(&ctx, promise);
                if is_handled {
                    unhandled.remove(&promise);
                } else {
                    *count += 1;
                    unhandled.insert(promise, (*count, Persistent::save(&ctx, reason)));
                }
            },
        )));
        rejections
    }

    /// Forgets them all, and gives their reasons, oldest first.
    pub(super) fn take(&mut self) -> Vec<Kept> {
        let mut all: Vec<_> = self.unhandled.drain().map(|(_, entry)| entry).collect();
        all.sort_by_key(|(order, _)| *order);
        all.into_iter().map(|(_, reason)| reason).collect()
    }

    /// The reason of the oldest.
    pub(super) fn first(&self) -> Option<Kept> {
        self.unhandled.values().min_by_key(|(order, _)| order).map(|(_, reason)| reason.clone())
    }
}
