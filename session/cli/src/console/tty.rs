//! The real terminal, and how a question is put on it.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, fcntl_setfl, fstat, open};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::stdio::{stderr, stdin};
use rustix::termios::{
    InputModes, LocalModes, OptionalActions, OutputModes, QueueSelector, Termios, isatty, tcflush,
    tcgetattr, tcgetpgrp, tcgetwinsize, tcsetattr, tcsetwinsize, ttyname,
};
use tenure::approval::Answer;
use tokio::net::unix::pipe;

/// The pause between a prompt that went away unanswered and the next. A guest can withdraw its own
/// prompt, and must not catch a yes that was meant for it with another.
pub(crate) const AFTER_WITHDRAWAL: Duration = Duration::from_millis(1500);

/// Ends any unfinished sequence, restores the character set, colours, cursor and wrapping, and
/// moves to a fresh line with nothing below it.
const RESET: &str = "\x18\x0f\x1b(B\x1b[0m\x1b[?25h\x1b[?7h\r\n\x1b[J";

/// Starts each line of a prompt. It is in reverse video, which the relay lets no guest use.
const MARK: &str = "\x1b[7m tenure \x1b[0m ";

/// Past this many characters, the start of a prompt may have scrolled away.
const SCREENFUL: usize = 1200;

/// A prompt as it is shown.
pub(crate) struct Question<'a> {
    /// Its lines, with a guest's text already made visible.
    pub(crate) text: &'a str,
    pub(crate) offers_always: bool,
}

impl Question<'_> {
    pub(crate) fn choices(&self) -> &'static str {
        if self.offers_always {
            "Allow? [y] once, [a] always this session, [n] no: "
        } else {
            "Allow? [y] once, [n] no: "
        }
    }
}

/// Only a whole line counts, so that no stray key or reply of the terminal's is a yes.
pub(crate) fn parse_answer(line: &str) -> Option<Answer> {
    match line.trim().to_ascii_lowercase().as_str() {
        "y" | "yes" | "o" | "once" => Some(Answer::Once),
        "a" | "always" => Some(Answer::Always),
        "" | "n" | "no" => Some(Answer::No),
        _ => None,
    }
}

/// One end of a terminal or a pipe, with a description of its own that does not block.
pub(crate) struct Tty {
    file: File,
    // Tokio's pipe ends wait on anything that can be polled.
    reader: pipe::Receiver,
    writer: pipe::Sender,
}

impl Tty {
    pub(super) fn new(file: File) -> io::Result<Self> {
        fcntl_setfl(&file, OFlags::NONBLOCK)?;
        let reader = pipe::Receiver::from_file_unchecked(file.try_clone()?)?;
        let writer = pipe::Sender::from_file_unchecked(file.try_clone()?)?;
        Ok(Self { file, reader, writer })
    }

    /// The terminal that standard input comes from, if it does.
    pub(crate) fn of_input() -> Option<Self> {
        Self::new(behind(stdin())?).ok()
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    pub(super) async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_if(|| true, buffer).await
    }

    /// As [`read`](Self::read), but leaves what is typed while we are in the background to others.
    pub(super) async fn read_in_foreground(&self, buffer: &mut [u8]) -> io::Result<usize> {
        self.read_if(|| is_foreground(&self.file), buffer).await
    }

    async fn read_if(&self, is_ours: impl Fn() -> bool, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            self.reader.readable().await?;
            let leave = || Err(io::ErrorKind::WouldBlock.into());
            match self.reader.try_io(|| if is_ours() { self.file().read(buffer) } else { leave() })
            {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return read,
            }
        }
    }

    pub(super) async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            self.writer.writable().await?;
            match self.writer.try_io(|| self.file().write(bytes)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                written => return written,
            }
        }
    }

    pub(super) async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes).await?..];
        }
        Ok(())
    }

    /// Shows `question`, and waits for an answer that was typed after that.
    pub(crate) async fn ask(&self, question: &Question<'_>) -> io::Result<Answer> {
        let _modes = LineModes::force(self.file())?;
        let mut screen = RESET.to_owned();
        screen.extend(question.text.lines().flat_map(|line| [MARK, line, "\n"]));
        let length = question.text.chars().count();
        if length > SCREENFUL {
            screen += &format!("{MARK}That is {length} characters: read them all from the top.\n");
        }
        let mut line = [0; 4096];
        loop {
            screen.extend([MARK, question.choices()]);
            tcflush(self.file(), QueueSelector::IFlush)?;
            self.write_all(std::mem::take(&mut screen).as_bytes()).await?;
            let length = self.read(&mut line).await?;
            if !line[..length].ends_with(b"\n") {
                // Ctrl-D, or a terminal that has hung up, which the write finds out.
                return self.write_all(b"\n").await.map(|()| Answer::No);
            }
            let answer = parse_answer(&String::from_utf8_lossy(&line[..length]));
            if let Some(answer) =
                answer.filter(|it| question.offers_always || *it != Answer::Always)
            {
                return Ok(answer);
            }
        }
    }

    /// Says what came of a question. One that was not `answered` here still has its line open.
    pub(crate) async fn conclude(&self, outcome: &str, answered: bool) -> io::Result<()> {
        tcflush(self.file(), QueueSelector::IFlush)?;
        let start = if answered { "" } else { "\r\n" };
        self.write_all(format!("{start}{MARK}{outcome}\r\n").as_bytes()).await
    }
}

