//! All that Tenure itself prints. Text from elsewhere stays text: it cannot drive the terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use tracing::level_filters::LevelFilter;

use crate::Failure;

/// Writes one of Tenure's own messages to standard error.
pub(crate) fn say(message: impl Display) {
    // With standard error gone there is nobody left to tell.
    drop(writeln!(io::stderr(), "tenure: {}", visible(&message.to_string())));
}

/// Says why a command failed, and gives its exit status.
pub(crate) fn report(failure: Failure) -> u8 {
    say(failure.message);
    failure.status
}

/// Writes a command's answer to standard output. A reader that has left is no failure.
pub(crate) fn print(answer: impl Display) -> Result<(), Failure> {
    let written = writeln!(io::stdout(), "{}", visible(&answer.to_string()));
    written.or_else(|error| unless_reader_left(&error))
}

/// The failure for an `error` in writing to standard output.
pub(crate) fn unless_reader_left(error: &io::Error) -> Result<(), Failure> {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Ok(()),
        _ => Err(Failure::own(format!("cannot write the output: {error}"))),
    }
}

/// `text` with the characters that could hide or reorder it spelled out, all but the newline. They
/// are spelled as in JSON, so that JSON stays JSON.
pub(crate) fn visible(text: &str) -> Cow<'_, str> {
    visible_except(text, "\n")
}

/// The same, with the control characters in `kept` left as they are.
pub(crate) fn visible_except<'a>(text: &'a str, kept: &str) -> Cow<'a, str> {
    let is_hidden = |c: char| {
        c.is_control() && !kept.contains(c)
            || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_hidden) {
        return text.into();
    }
    let spell = |c: char| if is_hidden(c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.chars().map(spell).collect::<String>().into()
}

/// Shows the libraries' warnings, or as much as the level in `TENURE_LOG` asks for.
pub(crate) fn show_warnings() {
    let level = std::env::var("TENURE_LOG").ok().filter(|level| !level.is_empty());
    let level = level.and_then(|level| level.parse().ok()).unwrap_or(LevelFilter::WARN);
    let log = tracing_subscriber::fmt().with_writer(io::stderr).with_max_level(level);
    // It would report a failed write to standard error on standard error, and panic.
    log.log_internal_errors(false).with_ansi(false).without_time().init();
}
