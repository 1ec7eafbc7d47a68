//! `code.run`: a model's script as one request.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure::{Context, Door, DoorLimits, Error, Guest, Handler, ScopeSpec, Stdio};
use tenure_js::{Script, ScriptError, ScriptLimits};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::Semaphore;

const DESCRIPTION: &str = "Run JavaScript that makes many calls in one round trip, and return what \
    it prints. `await host.call(method, params)` calls another tool by its method name, which has \
    dots: fs_read is \"fs.read\", and \"host.capabilities\" lists them all. A failed call throws \
    an error with `kind` and `message`. The code is a module: use `await` at the top level, and \
    `console.log` in place of `return`. There is no `import`, `require` or `fetch`. Each call is \
    judged by the same rules as a tool call; make one that needs approval as a tool call of its \
    own. All that the script starts ends when it does.";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// The script, such as `console.log((await host.call("fs.glob", {pattern: "*.md"})).paths)`.
    code: String,
}

#[derive(Serialize, JsonSchema)]
struct Printed {
    /// What `console.log` wrote.
    stdout: String,
    /// What `console.error` and `console.warn` wrote.
    stderr: String,
    /// Whether either was cut at the limit.
    truncated: bool,
}

/// Marks a script's scope. A script that could run scripts could multiply without end.
struct InsideScript;

/// Makes the handler `code.run`, the tool `code_run`, which runs a script in the built-in engine.
///
/// The script's calls hang beneath its request, and are judged as the caller's own. So the handler
/// needs no rule, and all that the script starts, leases included, ends with the request.
/// Outside Linux with glibc, [`tenure_js::init`] must be called at the top of `main`.
///
/// ```
/// let code_run = tenure_mcp::CodeRun::new().max_running(2).handler();
/// let builder = tenure::Session::builder().handler(code_run);
/// ```
#[must_use]
pub struct CodeRun {
    limits: ScriptLimits,
    door_limits: DoorLimits,
    max_output_bytes: usize,
    turns: Semaphore,
    adjust: Box<dyn Fn(Guest) -> Guest + Send + Sync>,
}

impl Default for CodeRun {
    fn default() -> Self {
        Self {
            limits: ScriptLimits::default(),
            door_limits: DoorLimits::default(),
            max_output_bytes: 256 << 10,
            turns: Semaphore::new(8),
            adjust: Box::new(|engine| engine),
        }
    }
}

impl CodeRun {
    /// With every default.
    pub fn new() -> Self {
        Self::default()
    }

    /// The limits of each script.
    pub fn limits(mut self, limits: ScriptLimits) -> Self {
        self.limits = limits;
        self
    }

    /// The limits of each script's connection.
    pub fn door_limits(mut self, limits: DoorLimits) -> Self {
        self.door_limits = limits;
        self
    }

    /// How much is kept of each of the console's two streams. Default: 256 KiB.
    pub fn max_output_bytes(mut self, bytes: usize) -> Self {
        self.max_output_bytes = bytes;
        self
    }

    /// How many scripts run at once, and at least one; others wait. Default: 8.
    pub fn max_running(mut self, scripts: usize) -> Self {
        self.turns = Semaphore::new(scripts.clamp(1, Semaphore::MAX_PERMITS));
        self
    }

    /// Changes how each engine is confined. Its standard streams are set afterwards.
    pub fn guest(mut self, adjust: impl Fn(Guest) -> Guest + Send + Sync + 'static) -> Self {
        self.adjust = Box::new(adjust);
        self
    }

    /// The handler.
    pub fn handler(self) -> Handler {
        let this = Arc::new(self);
        // What a script can do depends on the grant, so the hint assumes the worst.
        Handler::define("code.run").describe(DESCRIPTION).needs_no_rule().destructive().build(
            move |cx: Context, Params { code }| {
                let this = this.clone();
                async move { this.run(&cx, code).await }
            },
        )
    }

    async fn run(&self, cx: &Context, code: String) -> Result<Printed, Error> {
        if cx.data::<InsideScript>().is_some() {
            return Err(Error::denied(
                "a script cannot call `code.run`; put the code in the script",
            ));
        }
        let _turn = self.turns.acquire().await;
        let scope = cx.open_scope(ScopeSpec::new().data(InsideScript))?;
        let door = Door::new(scope, self.door_limits.clone());
        let engine = (self.adjust)(tenure_js::engine());
        let engine = engine.stdin(Stdio::Null).stdout(Stdio::Piped).stderr(Stdio::Piped);
        let script = Script::new("code.js", code).limits(self.limits);
        let mut running = script.start(engine, &door).await.map_err(|error| failure(&error, ""))?;

        let (stdout, stderr) = (running.process().stdout.take(), running.process().stderr.take());
        let (ended, (stdout, cut_stdout), (stderr, cut_stderr)) =
            tokio::join!(running.wait(), self.keep(stdout), self.keep(stderr));
        let truncated = cut_stdout || cut_stderr;
        let Err(error) = ended else { return Ok(Printed { stdout, stderr, truncated }) };
        let cut = if truncated { "\n[the output was cut]" } else { "" };
        let printed = match (&*stdout, &*stderr) {
            ("", "") => String::new(),
            _ => format!("\nBefore that it printed:\n{stdout}{stderr}{cut}"),
        };
        Err(failure(&error, &printed))
    }

    /// Reads `stream` to its end. Gives as much as fits, and whether there was more.
    async fn keep(&self, stream: Option<impl AsyncRead + Unpin>) -> (String, bool) {
        let Some(mut stream) = stream else { return Default::default() };
        // Three bytes more, so that a character which crosses the limit is read whole.
        let (limit, mut kept) = (self.max_output_bytes, Vec::new());
        drop((&mut stream).take((limit as u64).saturating_add(3)).read_to_end(&mut kept).await);
        drop(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await);
        let text = String::from_utf8_lossy(&kept);
        (text[..text.floor_char_boundary(limit)].to_owned(), text.len() > limit)
    }
}

fn failure(error: &ScriptError, printed: &str) -> Error {
    let code = match error {
        ScriptError::Guest(_) | ScriptError::Crashed(_) => "engine_failed",
        ScriptError::CpuLimit { .. }
        | ScriptError::TimeLimit { .. }
        | ScriptError::MemoryLimit { .. }
        | ScriptError::StackLimit { .. } => "script_limit",
        _ => "script_error",
    };
    Error::failed(code, format!("{error}{printed}"))
}

impl fmt::Debug for CodeRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CodeRun").field("limits", &self.limits).finish_non_exhaustive()
    }
}
