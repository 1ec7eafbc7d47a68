//! What a guest has done to the terminal, so that we can take it away and give it back.

mod modes;
mod paint;
mod sequences;

use std::num::NonZeroU16;

use sequences::Sequences;

/// Rows and columns.
pub(super) type Size = (NonZeroU16, NonZeroU16);

pub(super) struct Screen {
    parser: vte::Parser,
    sequences: Sequences,
    /// A terminal keeps its main screen for us, but not its alternate one.
    copy: vt100::Parser,
}

impl Screen {
    pub(super) fn new((rows, columns): Size) -> Self {
        let copy = vt100::Parser::new(rows, columns, 0);
        Self { parser: vte::Parser::new(), sequences: Sequences::default(), copy }
    }

    /// The part of a guest's output that may be shown now. It may end anywhere.
    pub(super) fn pass(&mut self, bytes: &[u8]) -> String {
        // Given the end of a split character together with what follows, vte can skip a byte.
        let (end, rest) = bytes.split_at(bytes.iter().take_while(|it| *it & 0xc0 == 0x80).count());
        for part in end.chunks(1).chain([rest]) {
            self.parser.advance(&mut self.sequences, part);
        }
        let shown = std::mem::take(&mut self.sequences.out);
        self.copy.process(shown.as_bytes());
        shown
    }

    pub(super) fn resize(&mut self, (rows, columns): Size) {
        if self.copy.screen().size() != (rows, columns) {
            self.copy.set_size(rows, columns);
            self.sequences.forget_region();
        }
    }

    pub(super) fn is_alternate(&self) -> bool {
        self.sequences.modes.is_alternate()
    }

    /// What takes the terminal to its main screen and its usual modes. For plain text, nothing.
    pub(super) fn leave(&self) -> String {
        self.sequences.modes.undo() + if self.sequences.has_styled { "\x1b[0m" } else { "" }
    }

    /// What brings it back from there.
    pub(super) fn enter(&self) -> String {
        let copy = self.copy.screen();
        let look = match (self.is_alternate(), self.sequences.has_styled) {
            (true, _) => format!("\x1b[?1049h\x1b[2J{}", paint::paint(copy)),
            (false, true) => copy.attributes_formatted(),
            (false, false) => String::new(),
        };
        look + &self.sequences.modes.redo()
    }
}

#[cfg(test)]
mod tests;
