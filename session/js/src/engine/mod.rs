//! The child's side. Rust lends the JavaScript files here a socket, timers and two streams; they
//! build from those all that a script sees.

mod bounds;
mod inbox;
mod machine;
mod natives;
mod rejections;
mod timers;

use std::io::{self, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::{env, thread};

use tenure_process::passed_fd;

use crate::job::{CONTROL_FD, Job};
use machine::Machine;

/// For the frames that the engine's own check of the stack does not count.
const SPARE_STACK: usize = 2 << 20;

/// Runs the host's job, and gives the exit status.
pub(crate) fn main() -> i32 {
    serve().unwrap_or_else(|error| {
        drop(writeln!(io::stderr(), "the JavaScript engine failed: {error}"));
        125
    })
}

fn serve() -> io::Result<i32> {
    let door = env::var("TENURE_FD").ok().and_then(|number| number.parse().ok());
    let door = door.ok_or_else(|| io::Error::other("only a host can start it"))?;
    let (door, control) = (passed_fd(door)?, passed_fd(CONTROL_FD)?);
    let (door, mut control) = (UnixStream::from(door), UnixStream::from(control));
    let job: Job = serde_json::from_reader(BufReader::new(&control))?;
    bounds::impose(&job.limits)?;

    let thread = thread::Builder::new().stack_size(job.limits.stack_bytes + SPARE_STACK);
    let script =
        thread.spawn(move || Machine::new(door, job.limits)?.run(&job.name, job.source))?;
    let outcome = script.join().map_err(|_| io::Error::other("it panicked"))??;
    control.write_all(&serde_json::to_vec(&outcome)?)?;
    Ok(outcome.is_err().into())
}
