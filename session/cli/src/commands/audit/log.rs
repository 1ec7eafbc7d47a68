//! Reading an audit log, one request at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Deserializer, de};

use crate::Failure;

/// Several times the longest record that a host writes.
const MAX_LINE_BYTES: usize = 4 << 20;

/// How much is kept of the requests that have begun an effect and not ended yet.
const MAX_OPEN_BYTES: usize = 32 << 20;

/// The outcome of a request that began an effect, and whose host died before it ended.
pub(super) const LOST: &str = "unknown";

#[derive(Deserialize)]
pub(super) struct Record {
    v: u32,
    #[serde(deserialize_with = "time")]
    pub(super) time: SystemTime,
    event: String,
    pub(super) host: u32,
    pub(super) request: String,
    pub(super) caller: Option<String>,
    pub(super) principal: String,
    pub(super) method: String,
    pub(super) permission: Option<String>,
    pub(super) resource: Option<String>,
    #[serde(default)]
    pub(super) also: Vec<String>,
    pub(super) omitted: Option<u64>,
    pub(super) decision: Option<String>,
    pub(super) rule: Option<String>,
    #[serde(default = "lost")]
    pub(super) outcome: String,
    pub(super) reason: Option<String>,
    #[serde(default = "begun")]
    pub(super) effect_started: bool,
    #[serde(default)]
    pub(super) duration_ms: f64,
}

fn lost() -> String {
    LOST.to_owned()
}

fn begun() -> bool {
    true
}

fn time<'de, D: Deserializer<'de>>(text: D) -> Result<SystemTime, D::Error> {
    let text = String::deserialize(text)?;
    // The parser would pass over an offset that follows a fraction of a second.
    if !text.ends_with('Z') && !text.ends_with("+00:00") {
        return Err(de::Error::custom("its time must be in UTC, and end in Z"));
    }
    humantime::parse_rfc3339_weak(&text).map_err(de::Error::custom)
}

impl Record {
    /// When it began and ended, in microseconds since 1970.
    pub(super) fn span(&self) -> (u64, u64) {
        let end = self.time.duration_since(UNIX_EPOCH).unwrap_or(Duration::ZERO).as_micros() as u64;
        (end.saturating_sub((self.duration_ms * 1000.0).round() as u64), end)
    }

    /// The method and its resources. Any of them may be the one that was denied.
    pub(super) fn action(&self) -> String {
        let first = match self.resource.as_deref().filter(|resource| !resource.is_empty()) {
            Some(resource) => format!("{} {resource}", self.method),
            None => self.method.clone(),
        };
        self.also.iter().fold(first, |action, other| action + ", " + other)
    }
}

pub(super) struct Log {
    path: PathBuf,
    input: BufReader<File>,
    line: Vec<u8>,
    line_number: u64,
    has_records: bool,
    has_ended: bool,
    skipped: u64,
    first_skipped: Option<(u64, String)>,
    /// By host and request, each with the length of its line.
    open: BTreeMap<(u32, String), (Record, usize)>,
    open_bytes: usize,
}

impl Log {
    pub(super) fn open(path: &Path) -> Result<Self, Failure> {
        let file = match path.to_str() {
            Some("-") => io::stdin().as_fd().try_clone_to_owned().map(File::from),
            _ => File::open(path),
        };
        Ok(Self {
            path: path.to_owned(),
            input: BufReader::with_capacity(1 << 16, file.map_err(|e| unreadable(path, e))?),
            line: Vec::new(),
            line_number: 0,
            has_records: false,
            has_ended: false,
            skipped: 0,
            first_skipped: None,
            open: BTreeMap::new(),
            open_bytes: 0,
        })
    }

    pub(super) fn is_at(&self, path: &Path) -> bool {
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        let ours = self.input.get_ref().metadata().map(identity);
        ours.is_ok_and(|ours| path.metadata().map(identity).is_ok_and(|theirs| theirs == ours))
    }

