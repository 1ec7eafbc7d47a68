//! One QuickJS runtime and its event loop.

use std::cell::RefCell;
use std::io;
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
use super::natives;
use super::rejections::{Kept, Rejections};
use super::timers::Timers;
use crate::ScriptLimits;
use crate::job::{Fault, MAX_TEXT, Outcome};

/// Lent after the script has ended, so that a full heap does not keep its error from being told.
const MEMORY_TO_EXPLAIN: usize = 16 << 20;

pub(super) struct Machine {
    context: Context,
    limits: ScriptLimits,
    inner: Persistent<Object<'static>>,
    inbox: Inbox,
    timers: Rc<RefCell<Timers>>,
    rejections: Rc<RefCell<Rejections>>,
}

/// Why the loop ended early.
enum Stop {
    Threw(Kept),
    Rejected(Kept),
    Stuck,
    OutOfMemory,
    OutOfCpu,
    Broken(rquickjs::Error),
}

impl Machine {
    /// It is never dropped: the process is about to end, and freeing a large heap takes long.
    pub(super) fn new(door: UnixStream, limits: ScriptLimits) -> io::Result<ManuallyDrop<Self>> {
        let inbox = Inbox::open(door.try_clone()?, limits.memory_bytes)?;
        Self::assemble(door, inbox, limits).map(ManuallyDrop::new).map_err(io::Error::other)
    }

    fn assemble(door: UnixStream, inbox: Inbox, limits: ScriptLimits) -> rquickjs::Result<Self> {
        let runtime = Runtime::new()?;
        runtime.set_memory_limit(limits.memory_bytes);
        runtime.set_max_stack_size(limits.stack_bytes);
        let (context, timers) = (Context::full(&runtime)?, Rc::default());
        let inner = context.with(|ctx| {
            natives::install(&ctx, door, &timers).map(|inner| Persistent::save(&ctx, inner))
        })?;
        runtime.set_interrupt_handler(Some(Box::new(move || cpu_time() > limits.cpu)));
        Ok(Self { context, limits, inner, inbox, timers, rejections: Rejections::track(&runtime) })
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

    /// Runs the promise jobs, after which a rejection that has no handler will get none in time.
    fn run_jobs<'js>(&self, ctx: &Ctx<'js>, main: &Promise<'js>) -> Result<(), Stop> {
        ctx.drain_jobs().map_err(|job| match job.into_value(ctx) {
            Ok(thrown) => Stop::Threw(Persistent::save(ctx, thrown)),
            Err(error) => stop(ctx, error),
        })?;
        if lost_a_job(ctx) {
            return Err(Stop::OutOfMemory);
        }
        if let Some(Err(error)) = main.result::<()>() {
            return Err(stop(ctx, error));
        }
        if let Some(reason) = self.rejections.borrow().first() {
            return Err(Stop::Rejected(reason));
        }
        if cpu_time() > self.limits.cpu { Err(Stop::OutOfCpu) } else { Ok(()) }
    }

    fn call<'js, R: FromJs<'js>>(
        &self,
        ctx: &Ctx<'js>,
        name: &str,
        args: impl IntoArgs<'js>,
    ) -> Result<R, Stop> {
        let function = self.inner.clone().restore(ctx).and_then(|inner| inner.get(name));
        function.and_then(|it: Function<'js>| it.call(args)).map_err(|error| stop(ctx, error))
    }

    fn explain(&self, stop: Stop) -> io::Result<Fault> {
        let (runtime, limits) = (self.context.runtime(), &self.limits);
        let is_late = cpu_time() > limits.cpu;
        let used = usize::try_from(runtime.memory_usage().malloc_size).unwrap_or(0);
        let is_full = used > limits.memory_bytes / 16 * 15;
        runtime.set_memory_limit(limits.memory_bytes.saturating_add(MEMORY_TO_EXPLAIN));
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

/// With no memory to queue a promise job, QuickJS drops it, and only leaves an exception behind.
fn lost_a_job(ctx: &Ctx<'_>) -> bool {
    if !ctx.has_exception() {
        return false;
    }
    let message = ctx.catch().as_exception().and_then(Exception::message);
    message.is_none_or(|message| message == "out of memory")
}

fn stop(ctx: &Ctx<'_>, error: rquickjs::Error) -> Stop {
    match error {
        rquickjs::Error::Exception => Stop::Threw(Persistent::save(ctx, ctx.catch())),
        rquickjs::Error::Allocation => Stop::OutOfMemory,
        _ => Stop::Broken(error),
    }
}
