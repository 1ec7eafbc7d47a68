//! State that each scope has for itself, and that ends with it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenure_kernel::{Context, Error, ScopeId};

pub(crate) struct PerScope<T>(Arc<Mutex<HashMap<ScopeId, Arc<T>>>>);

impl<T> Default for PerScope<T> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<T: Send + Sync + 'static> PerScope<T> {
    /// The value of the caller's scope, which `make` gives at its first call.
    pub(crate) fn of(
        &self,
        cx: &Context,
        make: impl FnOnce() -> Result<T, Error>,
    ) -> Result<Arc<T>, Error> {
        let (scope, mut values) = (cx.caller(), self.0.lock());
        if let Some(value) = values.get(&scope) {
            return Ok(value.clone());
        }
        let (value, table) = (Arc::new(make()?), self.0.clone());
        cx.defer_to_scope("forgetting what model calls left", async move {
            table.lock().remove(&scope);
        })?;
        Ok(values.entry(scope).or_insert(value).clone())
    }
}
