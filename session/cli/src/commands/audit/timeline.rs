//! Requests as slices, in the Trace Event format that Perfetto opens.

use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::log::{Log, Record};
use crate::Failure;

/// Past this many requests at once, the last lane takes the rest.
const MAX_LANES: usize = 4096;

pub(super) struct Timeline {
    path: PathBuf,
    output: BufWriter<File>,
    /// When the last slice of each lane ends. Slices in one lane must not overlap.
    lanes: Vec<u64>,
}

impl Timeline {
    pub(super) fn create(path: &Path, log: &Log) -> Result<Self, Failure> {
        if log.is_at(path) {
            return Err(Failure::usage("--timeline names the log itself; name another file"));
        }
        // It says what the log says, so it is as private.
        let file =
            OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
        let mut output = BufWriter::new(file.map_err(|error| unwritable(path, &error))?);
        write!(output, r#"{{"displayTimeUnit":"ms","traceEvents":["#)
            .map_err(|error| unwritable(path, &error))?;
        Ok(Self { path: path.to_owned(), output, lanes: Vec::new() })
    }

    pub(super) fn add(&mut self, request: &Record) -> Result<(), Failure> {
        let (start, end) = request.span();
        let comma = if self.lanes.is_empty() { "" } else { "," };
        let slice = json!({
            "ph": "X",
            "name": request.action(),
            "cat": request.outcome,
            "ts": start,
            "dur": end - start,
            "pid": request.host,
            "tid": self.lane(start, end) + 1,
            "args": {
                "request": request.request,
                "caller": request.caller,
                "principal": request.principal,
                "decision": request.decision,
                "rule": request.rule,
                "outcome": request.outcome,
                "reason": request.reason,
                "effect_started": request.effect_started,
            },
        });
        write!(self.output, "{comma}\n{slice}").map_err(|error| unwritable(&self.path, &error))
    }

    fn lane(&mut self, start: u64, end: u64) -> usize {
        let free = self.lanes.iter().position(|busy_until| *busy_until <= start);
        let lane = free.unwrap_or(self.lanes.len().min(MAX_LANES - 1));
        match self.lanes.get_mut(lane) {
            Some(busy_until) => *busy_until = end,
            None => self.lanes.push(end),
        }
        lane
    }

    pub(super) fn finish(mut self) -> Result<(), Failure> {
        let written = writeln!(self.output, "\n]}}").and_then(|()| self.output.flush());
        written.map_err(|error| unwritable(&self.path, &error))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Failure {
    Failure::own(format!("cannot write {}: {error}", path.display()))
}
