//! An interactive shell in a real terminal emulator, and what its screen shows.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::support::{Finished, Project, TENURE};

pub struct Tmux<'a>(&'a Project);

impl<'a> Tmux<'a> {
    /// A server of its own, with a shell in which `tenure` is the one under test.
    pub fn start(project: &'a Project) -> Self {
        Self::start_by(project, project.program("tmux"))
    }

    /// The server, and so the shell, runs where `server` does and with its environment.
    pub fn start_by(project: &'a Project, server: Command) -> Self {
        let tmux = Self(project);
        project.write("../rc", format!("PS1='$ '; unset HISTFILE; alias tenure='{TENURE}'"));
        let args = ["new-session", "-d", "-x80", "-y24", "bash", "--rcfile", "../rc"];
        Finished::of(tmux.with_socket(server).args(args)).success();
        tmux.until("$");
        tmux
    }

    pub fn run(&self, args: &[&str]) -> String {
        Finished::of(self.command().args(args)).success().to_owned()
    }

    fn command(&self) -> Command {
        self.with_socket(self.0.program("tmux"))
    }

    fn with_socket(&self, mut tmux: Command) -> Command {
        tmux.env("LC_ALL", "C.UTF-8").args(["-f", "/dev/null", "-S"]).arg(self.0.beside("tmux"));
        tmux
    }

    /// Presses keys by their names in tmux, such as `C-z`.
    pub fn press(&self, key: &str) {
        self.run(&["send-keys", key]);
    }

    pub fn enter(&self, line: &str) {
        self.run(&["send-keys", "-l", &format!("{line}\r")]);
    }

    /// The screen's text, once it holds `text`.
    #[track_caller]
    pub fn until(&self, text: &str) -> String {
        self.until_shown(&["capture-pane", "-p"], |screen| screen.contains(text))
    }

    #[track_caller]
    pub fn until_gone(&self, text: &str) {
        self.until_shown(&["capture-pane", "-p"], |screen| !screen.contains(text));
    }

    /// Every cell with its style, the cursor and the modes.
    pub fn state(&self) -> String {
        self.run(&Self::STATE)
    }

    #[track_caller]
    pub fn until_state(&self, state: &str) {
        self.until_shown(&Self::STATE, |now| now == state);
    }

    /// The modes alone.
    pub fn modes(&self) -> String {
        self.run(&["display", "-p", Self::MODES])
    }

    const MODES: &'static str = "alternate #{alternate_on} cursor #{cursor_flag} mouse \
        #{mouse_any_flag}#{mouse_sgr_flag} keys #{keypad_cursor_flag}#{keypad_flag} wrap \
        #{wrap_flag} insert #{insert_flag} region #{scroll_region_upper}-#{scroll_region_lower}";
    const STATE: [&'static str; 10] = [
        "capture-pane",
        "-pe",
        ";",
        "display",
        "-p",
        "#{cursor_x},#{cursor_y}",
        ";",
        "display",
        "-p",
        Self::MODES,
    ];

    #[track_caller]
    fn until_shown(&self, args: &[&str], holds: impl Fn(&str) -> bool) -> String {
        let began = Instant::now();
        loop {
            let shown = self.run(args);
            if holds(&shown) {
                return shown;
            }
            assert!(began.elapsed() < Duration::from_secs(60), "it stays at:\n{shown}");
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        drop(self.command().arg("kill-server").output());
    }
}
