//! Where the questions of a client's scope arrive, to be handed to the call that each came from.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use rmcp::model::CreateMessageRequest;
use tenure::{Action, Gate, Outlet, Ruling};
use tokio::sync::{mpsc, oneshot};

use super::{Answer, Question, Unanswered};

const CANNOT_PAUSE: &str = "it needs approval, which this client can give only before the call has \
    begun an effect, and no operator is attached; call that method as a tool of its own";

const TOO_MANY: &str = "it needs approval, this call has asked the client as often as it may, and \
    no operator is attached; split the work into several calls";

pub(crate) struct QuestionRouter {
    /// Each call reports to a fork of this, under a tag from [`open`](Self::open).
    pub(crate) outlet: Outlet,
    pub(crate) max_prompt_bytes: usize,
    last_tag: AtomicU64,
    calls: Mutex<HashMap<u64, mpsc::Sender<Question>>>,
}

impl QuestionRouter {
    pub(crate) fn new(outlet: Outlet, max_prompt_bytes: usize) -> Self {
        Self { outlet, max_prompt_bytes, last_tag: AtomicU64::new(0), calls: Mutex::default() }
    }

    /// `operator` gets what the client cannot be asked, such as the questions of a lease.
    pub(crate) fn approver(self: Arc<Self>, operator: Option<impl Gate>) -> impl Gate {
        let operator = Arc::new(operator);
        move |action: Action| {
            let (router, operator) = (self.clone(), operator.clone());
            async move {
                let unattended = match router.ask(action.clone(), None).await {
                    Ok(Answer::Ruled(ruling)) => return ruling,
                    Err(Unanswered::Expired(wait)) => {
                        return Ruling::Deny(format!(
                            "nobody approved it within {wait:?}; ask again"
                        ));
                    }
                    Err(Unanswered::AfterAnEffect) => Ruling::Deny(CANNOT_PAUSE.to_owned()),
                    Err(Unanswered::TooMany) => Ruling::Deny(TOO_MANY.to_owned()),
                    _ => Ruling::Ask,
                };
                let Some(operator) = operator.as_ref().as_ref().filter(|_| action.is_wanted())
                else {
                    return unattended;
                };
                match operator.check(action).await {
                    Ruling::Ask => unattended,
                    ruling => ruling,
                }
            }
        }
    }

    pub(crate) async fn ask(
        &self,
        action: Action,
        prompt: Option<CreateMessageRequest>,
    ) -> Result<Answer, Unanswered> {
        let asking = async {
            let tag = action.tag_at(&self.outlet)?;
            let call = self.calls.lock().get(&tag)?.clone();
            let (answer, answered) = oneshot::channel();
            call.send(Question { action, prompt, answer }).await.ok()?;
            answered.await.ok()
        };
        asking.await.unwrap_or(Err(Unanswered::NoClient))
    }

    pub(crate) fn open(&self) -> Questions<'_> {
        let tag = self.last_tag.fetch_add(1, Ordering::Relaxed);
        let (sender, receiver) = mpsc::channel(1);
        self.calls.lock().insert(tag, sender);
        Questions { router: self, tag, receiver }
    }
}

/// The questions of one call.
pub(crate) struct Questions<'a> {
    router: &'a QuestionRouter,
    pub(crate) tag: u64,
    pub(crate) receiver: mpsc::Receiver<Question>,
}

impl Drop for Questions<'_> {
    fn drop(&mut self) {
        self.router.calls.lock().remove(&self.tag);
    }
}
