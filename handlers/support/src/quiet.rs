//! Keeps a library's `tracing` output from the embedder's subscriber. rmcp logs whole messages.
//!
//! A future under [`dispatch`] logs nothing. Nor do the tasks that it spawns in its current span,
//! as rmcp's service does: entering that span makes this subscriber the thread's default.
//!
//! From its first use `tracing` counts as having a subscriber, so its feature `log` no longer passes
//! any of the process's events to the `log` crate. Its feature `log-always` bypasses subscribers,
//! this one included.
//!
//! ```
//! use tracing::Instrument;
//! use tracing::instrument::WithSubscriber;
//!
//! let library = async { tokio::spawn(async { tracing::error!("unheard") }.in_current_span()) };
//! let _quiet = library.with_subscriber(tenure_support::quiet::dispatch());
//! ```

use std::cell::RefCell;
use std::sync::LazyLock;

use tracing_core::callsite::DefaultCallsite;
use tracing_core::dispatcher::{DefaultGuard, set_default};
use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Dispatch, Event, Kind, Level, LevelFilter, Metadata, Subscriber, metadata};

static CALLSITE: DefaultCallsite = DefaultCallsite::new(&SPAN);
static SPAN: Metadata<'static> = metadata! {
    name: "quiet", target: module_path!(), level: Level::ERROR,
    fields: &[], callsite: &CALLSITE, kind: Kind::SPAN,
};

thread_local! {
    static ENTERED: RefCell<Vec<DefaultGuard>> = const { RefCell::new(Vec::new()) };
}

/// The subscriber that records nothing.
pub fn dispatch() -> Dispatch {
    static QUIET: LazyLock<Dispatch> = LazyLock::new(|| Dispatch::new(Quiet));
    QUIET.clone()
}

struct Quiet;

impl Subscriber for Quiet {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        false
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::OFF)
    }

    fn current_span(&self) -> Current {
        Current::new(Id::from_u64(1), &SPAN)
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn enter(&self, _: &Id) {
        _ = ENTERED.try_with(|entered| entered.borrow_mut().push(set_default(&dispatch())));
    }

    fn exit(&self, _: &Id) {
        _ = ENTERED.try_with(|entered| entered.borrow_mut().pop());
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn event(&self, _: &Event<'_>) {}
}
