//! How a question is put on the terminal, and which keys count as its answer.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use tenure::approval::Answer;
use tokio::time::timeout;

use super::keys::{CTRL_C, CTRL_D, CTRL_Z, Key, Keys};
use super::tty::{Raw, Tty};

/// The pause between a prompt that went away unanswered and the next. A guest can withdraw its own
/// prompt, and must not catch a yes that was meant for it with another.
pub(crate) const AFTER_WITHDRAWAL: Duration = Duration::from_millis(1500);

/// How long the keyboard must rest, with the question in sight, before an answer is taken. Keys
/// until then were meant for something else.
const REST: Duration = Duration::from_secs(1);

/// Ends any unfinished sequence, and restores the character set, colours, cursor and wrapping.
const RESET: &str = "\x18\x0f\x1b(B\x1b[0m\x1b[?25h\x1b[?7h";

pub(super) const GIVE_SCREEN_BACK: &str = "\x1b[H\x1b[J\x1b[?1049l";

/// Starts each line of a prompt. Only a guest with a terminal of its own can use reverse video.
const MARK: &str = "\x1b[7m tenure \x1b[0m ";
const MARK_WIDTH: usize = 9;

/// Past this many characters, the start of a prompt may have scrolled away.
const SCREENFUL: usize = 1200;

/// A longer line is no answer, and its rest is not shown.
const MAX_ANSWER_CHARS: usize = 12;

/// A prompt as it is shown.
pub(crate) struct Question<'a> {
    /// Its lines, with a guest's text already made visible.
    pub(crate) text: &'a str,
    pub(crate) offers_always: bool,
}

impl Question<'_> {
    pub(crate) fn choices(&self) -> &'static str {
        if self.offers_always {
            "Allow? [y] once, [a] always this session, [n] no: "
        } else {
            "Allow? [y] once, [n] no: "
        }
    }

    /// Its text in parts that fit a screen which cannot scroll back, with room for the choices.
    fn pages(&self, rows: usize, columns: usize) -> Vec<String> {
        let mut lines = Vec::new();
        for line in self.text.lines() {
            let (mut row, mut width) = (MARK.to_owned(), MARK_WIDTH);
            for character in line.chars() {
                // Terminals disagree about widths, but none takes more than this.
                let most = if character.is_ascii() { 1 } else { 2 };
                if width + most > columns {
                    lines.push(std::mem::take(&mut row) + "\n");
                    width = 0;
                }
                row.push(character);
                width += most;
            }
            lines.push(row + "\n");
        }
        let choices = (MARK_WIDTH + self.choices().len() + MAX_ANSWER_CHARS).div_ceil(columns);
        lines.chunks(rows.saturating_sub(choices).max(1)).map(<[_]>::concat).collect()
    }
}

/// Only a whole line counts, so that no stray key is a yes.
pub(crate) fn parse_answer(line: &str) -> Option<Answer> {
    match line.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" | "o" | "once" => Some(Answer::Once),
        "a" | "always" => Some(Answer::Always),
        "" | "n" | "no" => Some(Answer::No),
        _ => None,
    }
}

/// Why there is no answer.
pub(crate) enum Unanswered {
    /// The key for this signal was pressed.
    Key(Signal),
    Lost(io::Error),
}

impl From<io::Error> for Unanswered {
    fn from(error: io::Error) -> Self {
        Self::Lost(error)
    }
}

/// The terminal while it shows one question. It must be [closed](Self::close).
pub(crate) struct Dialog<'a> {
    terminal: &'a Tty,
    /// Whether it is on the alternate screen, which leaves the main one as it is.
    takes_screen: bool,
    keys: Keys,
    _raw: Raw,
}

impl<'a> Dialog<'a> {
    pub(crate) async fn open(terminal: &'a Tty, takes_screen: bool) -> io::Result<Self> {
        let _raw = Raw::set(terminal.file(), true)?;
        let screen = if takes_screen { "\x1b[?1049h" } else { "" };
        terminal.write_text(&format!("{screen}{RESET}")).await?;
        Ok(Self { terminal, takes_screen, keys: Keys::default(), _raw })
    }

