//! Long output within a bound.

use std::mem::{replace, take};

use crate::text::start_that_fits;

/// The start and the end of a stream. A command names its task first, and its error last.
#[derive(Clone, Debug, Default)]
pub struct Excerpt {
    text: String,
    /// Where in `text` something is left out, and how many bytes.
    gap: Option<(usize, usize)>,
}

impl Excerpt {
    /// How many bytes it holds.
    pub fn size(&self) -> usize {
        self.text.len()
    }

    /// Appends `text`. It holds up to twice the `limit`, so that the end is seldom moved.
    pub fn push(&mut self, text: &str, limit: usize) {
        self.text.push_str(text);
        if self.text.len() / 2 > limit {
            self.cut_to(limit);
        }
    }

    /// Takes all of it: at most `limit` bytes, and `room` bytes as JSON, with a line in place of the
    /// rest. Says whether there is such a line.
    pub fn take(&mut self, limit: usize, room: usize) -> (String, bool) {
        self.cut_to(limit);
        if start_that_fits(&self.text, room).len() < self.text.len() {
            let (before, after) = self.gap.map_or((self.text.len(), 0), |(at, _)| (at, at));
            let start = start_that_fits(&self.text[..before], room / 2).len();
            let reversed = String::from_iter(self.text[after.max(start)..].chars().rev());
            self.leave_out(start, self.text.len() - start_that_fits(&reversed, room / 2).len());
        }
        let Self { mut text, gap } = take(self);
        if let Some((at, bytes)) = gap {
            text.insert_str(at, &format!("\n[… {bytes} bytes left out …]\n"));
        }
        (text, gap.is_some())
    }

    /// As [`take`](Self::take), but what only lacks `room` is kept for the next time.
    pub fn take_start(&mut self, limit: usize, room: usize) -> (String, bool) {
        if self.gap.is_some() || self.text.len() > limit {
            return self.take(limit, room);
        }
        let rest = self.text.split_off(start_that_fits(&self.text, room).len());
        (replace(&mut self.text, rest), false)
    }

    fn cut_to(&mut self, limit: usize) {
        if self.text.len() > limit {
            let start = self.gap.map_or(self.text.floor_char_boundary(limit / 2), |(at, _)| at);
            self.leave_out(start, self.text.ceil_char_boundary(self.text.len() - (limit - start)));
        }
    }

    /// The range must take in the gap, if there is one.
    fn leave_out(&mut self, start: usize, end: usize) {
        self.text.drain(start..end);
        self.gap = Some((start, self.gap.map_or(0, |(_, bytes)| bytes) + end - start));
    }
}
