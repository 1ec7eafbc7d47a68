//! What a word comes to, as far as that can be known without running anything.

use std::ops::Range;

/// Why a line cannot be judged, as the end of a sentence that starts with "it".
pub(super) type Doubt = &'static str;

pub(super) const UNCLEAR: Doubt = "has syntax that shells may read in different ways";
const EXPANSION: Doubt = "has an expansion other than `$NAME`, `${NAME}` and `$(COMMAND)`";

pub(super) enum Token<'a> {
    Word(Word<'a>),
    /// A newline is one too.
    Operator {
        text: &'a str,
        touches_previous: bool,
    },
}

#[derive(Debug, Default)]
pub(super) struct Word<'a> {
    /// As it was written.
    pub(super) source: &'a str,
    /// Where it starts in the line.
    pub(super) start: usize,
    /// Without its quotes and its expansions.
    text: String,
    has_expansion: bool,
    has_wildcard: bool,
    has_brace: bool,
}

impl<'a> Word<'a> {
    pub(super) fn starting_at(start: usize) -> Self {
        Self { start, ..Self::default() }
    }

    /// Its value, unless that is decided as the line runs.
    pub(super) fn literal(&self) -> Option<&str> {
        (!self.has_expansion && !self.is_pattern()).then_some(&self.text)
    }

    /// Whether it is a glob, or what bash would take for a list in braces.
    pub(super) fn is_pattern(&self) -> bool {
        self.has_wildcard && self.source != "["
            || self.has_brace && (self.text.contains(',') || self.text.contains(".."))
    }

    /// The variable that it sets, if it stands before a command.
    pub(super) fn assigned_name(&self) -> Option<&'a str> {
        let (name, _) = self.source.split_once('=')?;
        (is_name(name) && !name.starts_with(|c: char| c.is_ascii_digit())).then_some(name)
    }

    pub(super) fn add_unknown(&mut self) {
        self.has_expansion = true;
    }

    pub(super) fn add_unquoted(&mut self, piece: &str) -> Result<(), Doubt> {
        let mut characters = piece.chars();
        while let Some(character) = characters.next() {
            match character {
                '\\' => {
                    match characters.next().ok_or(UNCLEAR)? {
                        '\n' => return Err(UNCLEAR),
                        escaped => self.text.push(escaped),
                    }
                    continue;
                }
                '$' | '`' => return Err(EXPANSION),
                ' ' | '\t' | '\n' | ';' | '&' | '|' | '<' | '>' | '(' | ')' | '\'' | '"' => {
                    return Err(UNCLEAR);
                }
                '#' if self.source.is_empty() && self.text.is_empty() => return Err(UNCLEAR),
                '~' if self.text.is_empty() || self.text.ends_with(['=', ':']) => {
                    self.has_expansion = true;
                }
                '*' | '?' | '[' => self.has_wildcard = true,
                '{' => self.has_brace = true,
                _ => {}
            }
            self.text.push(character);
        }
        Ok(())
    }

    pub(super) fn add_single_quoted(&mut self, piece: &str) -> Result<(), Doubt> {
        let inside = between('\'', piece).filter(|inside| !inside.contains('\''));
        self.text.push_str(inside.ok_or(UNCLEAR)?);
        Ok(())
    }

    /// `substitutions` are the places in `piece` of each `$(COMMAND)` that has been read.
    pub(super) fn add_double_quoted(
        &mut self,
        piece: &str,
        substitutions: &[Range<usize>],
    ) -> Result<(), Doubt> {
        let mut rest = between('"', piece).ok_or(UNCLEAR)?;
        while let Some(offset) = rest.find(['\\', '$', '`', '"']) {
            self.text.push_str(&rest[..offset]);
            rest = &rest[offset..];
            let length = match rest.as_bytes() {
                [b'\\', b'\n', ..] => 2,
                [b'\\', escaped @ (b'\\' | b'$' | b'`' | b'"'), ..] => {
                    self.text.push(char::from(*escaped));
                    2
                }
                [b'\\'] | [b'"', ..] => return Err(UNCLEAR),
                [b'\\', ..] | [b'$'] | [b'$', b' ', ..] => {
                    self.text.push_str(&rest[..1]);
                    1
                }
                _ => {
                    self.has_expansion = true;
                    let here = piece.len() - 1 - rest.len();
                    let substitution =
                        substitutions.binary_search_by_key(&here, |place| place.start);
                    let substitution = substitution.ok().map(|index| substitutions[index].len());
                    variable_length(rest).or(substitution).ok_or(EXPANSION)?
                }
            };
            rest = rest.get(length..).ok_or(UNCLEAR)?;
        }
        self.text.push_str(rest);
        Ok(())
    }

    pub(super) fn add_variable(&mut self, piece: &str) -> Result<(), Doubt> {
        self.has_expansion = true;
        if variable_length(piece) == Some(piece.len()) { Ok(()) } else { Err(EXPANSION) }
    }
}

fn between(quote: char, piece: &str) -> Option<&str> {
    piece.strip_prefix(quote)?.strip_suffix(quote)
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(is_name_character)
}

/// The length of the `$NAME`, `${NAME}` or special parameter that `text` starts with.
fn variable_length(text: &str) -> Option<usize> {
    let after = text.strip_prefix('$')?;
    if let Some(braced) = after.strip_prefix('{') {
        let (name, _) = braced.split_once('}')?;
        return is_name(name).then_some(name.len() + 3);
    }
    let name = after.len() - after.trim_start_matches(is_name_character).len();
    let special = usize::from(after.starts_with(['?', '$', '!', '#', '@', '*', '-']));
    Some(name.max(special)).filter(|length| *length > 0).map(|length| length + 1)
}
