//! `tenure audit`: one pass over a log, in memory that does not grow with it.

mod grant;
mod log;
mod summary;
mod timeline;

use std::path::PathBuf;

use serde_json::json;
use tenure::approval::visible;

use crate::{Failure, terminal};
use grant::LeastGrant;
use log::Log;
use summary::Summary;
use timeline::Timeline;

/// A longer grant is left out of the summary.
const MAX_INLINE_RULES: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A log that --audit wrote, or - for standard input
    file: PathBuf,
    /// Print only the least grant that covers what was let through, as a config file
    #[arg(long)]
    grant: bool,
    /// Print the summary and the least grant as JSON
    #[arg(long, conflicts_with = "grant")]
    json: bool,
    /// Also write a timeline that Perfetto opens
    #[arg(long, value_name = "FILE.json")]
    timeline: Option<PathBuf>,
}

pub(crate) fn execute(args: &Args) -> Result<u8, Failure> {
    let mut log = Log::open(&args.file)?;
    let (mut summary, mut grant) = (Summary::default(), LeastGrant::default());
    // Read first, so that arguments in the wrong order overwrite nothing.
    let mut next = log.next_request()?;
    let mut timeline = args.timeline.as_deref().map(|to| Timeline::create(to, &log)).transpose()?;
    while let Some(request) = next {
        summary.add(&request);
        grant.add(&request);
        timeline.iter_mut().try_for_each(|timeline| timeline.add(&request))?;
        next = log.next_request()?;
    }
    timeline.map(Timeline::finish).transpose()?;
    log.damage().inspect(|damage| terminal::say(damage));

    let rules = grant.rules();
    terminal::print(if args.grant {
        grant.to_string()
    } else if args.json {
        let mut report = json!(summary);
        report["skipped_lines"] = json!(log.skipped_lines());
        report["grant"] = json!({"allow": rules, "notes": grant.notes()});
        visible(&report.to_string()).into_owned()
    } else if rules.len() > MAX_INLINE_RULES {
        format!("{summary}\n\nThe least grant has {} rules; --grant prints it.", rules.len())
    } else {
        format!("{summary}\n\n{grant}")
    })?;
    Ok(0)
}
