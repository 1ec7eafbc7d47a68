//! How the kernel sees extensions.

use std::future::ready;
use std::sync::Arc;

use serde_json::Value;
use tenure::{Context, Handler, Provider, Registrar, SetupError};

use super::service::Attachment;
use super::slot::Slot;

/// The source of one extension's methods, or of all.
pub(super) struct Source {
    prefix: String,
    slots: Vec<Arc<Slot>>,
}

impl Source {
    /// One for each id, so that a rule with a misspelled id stops the host's start. But a manifest
    /// without a readable id could be the one that any rule means, so then one has all of `ext`.
    pub(super) fn all(slots: &[Arc<Slot>]) -> Vec<Self> {
        if slots.iter().any(|slot| !slot.has_id) {
            return vec![Self { prefix: "ext".to_owned(), slots: slots.into() }];
        }
        let source = |slot: &Arc<Slot>| Self {
            prefix: format!("ext.{}", slot.id),
            slots: vec![slot.clone()],
        };
        with_own_id(slots).map(source).collect()
    }
}

/// Leaves out those whose id an earlier extension has.
fn with_own_id(slots: &[Arc<Slot>]) -> impl Iterator<Item = &Arc<Slot>> {
    slots.iter().filter(|slot| Slot::find(slots, &slot.id).is_some_and(|it| Arc::ptr_eq(it, slot)))
}

impl Provider for Source {
    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
        let ids = with_own_id(&self.slots).map(|slot| slot.id.clone());
        let attachment =
            Attachment { registrar, ids: (self.prefix == "ext").then(|| ids.collect()) };
        with_own_id(&self.slots).for_each(|slot| slot.attach(attachment.clone()));
        Ok(())
    }

    /// Says why a method is missing, to a caller who would be allowed it.
    fn stand_in(&self, method: &str) -> Option<Handler> {
        let (id, name) = method.strip_prefix("ext.")?.split_once('.')?;
        let nameless = || self.slots.iter().find(|slot| !slot.has_id && slot.is_broken());
        let why_missing = Slot::find(&self.slots, id).or_else(nameless)?.why_missing(name)?;
        let refuse = move |_: Context, _: Value| ready(Err::<Value, _>(why_missing.clone()));
        Some(Handler::define(method).build(refuse))
    }
}
