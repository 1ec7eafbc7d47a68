//! The child's side. Rust lends the JavaScript files here a socket, timers and two streams; they
//! build from those all that a script sees.

mod bounds;
mod extension;
mod inbox;
mod machine;
mod modules;
mod natives;
mod rejections;
mod timers;

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::{env, thread};

use tenure_process::passed_fd;

use crate::ScriptLimits;
use crate::job::{CONTROL_FD, Job};
use crate::wire::Setup;
use machine::Machine;
use natives::Prelude;

/// For the frames that the engine's own check of the stack does not count.
const SPARE_STACK: usize = 2 << 20;

/// How much of the host's output is read at once.
const READ_BYTES: usize = 1 << 16;

/// Does the host's `job`, and gives the exit status.
pub(crate) fn main(job: fn() -> io::Result<i32>) -> i32 {
    job().unwrap_or_else(|error| {
        drop(writeln!(io::stderr(), "the JavaScript engine failed: {error}"));
        125
    })
}

pub(crate) fn run_script() -> io::Result<i32> {
    let door = env::var("TENURE_FD").ok().and_then(|number| number.parse().ok());
    let door = door.ok_or_else(|| io::Error::other("only a host can start it"))?;
    let (door, control) = (passed_fd(door)?, passed_fd(CONTROL_FD)?);
    let (door, mut control) = (UnixStream::from(door), UnixStream::from(control));
    let Job { name, source, limits } = serde_json::from_reader(BufReader::new(&control))?;
    bounds::impose_cpu(&limits)?;

    let outcome = within(limits, move || {
        let door = BufReader::with_capacity(READ_BYTES, door);
        Machine::new(door, limits, Prelude::Script)?.run(&name, source)
    })?;
    control.write_all(&serde_json::to_vec(&outcome)?)?;
    Ok(outcome.is_err().into())
}

/// An extension never opens the door: all that it asks for goes with a request that it serves.
pub(crate) fn serve_extension() -> io::Result<i32> {
    let control = UnixStream::from(passed_fd(CONTROL_FD)?);
    let mut input = BufReader::with_capacity(READ_BYTES, control.try_clone()?);
    let mut line = String::new();
    input.read_line(&mut line)?;
    let setup: Setup<'_> = serde_json::from_str(&line)?;
    drop(line);

    within(setup.limits, move || {
        let prelude = Prelude::Extension { max_frame_bytes: setup.max_frame_bytes };
        Machine::new(input, setup.limits, prelude)?.serve_extension(setup, &control)
    })
}

/// Runs `engine` with the memory and the stack that `limits` call for.
fn within<T: Send + 'static>(
    limits: ScriptLimits,
    engine: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    bounds::impose_memory(&limits)?;
    let thread = thread::Builder::new().stack_size(limits.max_stack_bytes + SPARE_STACK);
    thread.spawn(engine)?.join().map_err(|_| io::Error::other("it panicked"))?
}
