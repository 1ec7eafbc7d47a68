use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use crate::Event;

/// The events of every run, in order, from [`Agents::subscribe`](crate::Agents::subscribe).
///
/// It never holds up a run: a subscriber that falls 1,024 events behind loses the oldest.
#[derive(Debug)]
pub struct Subscription {
    events: Receiver<Event>,
    missed: u64,
}

impl Subscription {
    pub(crate) fn new(events: Receiver<Event>) -> Self {
        Self { events, missed: 0 }
    }

    /// Waits for the next event; `None` once the agents and their handlers are gone. Dropping the
    /// future loses no event.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            match self.events.recv().await {
                Ok(event) => return Some(event),
                Err(RecvError::Lagged(count)) => self.missed += count,
                Err(RecvError::Closed) => return None,
            }
        }
    }

    /// How many events [`next`](Self::next) has skipped because this subscriber was behind.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}
