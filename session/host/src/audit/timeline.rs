//! Requests as slices on a timeline.

use std::io::{self, Write};

use serde_json::json;

use super::reader::Entry;

/// Past this many requests at once, the last track takes the rest.
const MAX_TRACKS: usize = 4096;

/// Writes one slice for each request, in the Trace Event format that Perfetto opens.
#[derive(Debug)]
pub struct Timeline<W> {
    output: W,
    /// When the last slice of each track ends. Slices in one track must not overlap.
    tracks: Vec<u64>,
}

impl<W: Write> Timeline<W> {
    /// Writes the start of the trace.
    pub fn new(mut output: W) -> io::Result<Self> {
        write!(output, r#"{{"displayTimeUnit":"ms","traceEvents":["#)?;
        Ok(Self { output, tracks: Vec::new() })
    }

    /// Writes one request.
    pub fn add(&mut self, request: &Entry) -> io::Result<()> {
        let (start, end) = request.span();
        let comma = if self.tracks.is_empty() { "" } else { "," };
        let slice = json!({
            "ph": "X",
            "name": request.action(),
            "cat": request.outcome,
            "ts": start,
            "dur": end - start,
            "pid": request.host,
            "tid": self.track(start, end) + 1,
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
        write!(self.output, "{comma}\n{slice}")
    }

    fn track(&mut self, start: u64, end: u64) -> usize {
        let free = self.tracks.iter().position(|busy_until| *busy_until <= start);
        let track = free.unwrap_or(self.tracks.len().min(MAX_TRACKS - 1));
        match self.tracks.get_mut(track) {
            Some(busy_until) => *busy_until = end,
            None => self.tracks.push(end),
        }
        track
    }

    /// Writes the end of the trace, and flushes.
    pub fn finish(mut self) -> io::Result<()> {
        writeln!(self.output, "\n]}}")?;
        self.output.flush()
    }
}
