use std::sync::{Arc, OnceLock};

use tenure::Outlet;
use tokio::sync::{Semaphore, watch};

/// What one job's requests share, whichever connections they come on. It is the scope's data.
#[derive(Default)]
pub(crate) struct Traffic {
    /// How many are being answered. It changes whenever one comes or goes.
    pub(crate) open: watch::Sender<usize>,
    pub(crate) model_calls: OnceLock<Arc<Semaphore>>,
    pub(crate) outlet: OnceLock<Outlet>,
}
