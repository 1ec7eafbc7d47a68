//! The lasting state that a guest may give the terminal: only what we can undo, and do again.

/// Cursor keys, wrapping, the cursor's blink and visibility, the mouse, focus, bracketed paste,
/// synchronized updates, graphemes, and reports of the theme and the size.
const PRIVATE: [u16; 17] =
    [1, 7, 12, 25, 1000, 1002, 1003, 1004, 1006, 1007, 1015, 1016, 2004, 2026, 2027, 2031, 2048];
const ON_AT_FIRST: [u16; 2] = [7, 25];
const SYNCHRONIZED_UPDATE: u16 = 2026;
const ALTERNATE_SCREEN: [u16; 3] = [47, 1047, 1049];

/// The kitty protocol lets a terminal forget the oldest entries of a deeper stack.
const MAX_KEYBOARD_DEPTH: usize = 16;

/// A setting, as the sequence that made it and the one that takes it back.
type Change = (String, String);

#[derive(Default)]
pub(super) struct Modes {
    /// In the order in which they were made, which matters among the mouse's.
    changes: Vec<Change>,
    /// The kitty keyboard flags of the main and of the alternate screen. The terminal's own stack
    /// gets only the entry in force, so that a guest cannot pop what the shell pushed.
    keyboards: [Vec<u16>; 2],
    is_alternate: bool,
}

impl Modes {
    pub(super) fn knows(mode: u16) -> bool {
        PRIVATE.contains(&mode) || ALTERNATE_SCREEN.contains(&mode)
    }

    pub(super) fn is_alternate(&self) -> bool {
        self.is_alternate
    }

    /// Notes that `set` is in force, until the same is done with `reset` or nothing for it.
    pub(super) fn note(&mut self, set: &str, reset: &str) {
        self.changes.retain(|(_, undo)| undo != reset);
        if set != reset {
            self.changes.push((set.to_owned(), reset.to_owned()));
        }
    }

    /// As [`note`](Self::note), and writes `set`.
    pub(super) fn change(&mut self, set: &str, reset: &str, out: &mut String) {
        self.note(set, reset);
        *out += set;
    }

    pub(super) fn set_private(&mut self, mode: u16, is_on: bool, out: &mut String) {
        let sequence = |mode, is_on| format!("\x1b[?{mode}{}", if is_on { 'h' } else { 'l' });
        if PRIVATE.contains(&mode) {
            self.change(&sequence(mode, is_on), &sequence(mode, ON_AT_FIRST.contains(&mode)), out);
        } else if ALTERNATE_SCREEN.contains(&mode) && is_on != self.is_alternate {
            *out += self.pop_keyboard();
            *out += &sequence(1049, is_on);
            // Most terminals leave the cursor where it was, which our copy cannot know.
            *out += if is_on { "\x1b[H" } else { "" };
            self.is_alternate = is_on;
            *out += &self.push_keyboard();
        }
    }

    pub(super) fn change_keyboard(&mut self, change: impl FnOnce(&mut Vec<u16>), out: &mut String) {
        *out += self.pop_keyboard();
        let stack = &mut self.keyboards[usize::from(self.is_alternate)];
        change(stack);
        stack.drain(..stack.len().saturating_sub(MAX_KEYBOARD_DEPTH));
        *out += &self.push_keyboard();
    }

    /// What takes the terminal back to how the guest found it.
    pub(super) fn undo(&self) -> String {
        let changes = self.changes.iter().rev().map(|(_, reset)| reset.as_str());
        let screen = if self.is_alternate { "\x1b[?1049l" } else { "" };
        changes.chain([self.pop_keyboard(), screen]).collect()
    }

    /// What sets them again, on the right screen. An update that was cut short stays ended.
    pub(super) fn redo(&self) -> String {
        let update = format!("\x1b[?{SYNCHRONIZED_UPDATE}h");
        let changes = self.changes.iter().map(|(set, _)| set.as_str());
        self.push_keyboard() + &changes.filter(|set| *set != update).collect::<String>()
    }

    fn keyboard(&self) -> Option<u16> {
        self.keyboards[usize::from(self.is_alternate)].last().copied()
    }

    fn pop_keyboard(&self) -> &'static str {
        self.keyboard().map_or("", |_| "\x1b[<u")
    }

    fn push_keyboard(&self) -> String {
        self.keyboard().map(|flags| format!("\x1b[>{flags}u")).unwrap_or_default()
    }
}
