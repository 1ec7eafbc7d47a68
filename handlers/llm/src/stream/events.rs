//! Server-sent events, from chunks that may end anywhere.

use std::mem;

use tenure_kernel::Error;

use crate::fault;

const MAX_EVENT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct Event {
    pub(crate) name: Option<String>,
    pub(crate) data: String,
}

#[derive(Default)]
pub(crate) struct Events {
    line: Vec<u8>,
    event: Event,
    after_return: bool,
    has_comment: bool,
}

impl Events {
    /// The events that `chunk` completes.
    pub(crate) fn push(&mut self, chunk: &[u8]) -> Result<Vec<Event>, Error> {
        let mut complete = Vec::new();
        for piece in chunk.split_inclusive(|byte| matches!(byte, b'\r' | b'\n')) {
            if mem::replace(&mut self.after_return, piece.ends_with(b"\r")) && piece == b"\n" {
                continue;
            }
            if self.event.data.len() + self.line.len() + piece.len() > MAX_EVENT_BYTES {
                return Err(fault::broken("an event is over 4 MiB"));
            }
            self.line.extend_from_slice(piece);
            if self.line.pop_if(|byte| matches!(byte, b'\r' | b'\n')).is_some() {
                complete.extend(self.end_line()?);
                self.line.clear();
            }
        }
        Ok(complete)
    }

    /// Whether a comment has come since the last call. Servers send them to show that they live.
    pub(crate) fn take_comment(&mut self) -> bool {
        mem::take(&mut self.has_comment)
    }

    fn end_line(&mut self) -> Result<Option<Event>, Error> {
        let line = str::from_utf8(&self.line).map_err(|_| fault::broken("it is not UTF-8"))?;
        if line.is_empty() {
            let mut event = mem::take(&mut self.event);
            event.data.truncate(event.data.trim_end().len());
            return Ok(Some(event).filter(|event| !event.data.is_empty()));
        }
        match line.trim_start_matches('\u{feff}').split_once(':') {
            Some(("event", name)) => self.event.name = Some(name.trim().to_owned()),
            Some(("data", data)) => self.event.data.extend([data.trim_start(), "\n"]),
            Some(("", _)) => self.has_comment = true,
            _ => {}
        }
        Ok(None)
    }
}
