//! The config file's `[agents]` section.

use std::num::{NonZeroU32, NonZeroUsize};

use serde::Deserialize;
use tenure::{Program, SessionBuilder};
use tenure_agents::{Agents, Limits};

use crate::Failure;
use crate::config::{PositiveDuration, Within};
use crate::host::Plan;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    command: Option<Command>,
    max_depth: Option<Within<0, { Limits::MAX_DEPTH }>>,
    max_children: Option<Within<1, { Limits::MAX_AGENTS }>>,
    max_running: Option<Within<1, { Limits::MAX_AGENTS }>>,
    max_message_chars: Option<Within<1, { 1 << 20 }>>,
    max_backlog: Option<NonZeroUsize>,
    message_burst: Option<NonZeroU32>,
    message_rate: Option<NonZeroU32>,
    max_jobs: Option<NonZeroUsize>,
    min_interval: Option<PositiveDuration>,
    retention: Option<PositiveDuration>,
}

#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(super) struct Command(pub(super) Vec<String>);

impl TryFrom<Vec<String>> for Command {
    type Error = &'static str;

    fn try_from(argv: Vec<String>) -> Result<Self, Self::Error> {
        if argv.first().is_none_or(String::is_empty) || argv.iter().any(|it| it.contains('\0')) {
            return Err(r#"give a program and its arguments, such as ["python3", "agent.py"]"#);
        }
        Ok(Self(argv))
    }
}

impl Section {
    fn limits(&self) -> Limits {
        let mut it = Limits::default();
        it.max_depth = self.max_depth.map_or(it.max_depth, |most| most.0);
        it.max_children = self.max_children.map_or(it.max_children, |most| most.0);
        it.max_running = self.max_running.map_or(it.max_running, |most| most.0);
        it.max_message_chars = self.max_message_chars.map_or(it.max_message_chars, |most| most.0);
        it.max_backlog = self.max_backlog.map_or(it.max_backlog, Into::into);
        it.message_burst = self.message_burst.map_or(it.message_burst, Into::into);
        it.message_rate = self.message_rate.map_or(it.message_rate, Into::into);
        it.max_jobs = self.max_jobs.map_or(it.max_jobs, Into::into);
        it.min_interval = self.min_interval.map_or(it.min_interval, |least| least.0);
        it.retention = self.retention.map_or(it.retention, |time| time.0);
        it
    }
}

pub(super) fn add(plan: &Plan<'_>, builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let (section, flags) = (&plan.config.agents, plan.flags);
    let mut agents = Agents::builder().workspace(&flags.root).limits(section.limits());
    if let Some(state) = flags.state_folder() {
        agents = agents.state(state);
    }
    if let Some(Command(argv)) = &section.command {
        let program = Program::new(argv).door_limits(plan.config.limits().1);
        agents = agents.runtime(program.guest(flags.confinement()?));
    }
    Ok(builder.handlers(agents.build().handlers()))
}
