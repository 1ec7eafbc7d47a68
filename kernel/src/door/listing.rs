//! Keeping a list of methods, and learning when it is out of date.

use crate::{Error, Scope};

impl Scope {
    /// The name of every method, allowed here or not, and `PREFIX.*` for every provider, in order.
    pub fn method_names(&self) -> Vec<String> {
        self.0.core.registry.names()
    }

    /// A number that grows after each change of the kernel's handlers or grants. Read it before
    /// [`capabilities`](Self::capabilities), and the listing holds for as long as it stays.
    pub fn revision(&self) -> u64 {
        *self.0.core.revision.borrow()
    }

    /// Waits until the [`revision`](Self::revision) is past `seen`. Revocation ends the wait with
    /// an error.
    pub async fn revised(&self, seen: u64) -> Result<(), Error> {
        let mut revision = self.0.core.revision.subscribe();
        let revised = async { drop(revision.wait_for(|now| *now > seen).await) };
        self.cancellation_token().run_until_cancelled(revised).await;
        self.ensure_open()
    }
}
