//! One QuickJS runtime and a script's event loop.

use std::cell::{Cell, RefCell};
use std::io::{self, BufReader};
use std::mem::ManuallyDrop;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use rquickjs::function::IntoArgs;
use rquickjs::promise::PromiseState;
use rquickjs::{
    Context, Ctx, Exception, FromJs, Function, Module, Object, Persistent, Promise, Runtime,
};

use super::bounds::cpu_time;
use super::inbox::{Arrival, Inbox, Overflow};
use super::natives::{self, Prelude};
use super::rejections::{Kept, Rejections};
use super::timers::Timers;
use crate::ScriptLimits;
use crate::job::{Fault, MAX_TEXT, Outcome};

/// Extra heap for after the script has ended, so that its error can be formatted in a full heap.
const MEMORY_TO_EXPLAIN: usize = 16 << 20;

pub(super) struct Machine {
    pub(super) context: Context,
    limits: ScriptLimits,
    /// The processor time at which the code is interrupted.
    deadline: Rc<Cell<Duration>>,
    inner: Persistent<Object<'static>>,
    pub(super) inbox: Inbox,
    pub(super) timers: Rc<RefCell<Timers>>,
    pub(super) rejections: Rc<RefCell<Rejections>>,
}

/// Why the loop ended early.
pub(super) enum Stop {
    Threw(Kept),
    Rejected(Kept),
    Stuck,
    OutOfMemory,
    OutOfCpu,
    Broken(rquickjs::Error),
}

impl Machine {
    /// It is never dropped: the process is about to end, and freeing a large heap takes long.
    pub(super) fn new(
        input: BufReader<UnixStream>,
        limits: ScriptLimits,
        prelude: Prelude,
    ) -> io::Result<ManuallyDrop<Self>> {
        let door = input.get_ref().try_clone()?;
        let inbox = Inbox::open(input, limits.max_memory_bytes)?;
        Self::assemble(door, inbox, limits, prelude)
            .map(ManuallyDrop::new)
            .map_err(io::Error::other)
    }

    fn assemble(
        door: UnixStream,
        inbox: Inbox,
        limits: ScriptLimits,
        prelude: Prelude,
    ) -> rquickjs::Result<Self> {
        let runtime = Runtime::new()?;
        runtime.set_memory_limit(limits.max_memory_bytes);
        runtime.set_max_stack_size(limits.max_stack_bytes);
        let (context, timers) = (Context::full(&runtime)?, Rc::default());
        let inner = context.with(|ctx| {
            natives::install(&ctx, door, &timers, prelude)
                .map(|inner| Persistent::save(&ctx, inner))
        })?;
        let deadline = Rc::new(Cell::new(limits.cpu));
        let watched = Rc::clone(&deadline);
        runtime.set_interrupt_handler(Some(Box::new(move || cpu_time() > watched.get())));
        let rejections = Rejections::track(&runtime);
        Ok(Self { context, limits, deadline, inner, inbox, timers, rejections })
    }

    /// Lets the code compute for its whole limit again, from now.
    pub(super) fn renew_cpu(&self) {
        self.deadline.set(cpu_time().saturating_add(self.limits.cpu));
    }

    fn is_late(&self) -> bool {
        cpu_time() > self.deadline.get()
    }

    pub(super) fn ensure_in_time(&self) -> Result<(), Stop> {
        if self.is_late() { Err(Stop::OutOfCpu) } else { Ok(()) }
    }

    pub(super) fn run(&self, name: &str, source: String) -> io::Result<Outcome> {
        let ended = self.context.with(|ctx| {
            let main = Module::evaluate(ctx.clone(), name, source);
            self.drive(&ctx, &main.map_err(|error| stop(&ctx, error))?)
        });
        ended.map_or_else(|stop| self.explain(stop).map(Err), |()| Ok(Ok(())))
    }

