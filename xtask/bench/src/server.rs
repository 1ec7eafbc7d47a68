//! Each contestant's server runs in a process of its own, so that its CPU time and heap are its own.
//!
//! Its standard input is the socket to serve. Questions about it arrive on a second socket, its
//! standard output.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{env, thread};

use rustix::time::{ClockId, clock_gettime};

use crate::contestants::{floors, jsonrpsee, rmcp, tarpc, tenure};
use crate::wire::Client;
use crate::{Result, rounds, work};

const CONTESTANT: &str = "BENCH_SERVE";
const ONE_THREAD: &str = "BENCH_ONE_THREAD";

/// How long a server is given to park or drop its requests.
const PATIENCE: Duration = Duration::from_secs(15);

/// Serves until the benchmark hangs up, if this process was started for that.
pub fn run_if_asked(heap_bytes: fn() -> usize) -> Result<bool> {
    let Ok(contestant) = env::var(CONTESTANT) else { return Ok(false) };
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    socket.set_nonblocking(true)?;
    let runtime = match env::var_os(ONE_THREAD) {
        Some(_) => rounds::one_thread()?,
        None => tokio::runtime::Runtime::new()?,
    };
    thread::spawn(move || {
        // Spawned, as a server's connections are; the runtime then stays up for what they leave.
        runtime.spawn(serve(contestant, socket));
        runtime.block_on(std::future::pending::<()>());
    });

    let mut control = UnixStream::from(io::stdout().as_fd().try_clone_to_owned()?);
    for question in BufReader::new(control.try_clone()?).lines() {
        let answer = match question?.as_str() {
            "cpu" => {
                Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))?.as_nanos() as usize
            }
            "heap" => heap_bytes(),
            count => await_parked(count.parse()?),
        };
        control.write_all(format!("{answer}\n").as_bytes())?;
    }
    Ok(true)
}

async fn serve(contestant: String, socket: UnixStream) -> Result {
    let socket = tokio::net::UnixStream::from_std(socket)?;
    match contestant.as_str() {
        "tenure" => {
            let (_session, door) = tenure::door()?;
            door.serve_socket(socket).await?;
        }
        "bare echo" => floors::bare_echo(socket).await?,
        "jsonrpsee" => jsonrpsee::serve(socket).await?,
        "tarpc" => tarpc::serve(socket).await,
        _ => rmcp::serve(socket).await?,
    }
    Ok(())
}

fn await_parked(count: usize) -> usize {
    let start = Instant::now();
    while work::parked() != count && start.elapsed() < PATIENCE {
        thread::sleep(Duration::from_micros(100));
    }
    work::parked()
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Flavor {
    OneThread,
    /// Tokio's default: a thread for each core.
    AllCores,
    /// One thread, and an allocator that counts.
    Counted,
}

pub(crate) struct Server {
    process: Child,
    control: BufReader<UnixStream>,
}

impl Server {
    pub(crate) fn start(contestant: &'static str, flavor: Flavor) -> Result<(Self, Client)> {
        let ((ours, theirs), (control, questions)) = (UnixStream::pair()?, UnixStream::pair()?);
        let program = env::current_exe()?;
        let mut command = Command::new(if flavor == Flavor::Counted {
            program.with_file_name("counted")
        } else {
            program
        });
        command
            .env(CONTESTANT, contestant)
            .stdin(OwnedFd::from(theirs))
            .stdout(OwnedFd::from(questions));
        command.envs((flavor != Flavor::AllCores).then_some((ONE_THREAD, "1")));
        let server = Self { process: command.spawn()?, control: BufReader::new(control) };
        Ok((server, Client::connect(contestant, ours)?))
    }

    pub(crate) fn cpu_nanos(&mut self) -> Result<usize> {
        self.ask("cpu")
    }

    pub(crate) fn heap_bytes(&mut self) -> Result<usize> {
        self.ask("heap")
    }

    /// Waits for exactly `count` requests to be parked, and says whether they are.
    pub(crate) fn await_parked(&mut self, count: usize) -> Result<bool> {
        Ok(self.ask(&count.to_string())? == count)
    }

    fn ask(&mut self, question: &str) -> Result<usize> {
        self.control.get_mut().write_all(format!("{question}\n").as_bytes())?;
        let mut answer = String::new();
        self.control.read_line(&mut answer)?;
        Ok(answer.trim().parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        drop((self.process.kill(), self.process.wait()));
    }
}
