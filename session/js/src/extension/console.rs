//! An extension's share of the host's log.

use std::time::{Duration, Instant};

use super::Settings;
use crate::job::cut;

const PERIOD: Duration = Duration::from_secs(60);
const BYTES_PER_PERIOD: usize = 64 << 10;

/// What a line counts for beside its text, so that empty ones are bounded too.
const LINE_BYTES: usize = 64;

pub(super) struct Console {
    since: Instant,
    spent: usize,
}

impl Console {
    pub(super) fn new() -> Self {
        Self { since: Instant::now(), spent: 0 }
    }

    pub(super) fn print(&mut self, settings: &Settings, id: &str, text: &str) {
        if self.since.elapsed() >= PERIOD {
            *self = Self::new();
        }
        for line in cut(text).lines() {
            if self.spent > BYTES_PER_PERIOD {
                return;
            }
            self.spent += line.len() + LINE_BYTES;
            if self.spent > BYTES_PER_PERIOD {
                settings.log_lines(id, "is muted", "it may print 64 KiB a minute");
            } else {
                settings.log_lines(id, "prints", line);
            }
        }
    }
}