    /// Shows `question`, and waits for an answer that was typed after that.
    pub(crate) async fn ask(&mut self, question: &Question<'_>) -> Result<Answer, Unanswered> {
        if !self.takes_screen {
            let mut text = String::from("\n\x1b[J");
            text.extend(question.text.lines().flat_map(|line| [MARK, line, "\n"]));
            let length = question.text.chars().count();
            if length > SCREENFUL {
                text +=
                    &format!("{MARK}That is {length} characters: read them all from the top.\n");
            }
            self.terminal.write_text(&text).await?;
        } else if !self.show_pages(question).await? {
            return Ok(Answer::No);
        }
        loop {
            let line = self.read_line(question.choices()).await?;
            // Enter sends an agent its message, and turns pages, so there it is too easily pressed.
            let answer = parse_answer(&line).filter(|_| !self.takes_screen || !line.is_empty());
            if let Some(answer) =
                answer.filter(|it| question.offers_always || *it != Answer::Always)
            {
                return Ok(answer);
            }
            self.terminal.write_text("\r\x1b[J").await?;
        }
    }

    /// Says what came of the question, if it stays in sight. Returns what the terminal has replied
    /// meanwhile to someone else's queries.
    pub(crate) async fn close(mut self, outcome: &str) -> io::Result<Vec<u8>> {
        let mut rest = Vec::new();
        self.terminal.read_ready(&mut rest);
        rest.into_iter().for_each(|byte| _ = self.keys.take(byte));
        let text = match self.takes_screen {
            true => GIVE_SCREEN_BACK.to_owned(),
            false => format!("\n{MARK}{outcome}\n"),
        };
        self.terminal.write_text(&text).await?;
        Ok(self.keys.take_replies())
    }

    /// Ends on the last page, unless the person says no before that.
    async fn show_pages(&mut self, question: &Question<'_>) -> Result<bool, Unanswered> {
        let (rows, columns) = self.terminal.size();
        let pages = question.pages(rows.get().into(), columns.get().into());
        for (page, number) in pages.iter().zip(1..) {
            self.terminal.write_text(&format!("\x1b[H\x1b[J{page}")).await?;
            if number < pages.len() {
                let more = format!("{number}/{}; Enter reads on: ", pages.len());
                let line = self.read_line(&more).await?;
                if !line.is_empty() && parse_answer(&line) == Some(Answer::No) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Shows `label` once the keyboard rests, and reads what is typed after that. Ctrl-D is "n".
    async fn read_line(&mut self, label: &str) -> Result<String, Unanswered> {
        while let Ok(key) = timeout(REST, self.next_key()).await {
            key?;
        }
        self.terminal.write_text(&format!("{MARK}{label}")).await?;
        let mut line = String::new();
        loop {
            let shown = match self.next_key().await? {
                Key::Control(b'\r' | b'\n') => return Ok(line),
                Key::Control(CTRL_D) => return Ok("n".to_owned()),
                Key::Control(8) => line.pop().map(|_| "\x08 \x08".to_owned()),
                Key::Text(character) if line.len() < MAX_ANSWER_CHARS => {
                    // A space must not let the line pass for its first word once it is full.
                    let is_last = line.len() + 1 == MAX_ANSWER_CHARS;
                    let character = if character.is_ascii() && !is_last { character } else { '?' };
                    line.push(character);
                    Some(character.to_string())
                }
                _ => None,
            };
            self.terminal.write_text(&shown.unwrap_or_default()).await?;
        }
    }

    async fn next_key(&mut self) -> Result<Key, Unanswered> {
        let mut byte = [0];
        loop {
            if self.terminal.read(&mut byte).await? == 0 {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            match self.keys.take(byte[0]) {
                Some(Key::Control(CTRL_C)) => return Err(Unanswered::Key(Signal::INT)),
                Some(Key::Control(CTRL_Z)) => return Err(Unanswered::Key(Signal::TSTP)),
                Some(key) => return Ok(key),
                None => {}
            }
        }
    }
}
