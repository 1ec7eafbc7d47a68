//! Cutting a value to a size, so that it keeps its form. Text loses its middle, since an error is
//! usually at the end, and a list loses its end.

use serde_json::Value;
use tenure_support::numbers::with_digits;
use tenure_support::text::{json_len, start_that_fits};

/// The part of a result's size that is kept for the notes that follow it.
pub(super) const NOTE_BYTES: usize = 1000;
pub(super) const MIN_RESULT_BYTES: usize = 2000;

/// A list loses items before any of them is cut to less than this.
const MIN_ITEM_BYTES: usize = 2000;

/// No text is cut to less than this, which leaves short ones whole, such as ids and enums.
const MIN_TEXT_BYTES: usize = 100;
const MARK_BYTES: usize = 50;

/// An object with more members is a table, and can lose some. Others may need them all.
const MAX_FIELDS: usize = 100;

/// How many cuts a note names.
const MAX_NAMED: usize = 3;

/// What was cut from one result.
#[derive(Clone, Default)]
pub(super) struct Cuts {
    named: Vec<String>,
    count: usize,
}

impl Cuts {
    /// Cuts `value`, whose place is `path`, to about `room` bytes of JSON.
    pub(super) fn fit(&mut self, value: &mut Value, room: usize, path: &str) {
        if fits(value, room) {
            return;
        }
        match value {
            Value::String(text) => self.fit_text(text, room, path),
            Value::Array(items) => {
                let parts = items.iter_mut().map(|item| (None, item));
                let kept = self.fit_parts(parts.collect(), room, path, true);
                self.note_end(kept, items.len(), "items", path);
                items.truncate(kept);
            }
            Value::Object(members) => {
                let all = members.len();
                let parts = members.iter_mut().map(|(name, it)| (Some(name.as_str()), it));
                let mut kept = self.fit_parts(parts.collect(), room, path, all > MAX_FIELDS);
                self.note_end(kept, all, "members", path);
                members.retain(|_, _| kept.checked_sub(1).map(|left| kept = left).is_some());
            }
            _ => {}
        }
    }

    pub(super) fn fit_text(&mut self, text: &mut String, room: usize, path: &str) {
        let room = room.max(MIN_TEXT_BYTES);
        if text.len() <= room && json_len(text) <= room {
            return;
        }
        let half = (room - MARK_BYTES) / 2;
        let (start, end) = (start_that_fits(text, half), end_that_fits(text, half));
        // Whole lines read better, unless they are very long.
        let start = start
            .rfind('\n')
            .filter(|at| *at > start.len() * 3 / 4)
            .map_or(start, |at| &start[..at]);
        let end = end.find('\n').filter(|at| *at < end.len() / 4).map_or(end, |at| &end[at + 1..]);
        let left_out = text.len() - start.len() - end.len();
        self.note(|| format!("the middle of {}", place(path)));
        *text = format!("{start}{}{end}", mark(left_out));
    }

    /// Shares `room` among `parts`, and says how many of them are kept.
    fn fit_parts(
        &mut self,
        parts: Vec<(Option<&str>, &mut Value)>,
        room: usize,
        path: &str,
        may_drop: bool,
    ) -> usize {
        let overhead = |name: Option<&str>| 1 + name.map_or(0, |name| json_len(name) + 1);
        let frame: usize = 1 + parts.iter().map(|(name, _)| overhead(*name)).sum::<usize>();
        let sizes = parts.iter().map(|(_, part)| size(part, room)).collect();
        let share = fair_share(sizes, room.saturating_sub(frame));
        let share = if may_drop { share.max(MIN_ITEM_BYTES.min(room / 2)) } else { share };
        let (all, mut used) = (parts.len(), 1);
        for (index, (name, part)) in parts.into_iter().enumerate() {
            let needed = overhead(name) + size(part, share).min(share);
            if may_drop && index > 0 && used + needed > room {
                return index;
            }
            if !fits(part, share) {
                let path = match name {
                    Some(name) if path.is_empty() => name.to_owned(),
                    Some(name) => format!("{path:.60}.{name}"),
                    None => format!("{path:.60}[{index}]"),
                };
                self.fit(part, share, &path);
            }
            used += overhead(name) + size(part, room);
        }
        all
    }

