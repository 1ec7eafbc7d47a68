use std::path::PathBuf;
use std::time::Duration;

use tenure_js::{Script, ScriptError, ScriptLimits};
use tenure_support::setting::parse_positive_duration;

use crate::failure::exit_status;
use crate::flags::HostFlags;
use crate::{Failure, host};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The script, which calls `await host.call(method, params)`
    #[arg(value_name = "FILE.js")]
    file: PathBuf,
    /// How long the script may compute; waiting is free [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    max_cpu: Option<Duration>,
    /// How long the script may run, waiting included [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = parse_positive_duration)]
    max_time: Option<Duration>,
    /// How large the script's heap may grow [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_memory: Option<usize>,
    /// How large the script's call stack may grow [default: 8MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    max_stack: Option<usize>,
    #[command(flatten)]
    flags: HostFlags,
}

pub(crate) async fn execute(args: Args) -> Result<u8, Failure> {
    let mut limits = ScriptLimits::default();
    limits.cpu = args.max_cpu.unwrap_or(limits.cpu);
    limits.time = args.max_time.unwrap_or(limits.time);
    limits.max_memory_bytes = args.max_memory.unwrap_or(limits.max_memory_bytes);
    limits.max_stack_bytes = args.max_stack.unwrap_or(limits.max_stack_bytes);
    limits.check()?;

    let Args { file, flags, .. } = args;
    let unreadable = |error| Failure::usage(format!("cannot read {}: {error}", file.display()));
    let script = Script::read(&file).map_err(unreadable)?.limits(limits);
    let config = flags.host_config()?;
    let engine = config.guest_setup()(tenure_js::engine());
    host::run(config, async |session| {
        script.start(engine, &session.door()?).await?.wait().await?;
        Ok(0)
    })
    .await
}

impl From<ScriptError> for Failure {
    fn from(error: ScriptError) -> Self {
        let flag = match error {
            ScriptError::Guest(error) => return error.into(),
            ScriptError::Invalid(_) => return Self::usage(error),
            ScriptError::Crashed(status) => return Self::new(exit_status(status).max(1), error),
            ScriptError::CpuLimit { .. } => "--max-cpu",
            ScriptError::TimeLimit { .. } => "--max-time",
            ScriptError::MemoryLimit { .. } => "--max-memory",
            ScriptError::StackLimit { .. } => "--max-stack",
            _ => return Self::new(1, error),
        };
        let text = error.to_string();
        let (cause, trace) = text.split_at(text.find('\n').unwrap_or(text.len()));
        Self::new(1, format!("{cause}; {flag} sets it{trace}"))
    }
}

fn size(text: &str) -> Result<usize, String> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let scale = match unit.trim().to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| number.parse::<usize>().ok()?.checked_mul(scale));
    bytes.ok_or_else(|| "write it like 512KiB, 64MiB or 1GiB".to_owned())
}
