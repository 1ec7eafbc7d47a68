//! A table of the file, which several settings structs can share.
//!
//! Serde's `flatten` would do that too, but it loses the position of an error, and lets unknown keys
//! through. Here keys are taken out of the table, and what is left must fit one struct exactly.

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Error, ValueDeserializer};

/// What is wrong, and at which byte of the file.
pub(crate) struct Mistake {
    pub(crate) offset: usize,
    pub(crate) problem: String,
}

pub(crate) type Result<T> = std::result::Result<T, Mistake>;

pub(crate) struct Section<'a> {
    table: DeTable<'a>,
    offset: usize,
    /// The keys that have been asked for, to name beside an unknown one.
    known: Vec<&'static str>,
}

impl<'a> Section<'a> {
    pub(crate) fn parse(text: &'a str) -> Result<Self> {
        let table = DeTable::parse(text).map_err(|error| Mistake::new(&error, 0))?;
        Ok(Self::new(table.into_inner(), 0))
    }

    fn new(table: DeTable<'a>, offset: usize) -> Self {
        Self { table, offset, known: Vec::new() }
    }

    fn of(value: Spanned<DeValue<'a>>) -> Result<Self> {
        let offset = value.span().start;
        match value.into_inner() {
            DeValue::Table(table) => Ok(Self::new(table, offset)),
            other => Err(Mistake {
                offset,
                problem: format!("expected a table, not {}", other.type_str()),
            }),
        }
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Takes the table under `key`. A missing one is empty.
    pub(crate) fn section(&mut self, key: &'static str) -> Result<Self> {
        self.remove(key).map_or_else(|| Ok(Self::new(DeTable::new(), self.offset)), Self::of)
    }

    /// Each table in this one, with its key.
    #[cfg(feature = "mcp")]
    pub(crate) fn sections(self) -> impl Iterator<Item = Result<(String, Self)>> {
        self.table.into_iter().map(|(key, value)| Ok((key.into_inner().into(), Self::of(value)?)))
    }

    pub(crate) fn take<T: Deserialize<'a>>(&mut self, key: &'static str) -> Result<Option<T>> {
        self.take_with(key, T::deserialize)
    }

    pub(crate) fn take_with<T>(
        &mut self,
        key: &'static str,
        read: impl Reader<'a, T>,
    ) -> Result<Option<T>> {
        let Some(value) = self.remove(key) else { return Ok(None) };
        let offset = value.span().start;
        read(value.into()).map(Some).map_err(|error| Mistake::new(&error, offset))
    }

    /// Replaces `setting` if the table has `key`.
    pub(crate) fn set<T>(
        &mut self,
        key: &'static str,
        setting: &mut T,
        read: impl Reader<'a, T>,
    ) -> Result<()> {
        if let Some(value) = self.take_with(key, read)? {
            *setting = value;
        }
        Ok(())
    }

    /// Reads all the keys that have not been taken.
    pub(crate) fn rest<T: Deserialize<'a>>(self) -> Result<T> {
        let starts: Vec<_> = self.table.keys().map(|key| key.span().start).collect();
        let table = Spanned::new(self.offset..self.offset, DeValue::Table(self.table));
        T::deserialize(ValueDeserializer::from(table)).map_err(|error| {
            let mut mistake = Mistake::new(&error, self.offset);
            if mistake.problem.starts_with("unknown field") && starts.contains(&mistake.offset) {
                mistake.problem.extend(self.known.iter().map(|key| format!(", `{key}`")));
            }
            mistake
        })
    }

    /// Fails if a key has not been taken.
    pub(crate) fn finish(&self) -> Result<()> {
        let Some(key) = self.table.keys().min_by_key(|key| key.span().start) else { return Ok(()) };
        let problem =
            format!("unknown field `{key}`, expected one of `{}`", self.known.join("`, `"));
        Err(Mistake { offset: key.span().start, problem })
    }

    /// A mistake in the table as a whole.
    pub(crate) fn mistake(&self, problem: impl ToString) -> Mistake {
        Mistake { offset: self.offset, problem: problem.to_string() }
    }

    fn remove(&mut self, key: &'static str) -> Option<Spanned<DeValue<'a>>> {
        self.known.push(key);
        self.table.remove(key)
    }
}

/// Reads one value, as the functions of [`tenure_support::setting`] do.
pub(crate) trait Reader<'a, T>:
    FnOnce(ValueDeserializer<'a>) -> std::result::Result<T, Error>
{
}

impl<'a, T, F: FnOnce(ValueDeserializer<'a>) -> std::result::Result<T, Error>> Reader<'a, T> for F {}

impl Mistake {
    fn new(error: &Error, offset: usize) -> Self {
        let offset = error.span().map_or(offset, |span| span.start);
        Self { offset, problem: error.message().to_owned() }
    }
}
