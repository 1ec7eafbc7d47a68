use std::fs::File;
use std::io::{self, BufWriter};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use serde_json::json;
use tenure::approval::visible;
use tenure::audit::{Reader, Summary, Timeline};
use tenure_config::LeastGrant;

use crate::{Failure, terminal};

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
    let name = args.file.display();
    let unreadable = |error| Failure::usage(format!("cannot read {name}: {error}"));
    let unwritable = |error| Failure::own(format!("cannot write the timeline: {error}"));
    let file = match args.file.to_str() {
        Some("-") => io::stdin().as_fd().try_clone_to_owned().map(File::from),
        _ => File::open(&args.file),
    };
    let file = file.map_err(unreadable)?;
    let (mut log, mut summary, mut grant) =
        (Reader::new(&file), Summary::default(), LeastGrant::default());
    // Read first, so that arguments in the wrong order overwrite nothing.
    let first = log.next().transpose().map_err(unreadable)?;
    let mut timeline =
        args.timeline.as_deref().map(|path| create_timeline(path, &file)).transpose()?;
    for request in first.map(Ok).into_iter().chain(&mut log) {
        let request = request.map_err(unreadable)?;
        summary.add(&request);
        grant.add(&request);
        timeline.iter_mut().try_for_each(|timeline| timeline.add(&request)).map_err(unwritable)?;
    }
    timeline.map(Timeline::finish).transpose().map_err(unwritable)?;
    log.damage().inspect(|damage| terminal::say(format!("{name}: {damage}")));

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

fn create_timeline(path: &Path, log: &File) -> Result<Timeline<BufWriter<File>>, Failure> {
    let identity = |file: io::Result<std::fs::Metadata>| file.ok().map(|it| (it.dev(), it.ino()));
    if identity(path.metadata()).is_some_and(|it| Some(it) == identity(log.metadata())) {
        return Err(Failure::usage("--timeline names the log itself; name another file"));
    }
    // It says what the log says, so it is as private.
    let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    file.and_then(|file| Timeline::new(BufWriter::new(file)))
        .map_err(|error| Failure::own(format!("cannot write {}: {error}", path.display())))
}
