//! One `tools/call`: from a tool's name to the kernel's request, and from its outcome to a result.

mod asking;
mod failure;
mod logging;
mod progress;
mod sampling;

use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, CallToolResponse, ErrorData};
use rmcp::service::RequestContext;
use tenure::{CancellationToken, Error, ErrorKind, Reply, Request};

use crate::client::Client;
use crate::flight::Flight;
use crate::tools::Target;
use crate::wire::protocol_error;
use asking::Asking;
pub use sampling::sampling_handler;

/// `None` if the flight was cancelled. Even then it returns only once the request has wound down.
pub(crate) async fn run(
    flight: &Flight,
    context: &RequestContext<RoleServer>,
    mut params: CallToolRequestParams,
) -> Option<Result<CallToolResponse, ErrorData>> {
    let client = &*flight.client;
    let target = flight.unless_cancelled(find(client, &params.name)).await?;
    let mut asking = match Asking::new(flight, context, &target.method, &params) {
        Ok(asking) => asking,
        Err(error) => return Some(Err(protocol_error(&error))),
    };

    let (outlet, values) = client.router.outlet.fork();
    // Otherwise the receiver is dropped, which tells the handler that nobody listens.
    let values = progress::is_wanted(client, context).then_some(values);
    let mut questions = client.router.open();
    let arguments = target.input.params(params.arguments.take().unwrap_or_default());
    let call = flight
        .dispatch(Request::value(&target.method, arguments).outlet(&outlet, questions.tag))?;

    let (revoker, ended) = (call.revoker(), CancellationToken::new());
    let (outcome, _, ()) = tokio::join!(
        async {
            let outcome = call.await;
            ended.cancel();
            outcome
        },
        flight.unless_cancelled(progress::relay(client, context, values, &ended)),
        asking.answer_all(&mut questions, &revoker, &ended),
    );
    if flight.is_cancelled() {
        return None;
    }
    Some(match outcome.and_then(|reply| present(flight, &target, reply)) {
        Ok(response) => Ok(response),
        Err(error)
            if error.kind() == ErrorKind::UnknownMethod && error.effect_started().is_none() =>
        {
            Err(protocol_error(&failure::unknown_tool(&params.name)))
        }
        Err(error) => asking.conclude(&error),
    })
}

async fn find(client: &Client, name: &str) -> Target {
    let known = || match client.catalog().find(name) {
        Some(entry) => Some(entry.target.clone()),
        None => client.method_named(name).map(Target::unlisted),
    };
    if let Some(target) = known() {
        return target;
    }
    // A closed scope, and a name that stands for nothing, go on to the kernel, which refuses them.
    drop(client.scope.discover().await);
    known().unwrap_or_else(|| {
        Target::unlisted(client.catalog().provided(name).unwrap_or_else(|| name.to_owned()))
    })
}

fn present(flight: &Flight, target: &Target, mut reply: Reply) -> Result<CallToolResponse, Error> {
    let text = reply.take_text();
    let value = serde_json::from_str(&text).map_err(|error| {
        let message = format!("the call succeeded, but its result cannot be sent: {error}");
        Error::new(ErrorKind::Internal, message)
    })?;
    let mut result = target.output.result(text, value);
    failure::note_unfinished(&mut result, reply.unfinished());
    flight.hold(reply);
    Ok(result.into())
}
