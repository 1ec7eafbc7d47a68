//! A host program for `tests/it/hosts.rs`. The file `case` in its working directory says how it
//! starts, and every run of its `main` adds a line to the file `runs`.

#![allow(clippy::unwrap_used, clippy::panic, unreachable_pub, unsafe_code)]

#[cfg(target_os = "linux")]
mod commands;

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    use std::fs::{self, File, Permissions};
    use std::io::Write;
    use std::os::unix::fs::{PermissionsExt, chown};
    use std::thread;

    use tenure_process::init;

    #[tokio::main]
    async fn run(first_line: fn()) {
        first_line();
        commands::start_and_stop().await;
    }

    /// Stands for a shared library's constructor, which runs before any of the executable's.
    #[used]
    #[unsafe(link_section = ".init_array.00001")]
    static CONSTRUCTOR: extern "C" fn() = {
        extern "C" fn construct() {
            match fs::read_to_string("case").unwrap_or_default().as_str() {
                "a library starts a thread" => drop(thread::spawn(thread::park)),
                "a library is gone" if fs::exists("runs").unwrap() => std::process::exit(127),
                _ => {}
            }
        }
        construct
    };

    writeln!(File::options().append(true).create(true).open("runs").unwrap(), "main").unwrap();
    let set_mode = |mode| fs::set_permissions("host", Permissions::from_mode(mode)).unwrap();
    match fs::read_to_string("case").unwrap().as_str() {
        "init before the runtime" => init(),
        "init under tokio::main" => return run(init),
        "init twice, after a thread" => {
            thread::spawn(thread::park);
            init();
            return run(init);
        }
        "replaced" => {
            fs::remove_file("host").unwrap();
            fs::copy("/bin/false", "host").unwrap();
        }
        "no longer executable" => set_mode(0o600),
        "set-id" => {
            chown("host", None, Some(65534)).unwrap();
            set_mode(0o2755);
        }
        "no init" | "a library starts a thread" | "a library is gone" => {}
        other => panic!("no such case: {other}"),
    }
    run(|| {});
}
