//! How the kernel sees extensions.

use std::future::ready;
use std::sync::Arc;

use serde_json::Value;
use tenure::{Context, Handler, Provider, Registrar, SetupError};

use super::Extensions;
use super::slot::Slot;

/// The source of one extension's methods, or of all.
pub(super) struct Source {
    prefix: String,
    extensions: Extensions,
}

impl Source {
    /// One for each id, so that a rule with a misspelt id stops the host's start. But a manifest
    /// without a readable id could be the one that any rule means, so then one has all of `ext`.
    pub(super) fn all(extensions: &Extensions) -> Vec<Self> {
        if extensions.0.iter().any(|slot| !slot.has_id) {
            return vec![Self { prefix: "ext".to_owned(), extensions: extensions.clone() }];
        }
        let source = |slot: &Arc<Slot>| Self {
            prefix: format!("ext.{}", slot.id),
            extensions: Extensions([Arc::clone(slot)].into()),
        };
        extensions.with_own_id().map(source).collect()
    }
}

impl Extensions {
    /// Leaves out those whose id an earlier extension has.
    fn with_own_id(&self) -> impl Iterator<Item = &Arc<Slot>> {
        self.0.iter().filter(|slot| self.find(&slot.id).is_some_and(|it| Arc::ptr_eq(it, slot)))
    }
}

impl Provider for Source {
    fn prefix(&self) -> &str {
        &self.prefix
    }

    fn attach(&self, registrar: Registrar) -> Result<(), SetupError> {
        self.extensions.with_own_id().for_each(|slot| slot.attach(registrar.clone()));
        Ok(())
    }

    /// Says why a method is missing, to a caller who would be allowed it.
    fn stand_in(&self, method: &str) -> Option<Handler> {
        let (id, name) = method.strip_prefix("ext.")?.split_once('.')?;
        let nameless = || self.extensions.0.iter().find(|slot| !slot.has_id && slot.is_broken());
        let why_missing = self.extensions.find(id).or_else(nameless)?.why_missing(name)?;
        let refuse = move |_: Context, _: Value| ready(Err::<Value, _>(why_missing.clone()));
        Some(Handler::define(method).build(refuse))
    }
}
