//! Drawing the copy of a screen. vt100's own way goes from dim to bold without ending the dim,
//! which real terminals then show as both.

use std::fmt::Write;

use vt100::{Cell, Color, Screen};

/// What draws `screen` on an empty one, with its cursor and its pen.
pub(super) fn paint(screen: &Screen) -> String {
    let (rows, columns) = screen.size();
    let (mut out, mut pen) = (String::new(), String::new());
    for row in 0..rows.get() {
        let mut cursor = None;
        for column in 0..columns.get() {
            let Some(cell) = screen.cell(row, column).filter(|cell| is_visible(cell)) else {
                continue;
            };
            if cursor != Some(column) {
                _ = write!(out, "\x1b[{};{}H", row + 1, column + 1);
            }
            let style = style_of(cell);
            if style != pen {
                _ = write!(out, "\x1b[{style}m");
                pen = style;
            }
            out += if cell.has_contents() { cell.contents() } else { " " };
            // Terminals disagree about the width of all else.
            cursor = cell.contents().is_ascii().then_some(column + 1);
        }
    }
    out + "\x1b[m" + &screen.cursor_state_formatted() + &screen.attributes_formatted()
}

fn is_visible(cell: &Cell) -> bool {
    !cell.is_wide_continuation() && (cell.has_contents() || cell.bgcolor() != Color::Default)
}

/// The parameters that set all of it.
fn style_of(cell: &Cell) -> String {
    let flags = [cell.bold(), cell.dim(), cell.italic(), cell.underline(), cell.inverse()];
    let codes = flags.into_iter().zip([";1", ";2", ";3", ";4", ";7"]);
    let mut style = String::from("0");
    style
        .extend(codes.filter_map(|(is_set, code)| (is_set && cell.has_contents()).then_some(code)));
    for (color, base) in [(cell.fgcolor(), 30), (cell.bgcolor(), 40)] {
        _ = match color {
            Color::Default => Ok(()),
            Color::Idx(index @ 0..8) => write!(style, ";{}", base + index),
            Color::Idx(index @ 8..16) => write!(style, ";{}", base + 52 + index),
            Color::Idx(index) => write!(style, ";{};5;{index}", base + 8),
            Color::Rgb(red, green, blue) => write!(style, ";{};2;{red};{green};{blue}", base + 8),
        };
    }
    style
}
