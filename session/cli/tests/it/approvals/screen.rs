//! A `tenure` in the foreground of a real pseudo-terminal, and the person in front of it.

use std::fs::File;
use std::io::{Read, Write};
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::support::Running;

pub struct Screen {
    pub host: Running,
    pub keyboard: File,
    chunks: Receiver<Vec<u8>>,
    unread: Vec<u8>,
}

impl Screen {
    pub fn start(tenure: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = File::from(openpt(flags).unwrap());
        grantpt(&keyboard).and_then(|()| unlockpt(&keyboard)).unwrap();
        let name = ptsname(&keyboard, Vec::new()).unwrap();
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let terminal = rustix::fs::open(&*name, flags, Mode::empty()).unwrap();

        tcsetwinsize(&keyboard, Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();

        let mut command = Command::new("setsid");
        command.arg("--ctty").arg(tenure.get_program()).args(tenure.get_args());
        command.envs(tenure.get_envs().map(|(name, value)| (name, value.unwrap())));
        command.current_dir(tenure.get_current_dir().unwrap());
        command.stdin(terminal.try_clone().unwrap()).stdout(terminal.try_clone().unwrap());
        let host = Running(command.stderr(terminal).spawn().unwrap());

        let (show, chunks) = mpsc::channel();
        let mut display = keyboard.try_clone().unwrap();
        std::thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = display.read(&mut chunk) {
                drop(show.send(chunk[..length].to_vec()));
            }
        });
        Self { host, keyboard, chunks, unread: Vec::new() }
    }

    /// All that appears from where the last look ended, up to and including `text`.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        let mut searched = 0;
        loop {
            let mut windows = self.unread[searched..].windows(text.len());
            if let Some(at) = windows.position(|it| it == text.as_bytes()) {
                let seen = self.unread.drain(..searched + at + text.len()).collect();
                return String::from_utf8(seen).unwrap();
            }
            searched = self.unread.len().saturating_sub(text.len());
            match self.chunks.recv_timeout(Duration::from_secs(60)) {
                Ok(chunk) => self.unread.extend(chunk),
                Err(_) => panic!("no {text:?} in {:?}", String::from_utf8_lossy(&self.unread)),
            }
        }
    }

    #[track_caller]
    pub fn prompt(&mut self) -> String {
        self.until("[n] no: ")
    }

    pub fn press(&mut self, keys: &str) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    /// The exit status, and all that is still to be seen.
    pub fn finish(mut self) -> (Option<i32>, String) {
        let status = self.host.status();
        self.unread.extend(self.chunks.iter().flatten());
        (status, String::from_utf8(self.unread).unwrap())
    }
}