/// Reads by lines, with echo and Ctrl-C, whatever was set before. Dropping it restores that.
struct LineModes<'a>(&'a File, Termios);

impl<'a> LineModes<'a> {
    fn force(terminal: &'a File) -> io::Result<Self> {
        let before = tcgetattr(terminal)?;
        let mut modes = before.clone();
        modes.local_modes |= LocalModes::ICANON | LocalModes::ECHO | LocalModes::ISIG;
        modes.input_modes |= InputModes::ICRNL;
        modes.input_modes -= InputModes::IGNCR | InputModes::INLCR;
        modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        tcsetattr(terminal, OptionalActions::Now, &modes)?;
        Ok(Self(terminal, before))
    }
}

impl Drop for LineModes<'_> {
    fn drop(&mut self) {
        _ = tcsetattr(self.0, OptionalActions::Now, &self.1);
    }
}

fn open_device(path: &CStr, access: OFlags) -> io::Result<File> {
    Ok(open(path, access | OFlags::NOCTTY | OFlags::CLOEXEC, Mode::empty())?.into())
}

pub(super) fn controlling() -> Option<File> {
    open_device(c"/dev/tty", OFlags::RDWR).ok()
}

/// The terminal of standard input, or else of standard error.
pub(super) fn of_streams() -> Option<File> {
    behind(stdin()).or_else(|| behind(stderr()))
}

/// Opened anew, so that its flags are not shared with the shell. After `su` only `/dev/tty` opens.
fn behind(stream: BorrowedFd<'_>) -> Option<File> {
    let name = isatty(stream).then(|| ttyname(stream, Vec::new()))?;
    let by_name = name.ok().and_then(|name| open_device(&name, OFlags::RDWR).ok());
    by_name.or_else(|| controlling().filter(|terminal| leads_to(stream, terminal)))
}

pub(super) fn leads_to(stream: BorrowedFd<'_>, terminal: &File) -> bool {
    let device = |fd| fstat(fd).map(|stat| stat.st_rdev).ok();
    let both_control_us = tcgetpgrp(stream).is_ok() && tcgetpgrp(terminal).is_ok();
    isatty(stream) && (both_control_us || device(stream) == device(terminal.as_fd()))
}

/// A terminal that does not control this process has no background for it.
pub(super) fn is_foreground(terminal: &File) -> bool {
    tcgetpgrp(terminal).ok().is_none_or(|group| group == rustix::process::getpgrp())
}

/// A pseudo-terminal of `terminal`'s size, as its reading and its writing end. Programs that write
/// to a pipe instead would hold their lines back, and drop their colours.
pub(super) fn imitation_of(terminal: &File) -> io::Result<(File, File)> {
    let reader = File::from(openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?);
    fcntl_setfd(&reader, FdFlags::CLOEXEC)?;
    grantpt(&reader)?;
    unlockpt(&reader)?;
    let writer = open_device(&ptsname(&reader, Vec::new())?, OFlags::WRONLY)?;
    let mut modes = tcgetattr(&writer)?;
    modes.make_raw();
    tcsetattr(&writer, OptionalActions::Now, &modes)?;
    copy_size(terminal, &reader);
    Ok((reader, writer))
}

pub(super) fn copy_size(from: &File, to: &File) {
    _ = tcgetwinsize(from).and_then(|size| tcsetwinsize(to, size));
}
