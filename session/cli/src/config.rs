//! The config file. It is read only when `--config` names it.

use std::io::Read;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde::{Deserialize, Deserializer, de};
use tenure::{DoorLimits, Limits, Meter, Verdict};
use toml::Spanned;

use crate::Failure;

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    grant: GrantSection,
    exec: ExecSection,
    budget: BudgetSection,
    limits: LimitsSection,
    #[serde(skip)]
    path: PathBuf,
    #[serde(skip)]
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GrantSection {
    allow: Vec<Spanned<String>>,
    ask: Vec<Spanned<String>>,
    deny: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExecSection {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    env: Vec<VariableName>,
    max_running: Option<NonZeroUsize>,
    max_output_bytes: Option<NonZeroUsize>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BudgetSection {
    calls: Option<u64>,
    tokens: Option<u64>,
    concurrent: Option<u64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LimitsSection {
    frame_bytes: Option<Within<1024, { 1 << 30 }>>,
    nesting: Option<Within<2, 128>>,
    batch: Option<NonZeroUsize>,
    in_flight: Option<NonZeroUsize>,
    held_bytes: Option<NonZeroUsize>,
    connections: Option<NonZeroUsize>,
}

impl Config {
    pub(crate) fn read(path: &Path) -> Result<Self, Failure> {
        let wrong =
            |problem: &dyn fmt::Display| Failure::usage(format!("{}: {problem}", path.display()));
        let mut bytes = Vec::new();
        let file = fs::File::open(path)
            .map_err(|error| wrong(&format!("cannot read the config file: {error}")))?;
        file.take(MAX_BYTES + 1).read_to_end(&mut bytes).map_err(|error| wrong(&error))?;
        if bytes.len() as u64 > MAX_BYTES {
            return Err(wrong(&"a config file is at most 1 MiB"));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let line = line_at(error.as_bytes(), error.utf8_error().valid_up_to());
            wrong(&format!("line {line} is not UTF-8; save the file as UTF-8"))
        })?;
        // The parser's own report quotes the line, which a carriage return would garble.
        let text = text.replace("\r\n", "\n");
        let config = toml::from_str(&text).map_err(|error| wrong(&error.to_string().trim_end()))?;
        Ok(Self { path: path.to_owned(), text, ..config })
    }

    /// Each rule, and where it stands.
    pub(crate) fn rules(&self) -> impl Iterator<Item = (Verdict, &str, String)> {
        let GrantSection { allow, ask, deny } = &self.grant;
        let lists = [(Verdict::Allow, allow), (Verdict::Ask, ask), (Verdict::Deny, deny)];
        lists.into_iter().flat_map(move |(verdict, rules)| {
            rules.iter().map(move |rule| (verdict, rule.get_ref().as_str(), self.place_of(rule)))
        })
    }

    pub(crate) fn place_of<T>(&self, value: &Spanned<T>) -> String {
        format!(
            "{}: line {}",
            self.path.display(),
            line_at(self.text.as_bytes(), value.span().start)
        )
    }

    pub(crate) fn budgets(&self) -> impl Iterator<Item = (Meter, u64)> {
        let BudgetSection { calls, tokens, concurrent } = self.budget;
        let limits =
            [(Meter::CALLS, calls), (Meter::TOKENS, tokens), (Meter::CONCURRENT, concurrent)];
        limits.into_iter().filter_map(|(meter, limit)| Some((meter, limit?)))
    }

    pub(crate) fn exec_settings(&self) -> tenure_exec::Settings {
        let mut settings = tenure_exec::Settings::default();
        settings.read.clone_from(&self.exec.read);
        settings.write.clone_from(&self.exec.write);
        settings.env = self.exec.env.iter().map(|name| name.0.clone()).collect();
        set(&mut settings.max_running, self.exec.max_running);
        set(&mut settings.max_output_bytes, self.exec.max_output_bytes);
        settings
    }

    pub(crate) fn limits(&self) -> (Limits, DoorLimits) {
        let (mut kernel, mut door) = (Limits::default(), DoorLimits::default());
        set(&mut kernel.max_in_flight, self.limits.in_flight);
        set(&mut door.max_frame_bytes, self.limits.frame_bytes.map(|bytes| bytes.0));
        set(&mut door.max_nesting, self.limits.nesting.map(|depth| depth.0));
        set(&mut door.max_batch, self.limits.batch);
        set(&mut door.max_held_bytes, self.limits.held_bytes);
        set(&mut door.max_connections, self.limits.connections);
        (kernel, door)
    }
}

fn set(setting: &mut usize, value: Option<impl Into<usize>>) {
    *setting = value.map_or(*setting, Into::into);
}

fn line_at(text: &[u8], offset: usize) -> usize {
    text.iter().take(offset).filter(|byte| **byte == b'\n').count() + 1
}

/// A number from `MIN` to `MAX`.
#[derive(Clone, Copy)]
struct Within<const MIN: usize, const MAX: usize>(usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Within<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match usize::deserialize(value)? {
            number if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(de::Error::custom(format!("the value must be from {MIN} to {MAX}"))),
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct VariableName(String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        crate::flags::variable_name(&name).map(|_| Self(name))
    }
}
