//! An extension's event loop, which lasts until the host hangs up.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use rquickjs::promise::PromiseState;
use rquickjs::{Ctx, Module};

use super::inbox::{Arrival, Overflow};
use super::machine::{Machine, Stop, drain_jobs, stop};
use super::modules::Modules;
use crate::wire::{PING, Report, Setup};

/// With no request in flight, one turn's processor time must last for this many turns' wall time.
const IDLE_PERIOD_IN_TURNS: u32 = 100;

impl Machine {
    /// Loads the extension and serves its requests. Gives the exit status.
    pub(super) fn serve_extension(&self, setup: Setup<'_>, host: &UnixStream) -> io::Result<i32> {
        let Setup { entry, sources, beat, limits, .. } = setup;
        let idle_period = limits.cpu.saturating_mul(IDLE_PERIOD_IN_TURNS);
        let modules = Modules(Rc::new(sources.into_owned()));
        self.context.runtime().set_loader(modules.clone(), modules.clone());
        let ended = self.context.with(|ctx| {
            self.load(&ctx, &modules, &entry)?;
            self.serve(&ctx, host, beat, idle_period)
        });
        let Err(stop) = ended else { return Ok(0) };
        tell(host, &Report::Fault(self.explain(stop)?))?;
        Ok(1)
    }

    /// Runs the entry module to its end. Requests wait meanwhile.
    fn load(&self, ctx: &Ctx<'_>, modules: &Modules, entry: &str) -> Result<(), Stop> {
        self.renew_cpu();
        let evaluated = modules.declare(ctx, entry).and_then(Module::eval);
        let (module, main) = evaluated.map_err(|error| stop(ctx, error))?;
        loop {
            drain_jobs(ctx)?;
            if main.state() != PromiseState::Pending {
                break;
            }
            let wait = self.timers.borrow().wait();
            thread::sleep(wait.ok_or(Stop::Stuck)?);
            self.fire_timer(ctx)?;
        }
        let exports = main.finish::<()>().and_then(|()| module.namespace());
        self.call::<()>(ctx, "adopt", (exports.map_err(|error| stop(ctx, error))?,))?;
        self.finish_turn(ctx)
    }

    /// Takes timers and messages in turn, and sends the host a heartbeat every `beat`.
    fn serve(
        &self,
        ctx: &Ctx<'_>,
        host: &UnixStream,
        beat: Duration,
        idle_period: Duration,
    ) -> Result<(), Stop> {
        let mut renewed = Instant::now();
        let mut last_beat: Option<Instant> = None;
        loop {
            if last_beat.is_none_or(|last| last.elapsed() >= beat) {
                // If this fails, the inbox is about to say that the host is gone.
                drop(tell(host, &Report::Beat));
                last_beat = Some(Instant::now());
            }
            // Otherwise idle work, even these beats, would use up the limit of processor time.
            if renewed.elapsed() >= idle_period {
                self.renew_cpu();
                renewed = Instant::now();
            }
            self.begin_turn(ctx)?;
            self.fire_timer(ctx)?;
            self.finish_turn(ctx)?;

            let next_timer = self.timers.borrow().wait();
            match self.inbox.next(next_timer.unwrap_or(Duration::MAX)) {
                Ok(Some(Arrival::Line(line))) if line == PING => last_beat = None,
                Ok(Some(Arrival::Line(line))) => {
                    self.call::<()>(ctx, "receive", (line,))?;
                    self.begin_turn(ctx)?;
                    self.finish_turn(ctx)?;
                }
                Ok(Some(Arrival::Closed)) => return Ok(()),
                Ok(None) => {}
                Err(Overflow) => return Err(Stop::OutOfMemory),
            }
        }
    }

    /// With no request in flight, all turns share one limit, so a loop that waits now and then
    /// ends too.
    fn begin_turn(&self, ctx: &Ctx<'_>) -> Result<(), Stop> {
        if self.call(ctx, "hasRequests", ())? {
            self.renew_cpu();
        }
        Ok(())
    }

    fn fire_timer(&self, ctx: &Ctx<'_>) -> Result<(), Stop> {
        let due = self.timers.borrow_mut().take_due();
        due.map_or(Ok(()), |id| self.call(ctx, "fire", (id,)))
    }

    fn finish_turn(&self, ctx: &Ctx<'_>) -> Result<(), Stop> {
        drain_jobs(ctx)?;
        self.ensure_in_time()?;
        self.call::<()>(ctx, "ensureMemory", ())?;
        let rejections = self.rejections.borrow_mut().take();
        rejections.into_iter().try_for_each(|reason| self.call(ctx, "noteRejection", (reason,)))
    }
}

fn tell(mut host: &UnixStream, report: &Report) -> io::Result<()> {
    let mut line = serde_json::to_vec(report)?;
    line.push(b'\n');
    host.write_all(&line)
}
