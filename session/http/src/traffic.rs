use std::sync::{Arc, OnceLock};

use tenure::Outlet;
use tokio::sync::{Semaphore, watch};

/// What one job's requests share, whichever connections they come on. It is the scope's data.
#[derive(Default)]
pub(crate) struct Traffic {
    /// How many are being answered.
    open: watch::Sender<usize>,
    pub(crate) model_calls: OnceLock<Arc<Semaphore>>,
    pub(crate) outlet: OnceLock<Outlet>,
}

impl Traffic {
    pub(crate) fn open_request(&self) -> OpenRequest {
        self.open.send_modify(|open| *open += 1);
        OpenRequest(self.open.clone())
    }

    /// The number of open requests. It has changed whenever one has come or gone.
    pub(crate) fn watch(&self) -> watch::Receiver<usize> {
        self.open.subscribe()
    }
}

/// One open request.
pub(crate) struct OpenRequest(watch::Sender<usize>);

impl Drop for OpenRequest {
    fn drop(&mut self) {
        self.0.send_modify(|open| *open -= 1);
    }
}
