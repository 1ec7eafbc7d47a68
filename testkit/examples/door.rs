//! A door made of channels, and what it takes to run one through the conformance suite.

#![allow(clippy::print_stdout)]

use std::collections::HashMap;

use serde_json::{Value, json};
use tenure_kernel::{BoxError, Outlet, Reply, Request, Revoker, Scope, ScopeSpec};
use tenure_testkit::door::{Door, Guest, Message, check_door};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    println!("{}", check_door(&ChannelDoor).await);
}

enum Order {
    Request(u64, String, Value),
    Cancel(u64),
}

/// The door itself. It translates, and leaves every decision to the kernel.
async fn serve(
    scope: Scope,
    mut orders: UnboundedReceiver<Order>,
    guest: UnboundedSender<Message>,
) {
    let scope = scope.close_on_drop();
    let (outlet, mut progress) = Outlet::new(1 << 20, 1 << 20);
    let mut in_flight = HashMap::<u64, Revoker>::new();
    let mut calls = JoinSet::new();
    let tell = |message| drop(guest.send(message));
    loop {
        tokio::select! {
            order = orders.recv() => match order {
                Some(Order::Request(id, ..)) if in_flight.contains_key(&id) => {
                    tell(Message::Error(id, json!({"kind": "invalid_request"})));
                }
                Some(Order::Request(id, method, params)) => {
                    let call = scope.dispatch(Request::value(&method, params).outlet(&outlet, id));
                    in_flight.insert(id, call.revoker());
                    calls.spawn(async move { (id, call.await.and_then(Reply::into_value)) });
                }
                Some(Order::Cancel(id)) => {
                    if let Some(request) = in_flight.get(&id) {
                        request.revoke(tenure_kernel::Reason::Cancelled);
                    }
                }
                None => return,
            },
            Some(report) = progress.recv() => tell(Message::Progress(report.tag, report.value)),
            Some(Ok((id, outcome))) = calls.join_next() => {
                // All of a request's progress is in the channel by the time that it has an outcome.
                while let Ok(report) = progress.try_recv() {
                    tell(Message::Progress(report.tag, report.value));
                }
                in_flight.remove(&id);
                tell(match outcome {
                    Ok(result) => Message::Result(id, result),
                    Err(error) => Message::Error(id, json!(error)["data"].take()),
                });
            }
        }
    }
}

/// The adapter, which speaks the protocol from the guest's side.
pub(crate) struct ChannelDoor;

pub(crate) struct ChannelGuest {
    orders: UnboundedSender<Order>,
    messages: UnboundedReceiver<Message>,
}

impl Door for ChannelDoor {
    type Guest = ChannelGuest;

    async fn connect(&self, scope: &Scope) -> Result<ChannelGuest, BoxError> {
        let ((orders, inbox), (outbox, messages)) = (unbounded_channel(), unbounded_channel());
        tokio::spawn(serve(scope.open(ScopeSpec::new())?, inbox, outbox));
        Ok(ChannelGuest { orders, messages })
    }
}

impl Guest for ChannelGuest {
    async fn send(&mut self, id: u64, method: &str, params: Value) -> Result<(), BoxError> {
        Ok(self.orders.send(Order::Request(id, method.to_owned(), params))?)
    }

    async fn cancel(&mut self, id: u64) -> Result<(), BoxError> {
        Ok(self.orders.send(Order::Cancel(id))?)
    }

    async fn receive(&mut self) -> Result<Option<Message>, BoxError> {
        Ok(self.messages.recv().await)
    }

    async fn disconnect(self) {}
}