    fn note_end(&mut self, kept: usize, all: usize, what: &str, path: &str) {
        if kept < all {
            self.note(|| {
                format!("all but the first {kept} of the {all} {what} of {}", place(path))
            });
        }
    }

    fn note(&mut self, cut: impl FnOnce() -> String) {
        self.count += 1;
        self.named.extend((self.count <= MAX_NAMED).then(cut));
    }

    /// Such as "the middle of `stdout`"; `None` if nothing was cut.
    pub(super) fn summary(&self) -> Option<String> {
        let more = self.count.saturating_sub(MAX_NAMED);
        let more =
            if more > 0 { format!("; and parts of {more} more values") } else { String::new() };
        (self.count > 0).then(|| self.named.join("; ") + &more)
    }
}

/// What stands in the place of text that was left out. A handler may have left out more before.
fn mark(bytes: usize) -> String {
    format!("\n[… at least {bytes} bytes left out …]\n")
}

fn place(path: &str) -> String {
    if path.is_empty() { "the result".to_owned() } else { format!("`{path:.60}`") }
}

fn end_that_fits(text: &str, mut room: usize) -> &str {
    let mut overflows = |c: char| {
        let width = json_len(c.encode_utf8(&mut [0; 4])) - "\"\"".len();
        room.checked_sub(width).map(|left| room = left).is_none()
    };
    let last_left_out = text.char_indices().rev().find(|(_, c)| overflows(*c));
    &text[last_left_out.map_or(0, |(at, c)| at + c.len_utf8())..]
}

/// The most that each part may have, if the small ones stay whole.
fn fair_share(mut sizes: Vec<usize>, mut room: usize) -> usize {
    sizes.sort_unstable();
    for (index, size) in sizes.iter().enumerate() {
        let share = room / (sizes.len() - index);
        if *size > share {
            return share;
        }
        room -= size;
    }
    sizes.last().copied().unwrap_or(0)
}

/// The room to cut `value` to, so that it takes about `room` once its numbers have their `digits`.
pub(super) fn room_for(value: &Value, digits: &Value, room: usize) -> usize {
    if digits.is_null() {
        return room;
    }
    if fits_with(value, digits, room) {
        return usize::MAX;
    }
    let mut share = room;
    while share > MIN_TEXT_BYTES {
        let mut cut = value.clone();
        Cuts::default().fit(&mut cut, share, "");
        let (plain, spelled) = (size(&cut, usize::MAX), with_digits(&cut, digits).len());
        if spelled <= room.max(plain) {
            return share;
        }
        // At least a tenth less each time, so that few tries are needed.
        share = plain.min(share) * room / spelled * 9 / 10;
    }
    // A number is too long by itself, so nothing else need suffer for it.
    room
}

/// As [`fits`], once the numbers in `value` have their `digits`.
pub(super) fn fits_with(value: &Value, digits: &Value, room: usize) -> bool {
    if digits.is_null() { fits(value, room) } else { with_digits(value, digits).len() <= room }
}

fn fits(value: &Value, room: usize) -> bool {
    size(value, room) <= room
}

/// The length of `value` as JSON, or some number past `limit`, where it stops counting.
fn size(value: &Value, limit: usize) -> usize {
    let text_size = |text: &str| if text.len() > limit { text.len() } else { json_len(text) };
    let add = |total: usize, (name, part): (usize, &Value)| {
        let total = total + name + 1 + size(part, limit.saturating_sub(total));
        if total > limit { Err(total) } else { Ok(total) }
    };
    let total = match value {
        Value::String(text) => Ok(text_size(text)),
        Value::Array(items) if !items.is_empty() => items.iter().map(|it| (0, it)).try_fold(1, add),
        Value::Object(members) if !members.is_empty() => {
            members.iter().map(|(name, it)| (text_size(name) + 1, it)).try_fold(1, add)
        }
        small => Ok(small.to_string().len()),
    };
    total.unwrap_or_else(|past| past)
}
