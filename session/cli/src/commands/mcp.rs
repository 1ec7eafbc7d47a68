use std::ffi::OsString;
use std::net::SocketAddr;

use serde_json::Value;
use tenure::{Context, Error, Handler, ScopeSpec};
use tenure_http::{Jobs, Token};
use tenure_mcp::{CodeRun, Door, Endpoint, Settings};
use tokio::io::{stdin, stdout};

use super::serve::serve_stdio;
use crate::approver::Choice;
use crate::flags::{HostFlags, variable_name};
use crate::host::Plan;
use crate::{Failure, bridge, console};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Serve streamable HTTP at /mcp on this loopback address, in place of standard input and output
    #[arg(long, value_name = "ADDR", requires = "token_env")]
    #[arg(value_parser = bridge::loopback_address)]
    http: Option<SocketAddr>,
    /// The variable that holds the token for --http, of at least 32 characters
    #[arg(long, value_name = "NAME", requires = "http", value_parser = variable_name)]
    token_env: Option<OsString>,
    #[command(flatten)]
    flags: HostFlags,
}

pub(crate) async fn execute(Args { http, token_env, mut flags }: Args) -> Result<u8, Failure> {
    let mut settings = Settings::default();
    // Whoever names an approver has chosen it over the client.
    settings.elicit = flags.approver == Choice::Auto;
    flags.approver = match flags.approver {
        // Any terminal belongs to the program that started us, which is the client.
        Choice::Auto if http.is_none() => Choice::Unattended,
        Choice::Auto if !console::is_available() => Choice::Operator,
        choice => choice,
    };
    let token = token_env.as_deref().map(bridge::token).transpose()?;
    if let Some(name) = &token_env {
        bridge::withhold_keys(&mut flags, Some(name))?;
    }

    let mut plan = Plan::new(&flags)?;
    settings.approvals = plan.config.approval_settings();
    settings.limits = plan.config.limits().1;
    settings.limits.drain = flags.drain;
    let code_run = CodeRun::new().door_limits(settings.limits.clone());
    plan.code_run = code_run.guest(flags.confinement()?).handler();
    match http.zip(token) {
        Some((address, token)) => on_http(plan, settings, address, token).await,
        None => on_stdio(plan, settings).await,
    }
}

/// `code.run` for the other commands, so that one config file suits them all. It needs a rule, and
/// so is listed only if one names it.
pub(crate) fn code_run_elsewhere() -> Handler {
    const ADVICE: &str = "only `tenure mcp` runs scripts for its caller; make the calls directly";
    Handler::define("code.run")
        .describe(ADVICE)
        .build(|_: Context, _: Value| async { Err::<(), _>(Error::failed("unavailable", ADVICE)) })
}

async fn on_stdio(plan: Plan<'_>, settings: Settings) -> Result<u8, Failure> {
    plan.start()?
        .supervise(async |session| {
            let door = Door::new(session.scope()?, settings);
            serve_stdio(door.serve(stdin(), stdout())).await
        })
        .await
}

/// There is one token, and so one job, which lasts until it is revoked.
async fn on_http(
    plan: Plan<'_>,
    settings: Settings,
    address: SocketAddr,
    token: Token,
) -> Result<u8, Failure> {
    let limits = plan.config.bridge.settings().listener;
    plan.start()?
        .supervise(async |session| {
            let jobs = Jobs::new();
            let job = jobs.start_with(token, &session.scope()?, ScopeSpec::new())?;
            let ended = job.scope().cancellation_token().cancelled_owned();
            let listener = bridge::listen(address, limits).await?;
            listener.serve(jobs, Endpoint::new(settings), ended).await;
            Ok(0)
        })
        .await
}
