//! The one way to a handler.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::sleep;

use super::admit::admit;
use super::running::{Running, Settled, panicked};
use super::{Call, Request, RequestNode, span};
use crate::handler::{Body, Parsed};
use crate::scope::ScopeNode;
use crate::tree::{Panicked, catch_panic, runtime};
use crate::{Context, Error};

/// Takes a request its whole way, from admission to the reply. `caller` makes it a nested call.
///
/// The first poll happens right here, so a request that never waits costs no task and no timer.
pub(crate) fn dispatch(
    scope: &Arc<ScopeNode>,
    caller: Option<&Arc<RequestNode>>,
    Request { method, params, timeout, preferred_result_bytes, full_progress, reply_to }: Request<
        '_,
    >,
) -> Call {
    // Who asks comes from the scope alone (guarantee 9).
    let id = scope.next_request_id();
    let span = span::open(scope, caller.is_some(), id, method);
    let _entered = span.enter();

    // 1. Admission: a place in the tree, within the limits and budgets (guarantee 14).
    let request = match admit(scope, caller, id, method, reply_to) {
        Ok(request) => request,
        Err(error) => {
            scope.audit_refusal(id, caller.map(|caller| caller.id), method, &error);
            span::end(&span, Some(&error), None, false);
            return Call::ended(Err(error));
        }
    };

    if !span.is_disabled() {
        request.details(|details| details.span = Some(span.clone()));
    }
    if preferred_result_bytes.is_some() || full_progress {
        request.details(|details| {
            details.preferred_result_bytes = preferred_result_bytes;
            details.full_progress = full_progress;
        });
    }

    let begin = || -> Result<Body, Error> {
        // The only context that a body ever gets is made here (guarantee 1).
        let cx = Context(request.clone());
        cx.ensure_live()?;
        request.keep_params_for_approver(&params);

        // 2. Params: held to the handler's schema (guarantee 2).
        let params = match request.handler().parse(params)? {
            // Nothing to resolve, no gate, and the route holds the grants' yes.
            Parsed::Ready(body) if request.route.allowed.is_some() => return Ok(body(cx)),
            params => params,
        };
        Ok(Box::pin(async move {
            let request = &cx.0;
            let params_again = request.scope.approver.as_ref().and_then(|_| params.try_clone());

            // 3. Resolve: the real resources, and the body with its input.
            let (mut body, subjects) = request.resolve(params).await?;

            // 4. Grants, gates and the approver: only a clear yes goes on (guarantees 8 and 10).
            let ask = request.check_grants(&subjects)?;
            if let Some(ask) = request.check_gates(&subjects, ask).await? {
                request.ask_approver(&subjects, ask).await?;
                if let Some(params) = params_again {
                    drop(body);
                    body = request.resolve_again(params, &subjects).await?;
                }
            }

            // 5. The body, whose result is held to its schema.
            request.ensure_live()?;
            body(cx).await
        }))
    };
    let begun = catch_panic(begin).unwrap_or_else(|Panicked| Err(panicked()));
    let work = begun.unwrap_or_else(|error| Box::pin(ready(Err(error))));

    // 6. Settlement: when the work ends or is revoked, the context dies (guarantee 4).
    let mut running = Running::new(request.clone(), work);
    let settled = match running.poll_once() {
        Some(Settled { result, is_quiet: true }) => {
            return Call::ended(running.conclude(result, Vec::new()));
        }
        settled => settled,
    };
    let runtime = match runtime() {
        Ok(runtime) => runtime,
        Err(error) => return Call::ended(running.conclude_without_waiting(settled, error)),
    };
    let finish = |(mut running, Settled { result, is_quiet }): (Running, Settled)| async move {
        // 7. The wait for all that the request started (guarantee 5).
        let unfinished = if is_quiet { Vec::new() } else { running.wind_down().await };

        // 8. The last audit record, and then the one reply (guarantee 6).
        running.conclude(result, unfinished)
    };
    // Boxed, so that a request which waits for long carries no room for its end.
    let finish = move |settled| Box::pin(finish(settled));
    match settled {
        Some(settled) => Call::spawn(&runtime, request, &span, finish((running, settled))),
        None => {
            let deadline = sleep(timeout.unwrap_or(Duration::MAX).min(scope.timeout));
            let running = running.run_until(deadline, timeout.is_none() && !scope.is_timeout_final);
            Call::spawn(&runtime, request, &span, running.then(finish))
        }
    }
}