    /// Each request's last record: in the order that they ended, then those that never did.
    pub(super) fn next_request(&mut self) -> Result<Option<Record>, Failure> {
        while let Some(record) = self.next_record()? {
            let key = (record.host, record.request.clone());
            let earlier = self.open.remove(&key).inspect(|(_, bytes)| self.open_bytes -= bytes);
            if record.event == "end" {
                return Ok(Some(record));
            }
            if self.open_bytes > MAX_OPEN_BYTES {
                continue;
            }
            self.open_bytes += self.line.len();
            self.open.insert(key, (record, self.line.len()));
            // A later host has the process id of one that died.
            if let Some((lost, _)) = earlier {
                return Ok(Some(lost));
            }
        }
        Ok(self.open.pop_first().map(|(_, (record, _))| record))
    }

    fn next_record(&mut self) -> Result<Option<Record>, Failure> {
        while !self.has_ended && self.read_line().map_err(|e| unreadable(&self.path, e))? {
            let line = self.line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.line);
            if line.trim_ascii().is_empty() {
                continue;
            }
            let problem = match serde_json::from_slice::<Record>(line) {
                Ok(record) if record.v == 1 => {
                    self.has_records = true;
                    return Ok(Some(record));
                }
                Ok(Record { v, .. }) => {
                    return Err(self.refuse(&format!("it has format {v}; use a newer tenure")));
                }
                Err(_) if line.starts_with(b"\xff\xfe") || line.starts_with(b"\xfe\xff") => {
                    return Err(self.refuse("it is UTF-16; save the log as UTF-8"));
                }
                // Our records start so, and a write that a crash cut short keeps its start.
                Err(_) if is_torn(line) => "it is torn".to_owned(),
                Err(_) if !self.has_records && self.line_number > 100 => {
                    return Err(self.not_a_log());
                }
                Err(error) => {
                    format!("it is no record: {}", error.to_string().replace("line 1 ", ""))
                }
            };
            self.skipped += 1;
            self.first_skipped.get_or_insert((self.line_number, problem));
        }
        self.has_ended = true;
        match &self.first_skipped {
            Some((_, problem)) if !self.has_records && problem != "it is torn" => {
                Err(self.not_a_log())
            }
            _ => Ok(None),
        }
    }

    /// Keeps only the start of a line that is too long.
    fn read_line(&mut self) -> io::Result<bool> {
        self.line.clear();
        self.line_number += 1;
        let length =
            (&mut self.input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut self.line)?;
        if length == MAX_LINE_BYTES && !self.line.ends_with(b"\n") {
            if !self.has_records {
                return Err(io::Error::other("a line is over 4 MiB, so this is no audit log"));
            }
            self.input.skip_until(b'\n')?;
        }
        Ok(length > 0)
    }

    fn refuse(&self, problem: &str) -> Failure {
        Failure::usage(format!("{}: line {}: {problem}", self.path.display(), self.line_number))
    }

    fn not_a_log(&self) -> Failure {
        let damage = self.damage().unwrap_or_default();
        Failure::usage(format!("{damage}; give a file that --audit wrote, with one record a line"))
    }

    pub(super) fn skipped_lines(&self) -> u64 {
        self.skipped
    }

    pub(super) fn damage(&self) -> Option<String> {
        let (line, problem) = self.first_skipped.as_ref()?;
        let more = if self.skipped > 1 {
            format!(" (and {} more)", self.skipped - 1)
        } else {
            String::new()
        };
        Some(format!("{}: skipped line {line}{more}: {problem}", self.path.display()))
    }
}

fn is_torn(line: &[u8]) -> bool {
    let (line, start) = (line.trim_ascii_end(), br#"{"v":1,"#);
    let is_ours = line.starts_with(start) || start.starts_with(line);
    is_ours && serde_json::from_slice::<de::IgnoredAny>(line).is_err_and(|error| error.is_eof())
}

fn unreadable(path: &Path, error: io::Error) -> Failure {
    Failure::usage(format!("cannot read {}: {error}", path.display()))
}
