//! Random lines, judged and then really run: nothing may happen that was not judged.

use std::cell::{Cell, RefCell};
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use proptest::prelude::*;
use proptest::sample::select;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tenure_testkit::Seeded;

use crate::support::{Host, write};

const WORDS: &[&str] = &[
    "x",
    "y",
    "'x y'",
    "\"x;b\"",
    "\\;",
    "x\\ y",
    "''",
    "$V",
    "\"$V\"",
    "${V}",
    "$?",
    "é",
    "x#y",
    "'\"'",
    "\"'\"",
    "\"\\\"\"",
    "'$(b)'",
    "\"\\$(b)\"",
    "{}",
    "V=x",
    "2",
    "if",
    "!",
    "\\\n",
    "~",
];
const REDIRECTIONS: &[&str] =
    &[">f", "> g", ">>f", "<in", "2>f", "2>&1", ">|g", ">'f g'", ">/dev/null", "<&-", ">d/f"];
const JOINTS: &[&str] = &["; ", " && ", "||", " | ", "\n", " & ", " #b\n", ";", "|\n"];
/// What is dropped into a sound line, at any place, to find where parser and shell disagree.
const NOISE: &[&str] = &[
    " ", "\n", "\t", "\r", "\\", "\\\n", "'", "\"", "`", "$", "#", ";", "&", "|", "<", ">", "(",
    ")", "{", "}", "$(", "<<", "<<E", "\nE\n", "E", "-", "=", "*", "!", "1", " b ", ">h", "\u{a0}",
    "[", "\u{b}", "${", "\\ ", " cd d;", ",", "]",
];

fn sound_line() -> impl Strategy<Value = String> {
    let text = |choices: &'static [&'static str]| select(choices).prop_map(str::to_owned);
    let command = move |word: BoxedStrategy<String>| {
        let rest = prop::collection::vec(prop_oneof![3 => word, 1 => text(REDIRECTIONS)], 0..4);
        (text(&["", "", "", "V=b ", ">f ", "! "]), text(&["a", "b", "c", "'a'", "\\b"]), rest)
            .prop_map(|(before, program, rest)| format!("{before}{program} {}", rest.join(" ")))
    };
    command(text(WORDS).boxed()).prop_recursive(3, 8, 2, move |inner| {
        let around = |forms: &'static [&'static str]| {
            (select(forms), inner.clone()).prop_map(|(form, line)| form.replace('@', &line))
        };
        prop_oneof![
            (inner.clone(), text(JOINTS), inner.clone()).prop_map(|(a, joint, b)| a + &joint + &b),
            around(&["( @ )", "{ @\n} >g", "if a; then @\nfi", "if a; then c; else @\nfi"]),
            around(&["a <<E\nb >h\nE\n@", "a <<'E' | c\n$(b) '\nE\n@", "a <<-E\n\tb\n\tE\n@"]),
            command(around(&["$( @ )", "\"x$( @\n)\""]).boxed()),
        ]
    })
}

fn line() -> impl Strategy<Value = String> {
    let noise = prop::collection::vec((any::<prop::sample::Index>(), select(NOISE)), 0..3);
    (sound_line(), noise).prop_map(|(mut line, noise)| {
        for (place, text) in noise {
            line.insert_str(line.floor_char_boundary(place.index(line.len() + 1)), text);
        }
        line
    })
}

/// Runs `line` as the handler would, and returns each program and file as a resource. The programs
/// note their own arguments, and the system tells which files were opened.
fn observe(shell: &str, line: &str, tools: &Path, watch: &OwnedFd) -> Vec<String> {
    // A folder of its own, since the news of a closed file can come after its process has gone.
    let root = tempfile::tempdir().unwrap();
    let folders = ["", "d/"].map(|name| {
        write(&root.path().join(name).join("in"), "");
        (inotify::add_watch(watch, root.path().join(name), WatchFlags::CLOSE).unwrap(), name)
    });
    fs::write(tools.join("runs"), "").unwrap();
    // Every process inherits descriptor 9, so the output ends only with the last of them.
    let mut command = Command::new("/bin/sh");
    command.args(["-c", "exec \"$@\" 9>&2", "sh"]).arg(tools.join(shell).join("sh"));
    command.args(["-fc", "--", line]).current_dir(&root).stdin(Stdio::null());
    command.env_clear().env("PATH", tools).env("V", "b >h").env("HOME", "x").output().unwrap();

    let runs = fs::read_to_string(tools.join("runs")).unwrap();
    let argvs = runs.split_terminator("\u{1}\0").map(|run| run.split_terminator('\0'));
    let programs = argvs.map(|argv| tenure_exec::command_resource(&argv.collect::<Vec<_>>()));
    let mut events: Vec<_> = programs.map(|program| program.to_string()).collect();
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut closings = inotify::Reader::new(watch, &mut buffer);
    while let Ok(closing) = closings.next() {
        let access =
            if closing.events().contains(ReadFlags::CLOSE_WRITE) { "write" } else { "read" };
        let Some((_, folder)) = folders.iter().find(|it| it.0 == closing.wd()) else { continue };
        let name = closing.file_name().map(|name| name.to_str().unwrap());
        events.extend(name.map(|name| format!("fs.{access}:{folder}{name}")));
    }
    events
}

#[tokio::test]
async fn g10_all_that_a_real_shell_runs_and_opens_was_judged() {
    let host = Host::new(&["exec.run", "exec.env", "fs.*"]);
    let tools = host.root.with_file_name("tools");
    let note = "printf '%s\\0' \"${0##*/}\" \"$@\" '\u{1}' >>\"${0%/*}/runs\"";
    write(&tools.join("note"), &format!("#!/bin/dash\n{note}\n"));
    host.set_up(
        "cd ../tools; for name in a b c x y E; do cp note $name; chmod +x $name; done
         for shell in dash bash; do mkdir $shell; ln -s /bin/$shell $shell/sh; done",
    );
    let watch = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).unwrap();

    let (ran, happened) = (Cell::new(0), RefCell::new(Vec::new()));
    let seeded = Seeded::cases(300);
    seeded.check(line(), |line| {
        let Ok(parts) = host.judged(&line) else { return Ok(()) };
        let is_judged = |event: &String| {
            parts.iter().any(|(part, _)| match part.strip_suffix('…') {
                Some(start) => format!("{event} ").starts_with(start),
                None => part == event,
            })
        };
        ran.set(ran.get() + 1);
        for shell in ["dash", "bash"] {
            for event in observe(shell, &line, &tools, &watch) {
                prop_assert!(is_judged(&event), "{shell} did {event:?}, but judged was {parts:?}");
                happened.borrow_mut().push(event);
            }
        }
        Ok(())
    });
    let count = |kind| happened.borrow().iter().filter(|event| event.starts_with(kind)).count();
    let (ran, seen) = (ran.get(), ["exec.run", "fs.read", "fs.write"].map(count));
    println!("{ran} lines were judged; programs, reads and writes seen: {seen:?}");
    assert!(seeded.count() < 100 || ran > seeded.count() / 4 && !seen.contains(&0));
}
