//! Cells' output, on our own standard streams.

use std::io::{self, IsTerminal};

use tenure_jupyter::Output;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::failure::status_after;
use crate::{Failure, terminal};

const SIGPIPE: i32 = 13;

pub(super) struct Screen {
    stdout: Stream<tokio::io::Stdout>,
    stderr: Stream<tokio::io::Stderr>,
}

struct Stream<W> {
    writer: W,
    is_terminal: bool,
}

impl Screen {
    pub(super) fn new() -> Self {
        Self {
            stdout: Stream { writer: tokio::io::stdout(), is_terminal: io::stdout().is_terminal() },
            stderr: Stream { writer: tokio::io::stderr(), is_terminal: io::stderr().is_terminal() },
        }
    }

    pub(super) async fn show(&mut self, output: &Output) -> Result<(), Failure> {
        let shown = match output {
            Output::Stdout(text) => self.stdout.write(text).await,
            Output::Stderr(text) => self.stderr.write(text).await,
            Output::Result(bundle) | Output::Display(bundle) => {
                let types = || format!("<{}>", bundle.mime_types().collect::<Vec<_>>().join(", "));
                self.stdout.write(&(bundle.text().map_or_else(types, String::from) + "\n")).await
            }
            Output::Traceback(exception) if exception.name != "SystemExit" => {
                self.stderr.write(&format!("{}\n", exception.traceback)).await
            }
            Output::Dropped(bytes) => {
                let why = "they came faster than they were read, or too many at once";
                self.stderr
                    .write(&format!("tenure: {bytes} bytes of output were dropped: {why}\n"))
                    .await
            }
            _ => Ok(()),
        };
        shown.map_err(|error| match error.kind() {
            io::ErrorKind::BrokenPipe => {
                Failure::new(status_after(SIGPIPE), "the output was closed")
            }
            _ => Failure::own(format!("cannot write the output: {error}")),
        })
    }
}

impl<W: AsyncWrite + Unpin> Stream<W> {
    async fn write(&mut self, text: &str) -> io::Result<()> {
        let harmless = self.is_terminal.then(|| terminal::visible_except(text, "\t\r\n"));
        self.writer.write_all(harmless.as_deref().unwrap_or(text).as_bytes()).await?;
        self.writer.flush().await
    }
}
