//! What a search has found. Threads add to it in any order, and it keeps what sorts first, so the
//! outcome is that of one thread going through the paths in order.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;
use tenure_support::text::json_len;

const MAX_SKIPPED: usize = 20;

/// The most that a hit or a skip takes as JSON, besides its strings.
const ITEM_BYTES: usize = 48;

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[schemars(rename = "Match")]
pub(crate) struct Hit {
    /// The file, relative to the root.
    pub(crate) path: String,
    /// The line's number, from 1.
    line: u64,
    /// The line, without its end. One over 500 bytes is cut around the match, marked by `…`.
    text: String,
}

impl Hit {
    fn bytes(&self) -> usize {
        json_len(&self.path) + json_len(&self.text) + ITEM_BYTES
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
pub(crate) struct Skipped {
    /// The file or folder, relative to the root.
    pub(super) path: String,
    /// Why it was not searched, or not to its end.
    pub(super) reason: String,
}

#[derive(Clone, Copy)]
pub(super) struct Capacity {
    pub(super) hits: usize,
    pub(super) bytes: usize,
}

/// The hits in one file.
pub(crate) struct Hits<'a> {
    path: &'a str,
    found: Vec<Hit>,
    bytes: usize,
    capacity: Capacity,
}

impl<'a> Hits<'a> {
    pub(super) fn new(path: &'a str, capacity: Capacity) -> Self {
        Self { path, found: Vec::new(), bytes: 0, capacity }
    }

    /// Adds the next hit, and says whether any later one could matter.
    pub(crate) fn add(&mut self, line: u64, text: String) -> bool {
        let hit = Hit { path: self.path.to_owned(), line, text };
        self.bytes += hit.bytes();
        self.found.push(hit);
        self.found.len() <= self.capacity.hits && self.bytes <= self.capacity.bytes
    }

    pub(super) fn is_empty(&self) -> bool {
        self.found.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Results {
    hits: BTreeSet<Hit>,
    bytes: usize,
    /// The first hit known not to fit.
    cutoff: Option<Hit>,
    skipped: BTreeSet<Skipped>,
}

#[derive(Default)]
pub(crate) struct Found {
    pub(crate) hits: BTreeSet<Hit>,
    pub(crate) truncated: bool,
    pub(crate) skipped: Vec<Skipped>,
}

impl Results {
    /// Whether nothing at or after `path` can be part of the outcome.
    pub(super) fn is_past(&self, path: &str) -> bool {
        self.cutoff.as_ref().is_some_and(|cutoff| *path >= *cutoff.path)
    }

    pub(super) fn add(&mut self, hits: Hits<'_>) {
        for hit in hits.found {
            if self.cutoff.as_ref().is_some_and(|cutoff| hit >= *cutoff) {
                return;
            }
            self.bytes += hit.bytes();
            self.hits.insert(hit);
            while self.hits.len() > hits.capacity.hits || self.bytes > hits.capacity.bytes {
                self.cutoff = self.hits.pop_last();
                self.bytes -= self.cutoff.as_ref().map_or(self.bytes, Hit::bytes);
            }
        }
    }

    pub(super) fn skip(&mut self, skipped: Skipped) {
        self.skipped.insert(skipped);
        if self.skipped.len() > MAX_SKIPPED {
            self.skipped.pop_last();
        }
    }

    /// `spare_bytes` is the room for saying what was skipped.
    pub(super) fn finish(mut self, spare_bytes: usize) -> Found {
        let mut bytes = 0;
        let skipped = std::mem::take(&mut self.skipped).into_iter().take_while(|skipped| {
            bytes += json_len(&skipped.path) + json_len(&skipped.reason) + ITEM_BYTES;
            bytes <= spare_bytes && !self.is_past(&skipped.path)
        });
        Found { skipped: skipped.collect(), truncated: self.cutoff.is_some(), hits: self.hits }
    }
}
