//! One MCP request, from its arrival until its reply is sent.

use std::sync::Arc;

use parking_lot::Mutex;
use tenure::{Call, CancellationToken, Error, Reason, Reply, Request, Revoker};

use crate::client::{Client, Permit};

pub(crate) struct Flight {
    pub(crate) client: Arc<Client>,
    /// Cancelled once the client can send nothing more, though it may still read.
    pub(crate) input_ended: CancellationToken,
    cancelled: CancellationToken,
    /// Locked across the dispatch, so that a cancel either comes first or finds the request.
    revoker: Mutex<Option<Revoker>>,
    /// Counts against the client's unread replies.
    reply: Mutex<Option<Reply>>,
    _permit: Permit,
}

impl Flight {
    /// A flight for a request of `bytes`, unless the client is at its limits.
    pub(crate) fn new(
        client: &Arc<Client>,
        bytes: usize,
        input_ended: CancellationToken,
    ) -> Result<Arc<Self>, Error> {
        Ok(Arc::new(Self {
            _permit: client.admit(bytes)?,
            client: client.clone(),
            input_ended,
            cancelled: CancellationToken::new(),
            revoker: Mutex::default(),
            reply: Mutex::default(),
        }))
    }

    /// Starts the kernel's request, unless the flight has been cancelled.
    pub(crate) fn dispatch(&self, request: Request<'_>) -> Option<Call> {
        let mut revoker = self.revoker.lock();
        let call = (!self.is_cancelled()).then(|| self.client.scope.dispatch(request))?;
        *revoker = Some(call.revoker());
        Some(call)
    }

    /// Revokes the request before it returns. Nothing more is sent for it.
    pub(crate) fn cancel(&self) {
        self.cancelled.cancel();
        let revoker = self.revoker.lock().take();
        if let Some(revoker) = revoker {
            revoker.revoke(Reason::Cancelled);
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.cancelled.is_cancelled()
    }

    /// The output of `work`, unless the flight is cancelled first.
    pub(crate) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.cancelled.cancelled() => None,
            output = work => Some(output),
        }
    }

    /// Holds the room of `reply` until the flight is over.
    pub(crate) fn hold(&self, reply: Reply) {
        *self.reply.lock() = Some(reply);
    }
}
