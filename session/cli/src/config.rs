//! The config file. It is read only when `--config` names it.

use std::io::Read;
use std::num::{NonZeroU32, NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs};

use serde::{Deserialize, Deserializer, de};
use tenure::{DenialLimit, DoorLimits, Limits, Meter, Rule, SandboxSettings, Verdict, approval};
use toml::Spanned;

use crate::policy::PolicySection;
use crate::{Failure, families};

const MAX_BYTES: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    grant: GrantSection,
    exec: ExecSection,
    budget: BudgetSection,
    approvals: ApprovalsSection,
    denials: Option<DenialsSection>,
    limits: LimitsSection,
    pub(crate) policy: Option<PolicySection>,
    pub(crate) agents: families::agents::Section,
    pub(crate) bridge: crate::bridge::Section,
    pub(crate) extensions: families::extensions::Section,
    pub(crate) llm: families::llm::Section,
    pub(crate) mcp: families::mcp::Section,
    pub(crate) tasks: families::tasks::Section,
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
    own: OwnSection,
}

/// Rules that bind the guest itself, but not the agents that it starts.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OwnSection {
    allow: Vec<Spanned<String>>,
    ask: Vec<Spanned<String>>,
    deny: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ApprovalsSection {
    expiry: Option<PositiveDuration>,
    max_waiting: Option<NonZeroUsize>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct DenialsSection {
    repeated: Option<NonZeroU32>,
    total: Option<NonZeroU32>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ExecSection {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    env: Vec<VariableName>,
    max_running: Option<NonZeroUsize>,
    max_output_bytes: Option<NonZeroUsize>,
    max_processes: Option<NonZeroU64>,
    max_memory_bytes: Option<NonZeroU64>,
    max_temp_bytes: Option<NonZeroU64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct BudgetSection {
    calls: Option<u64>,
    tokens: Option<u64>,
    concurrent: Option<u64>,
    cost: Option<families::llm::Money>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LimitsSection {
    max_frame_bytes: Option<Within<1024, { 1 << 30 }>>,
    max_nesting: Option<Within<2, 128>>,
    max_batch: Option<NonZeroUsize>,
    max_in_flight: Option<NonZeroUsize>,
    max_held_bytes: Option<NonZeroUsize>,
    max_connections: Option<NonZeroUsize>,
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
        let config = toml::from_str(&text).map_err(|error| {
            // The line that it quotes may be wrong for having a key or a password in it.
            let (mask, report) = (tenure::Mask::from_env(), error.to_string());
            let lines: Vec<_> = report.trim_end().lines().map(|line| mask.apply(line)).collect();
            wrong(&lines.join("\n"))
        })?;
        Ok(Self { path: path.to_owned(), text, ..config })
    }

    /// Each rule, and where it stands.
    pub(crate) fn rules(&self) -> Result<Vec<(Rule, String)>, Failure> {
        let GrantSection { allow, ask, deny, own } = &self.grant;
        let mut rules = Vec::new();
        for (lists, is_own) in
            [([allow, ask, deny], false), ([&own.allow, &own.ask, &own.deny], true)]
        {
            for (verdict, list) in
                [Verdict::Allow, Verdict::Ask, Verdict::Deny].into_iter().zip(lists)
            {
                // Counted as we go, since a long list would have its lines counted over and over.
                let (mut line, mut offset) = (1, 0);
                for text in list {
                    let start = text.span().start;
                    line += line_at(&self.text.as_bytes()[offset..], start - offset) - 1;
                    offset = start;
                    let place = format!("{}: line {line}", self.path.display());
                    let (rule, place) = crate::host::parse_rule(verdict, text.get_ref(), place)?;
                    rules.push((if is_own { rule.own_only() } else { rule }, place));
                }
            }
        }
        Ok(rules)
    }

    /// Whether anything here could make a request wait for approval.
    pub(crate) fn may_ask(&self) -> bool {
        !self.grant.ask.is_empty()
            || !self.grant.own.ask.is_empty()
            || self.policy.is_some()
            || self.extensions.may_ask()
            || self.tasks.may_ask()
    }

    pub(crate) fn approval_settings(&self) -> approval::Settings {
        let mut settings = approval::Settings::default();
        settings.expiry = self.approvals.expiry.map_or(settings.expiry, |expiry| expiry.0);
        set(&mut settings.max_waiting, self.approvals.max_waiting);
        settings
    }

    pub(crate) fn denial_limit(&self) -> Option<DenialLimit> {
        let DenialsSection { repeated, total } = self.denials.as_ref()?;
        let mut limit = DenialLimit::default();
        (limit.repeated, limit.total) = (repeated.map(u32::from), total.map(u32::from));
        Some(limit)
    }

    pub(crate) fn budgets(&self) -> impl Iterator<Item = (Meter, u64)> {
        let BudgetSection { calls, tokens, concurrent, cost } = self.budget;
        let cost = cost.map(|cost| (tenure_llm::COST, cost.millionths()));
        let limits =
            [(Meter::CALLS, calls), (Meter::TOKENS, tokens), (Meter::CONCURRENT, concurrent)];
        limits.into_iter().filter_map(|(meter, limit)| Some((meter, limit?))).chain(cost)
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

    pub(crate) fn sandbox_settings(&self) -> SandboxSettings {
        let mut settings = SandboxSettings::default();
        settings.max_processes = self.exec.max_processes.map_or(settings.max_processes, u64::from);
        settings.max_memory_bytes = self.exec.max_memory_bytes.map(u64::from);
        settings.max_temp_bytes = self.exec.max_temp_bytes.map(u64::from);
        settings
    }

    pub(crate) fn limits(&self) -> (Limits, DoorLimits) {
        let (mut kernel, mut door) = (Limits::default(), DoorLimits::default());
        set(&mut kernel.max_in_flight, self.limits.max_in_flight);
        set(&mut door.max_frame_bytes, self.limits.max_frame_bytes.map(|bytes| bytes.0));
        set(&mut door.max_nesting, self.limits.max_nesting.map(|depth| depth.0));
        set(&mut door.max_batch, self.limits.max_batch);
        set(&mut door.max_held_bytes, self.limits.max_held_bytes);
        set(&mut door.max_connections, self.limits.max_connections);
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
pub(crate) struct Within<const MIN: usize, const MAX: usize>(pub(crate) usize);

impl<'de, const MIN: usize, const MAX: usize> Deserialize<'de> for Within<MIN, MAX> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match usize::deserialize(value)? {
            number if (MIN..=MAX).contains(&number) => Ok(Self(number)),
            _ => Err(de::Error::custom(format!("the value must be from {MIN} to {MAX}"))),
        }
    }
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
pub(crate) struct VariableName(pub(crate) String);

impl TryFrom<String> for VariableName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        crate::flags::variable_name(&name).map(|_| Self(name))
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct PositiveDuration(pub(crate) Duration);

impl TryFrom<String> for PositiveDuration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        crate::flags::positive_duration(&text).map(Self)
    }
}
