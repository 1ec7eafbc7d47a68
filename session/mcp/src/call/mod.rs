//! One `tools/call`: from a tool's name to the kernel's request, and from its outcome to a result.

mod asking;
mod logging;
mod progress;
mod sampling;

use rmcp::RoleServer;
use rmcp::model::{CallToolRequestParams, CallToolResponse, ErrorData};
use rmcp::service::RequestContext;
use tenure::{CancellationToken, Error, ErrorKind};
use tenure_http::http::request::Parts;

use crate::catalog;
use crate::flight::Flight;
use crate::wire::{ExactArguments, protocol_error};
use asking::Asking;
pub use sampling::sampling_handler;

/// `None` if the flight was cancelled. Even then it returns only once the request has wound down.
pub(crate) async fn run(
    flight: &Flight,
    context: &RequestContext<RoleServer>,
    mut params: CallToolRequestParams,
) -> Option<Result<CallToolResponse, ErrorData>> {
    let client = &*flight.client;
    let tool = flight.unless_cancelled(client.toolbox.find(&params.name)).await?;
    let mut asking = match Asking::new(flight, context, tool.method(), &params) {
        Ok(asking) => asking,
        Err(error) => return Some(Err(protocol_error(&error))),
    };

    let (outlet, values) = client.router.outlet.fork();
    // Otherwise the receiver is dropped, which tells the handler that nobody listens.
    let values = progress::is_wanted(client, context).then_some(values);
    let mut questions = client.router.open();
    let request = match exact_arguments(context) {
        Some(ExactArguments(text)) => tool.request((**text).into()),
        None => tool.request(params.arguments.take().unwrap_or_default().into()),
    };
    let request = match request {
        Ok(request) => request,
        Err(error) => return Some(Err(protocol_error(&error))),
    };
    let call = flight.dispatch(request.outlet(&outlet, questions.tag))?;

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
    Some(match outcome {
        Ok(mut reply) => {
            let result = catalog::result(&tool.success(&mut reply));
            flight.hold(reply);
            Ok(result.into())
        }
        Err(error)
            if error.kind() == ErrorKind::UnknownMethod && error.effect_started().is_none() =>
        {
            let message = format!("there is no tool `{:.100}`; list the tools again", params.name);
            Err(protocol_error(&Error::new(ErrorKind::UnknownMethod, message)))
        }
        Err(error) => asking.conclude(&tool, &error),
    })
}

/// Over HTTP rmcp parses the body anew, so they come with the HTTP request.
fn exact_arguments(context: &RequestContext<RoleServer>) -> Option<&ExactArguments> {
    context.extensions.get().or_else(|| context.extensions.get::<Parts>()?.extensions.get())
}