    /// Takes timers and messages in turn, so that neither can starve the other.
    fn drive<'js>(&self, ctx: &Ctx<'js>, main: &Promise<'js>) -> Result<(), Stop> {
        loop {
            self.run_jobs(ctx, main)?;
            let due = self.timers.borrow_mut().take_due();
            if let Some(id) = due {
                self.call::<()>(ctx, "fire", (id,))?;
                self.run_jobs(ctx, main)?;
            }

            let next_timer = self.timers.borrow().wait();
            if !self.call(ctx, "hasCalls", ())? {
                if main.state() == PromiseState::Pending {
                    next_timer.ok_or(Stop::Stuck)?;
                } else if !self.call(ctx, "hasTimers", ())? {
                    return Ok(());
                }
            }
            match self.inbox.next(next_timer.unwrap_or(Duration::MAX)) {
                Ok(Some(Arrival::Line(line))) => self.call(ctx, "receive", (line,))?,
                Ok(Some(Arrival::Closed)) => self.call(ctx, "hangUp", ())?,
                Ok(None) => {}
                Err(Overflow) => return Err(Stop::OutOfMemory),
            }
        }
    }

    /// Runs the promise jobs. A rejection that has no handler after that counts as unhandled.
    fn run_jobs<'js>(&self, ctx: &Ctx<'js>, main: &Promise<'js>) -> Result<(), Stop> {
        drain_jobs(ctx)?;
        if let Some(Err(error)) = main.result::<()>() {
            return Err(stop(ctx, error));
        }
        if let Some(reason) = self.rejections.borrow().first() {
            return Err(Stop::Rejected(reason));
        }
        self.ensure_in_time()
    }

    pub(super) fn call<'js, R: FromJs<'js>>(
        &self,
        ctx: &Ctx<'js>,
        name: &str,
        args: impl IntoArgs<'js>,
    ) -> Result<R, Stop> {
        let function = self.inner.clone().restore(ctx).and_then(|inner| inner.get(name));
        function.and_then(|it: Function<'js>| it.call(args)).map_err(|error| stop(ctx, error))
    }

    pub(super) fn explain(&self, stop: Stop) -> io::Result<Fault> {
        let (runtime, limits) = (self.context.runtime(), &self.limits);
        let is_late = self.is_late();
        let used = usize::try_from(runtime.memory_usage().malloc_size).unwrap_or(0);
        let is_full = used > limits.max_memory_bytes / 16 * 15;
        runtime.set_memory_limit(limits.max_memory_bytes.saturating_add(MEMORY_TO_EXPLAIN));
        // A getter that never returns is left to the system's limit.
        runtime.set_interrupt_handler(None);

        let (prefix, thrown) = match stop {
            Stop::Threw(thrown) => ("uncaught", thrown),
            Stop::Rejected(reason) => ("unhandled rejection:", reason),
            Stop::Broken(error) => return Err(io::Error::other(error)),
            Stop::OutOfCpu => return Ok(Fault::Cpu { trace: String::new() }),
            // With no memory for the job that would settle it, a promise stays pending.
            Stop::Stuck if !is_full => return Ok(Fault::NeverSettles),
            Stop::Stuck | Stop::OutOfMemory => return Ok(Fault::Memory { trace: String::new() }),
        };
        let described = self.context.with(|ctx| {
            let parts: Vec<String> = self.call(&ctx, "describe", (thrown, MAX_TEXT)).ok()?;
            <[String; 2]>::try_from(parts).ok()
        });
        let [what, trace] =
            described.unwrap_or_else(|| ["a value that cannot be shown".to_owned(), String::new()]);
        Ok(match what.as_str() {
            _ if is_late => Fault::Cpu { trace },
            // QuickJS throws null when it has no memory for an error.
            "InternalError: out of memory" | "null" => Fault::Memory { trace },
            _ if is_full && trace.is_empty() => Fault::Memory { trace },
            "RangeError: Maximum call stack size exceeded" => Fault::Stack { trace },
            _ => Fault::Uncaught { message: format!("{prefix} {what}"), trace },
        })
    }
}

pub(super) fn drain_jobs(ctx: &Ctx<'_>) -> Result<(), Stop> {
    ctx.drain_jobs().map_err(|job| match job.into_value(ctx) {
        Ok(thrown) => Stop::Threw(Persistent::save(ctx, thrown)),
        Err(error) => stop(ctx, error),
    })?;
    if lost_a_job(ctx) { Err(Stop::OutOfMemory) } else { Ok(()) }
}

/// With no memory to queue a promise job, QuickJS drops it, and only leaves an exception behind.
fn lost_a_job(ctx: &Ctx<'_>) -> bool {
    if !ctx.has_exception() {
        return false;
    }
    let message = ctx.catch().as_exception().and_then(Exception::message);
    message.is_none_or(|message| message == "out of memory")
}

pub(super) fn stop(ctx: &Ctx<'_>, error: rquickjs::Error) -> Stop {
    match error {
        rquickjs::Error::Exception => Stop::Threw(Persistent::save(ctx, ctx.catch())),
        rquickjs::Error::Allocation => Stop::OutOfMemory,
        _ => Stop::Broken(error),
    }
}
