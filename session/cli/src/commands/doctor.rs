use std::{env, fs};

use rustix::process::geteuid;
use tenure::{Backend, SpawnError};
use tenure_process::{Command, Sandbox, Support, tracking};

use crate::flags::BackendChoice;
use crate::{Failure, terminal};

const APPARMOR_PROFILE: &str = include_str!("../../apparmor/tenure");
const APPARMOR_EXECUTABLE: &str = "/usr/local/bin/tenure";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The back end to try
    #[arg(long, value_name = "BACKEND", default_value = "auto")]
    sandbox: BackendChoice,
    /// Print the AppArmor profile that lets this executable use namespaces
    #[arg(long, conflicts_with = "sandbox")]
    apparmor: bool,
}

/// Exits with 0 only if guests can be confined.
pub(crate) async fn execute(args: &Args) -> Result<u8, Failure> {
    if args.apparmor {
        return print_apparmor_profile().map(|()| 0);
    }
    let support = Support::detect();
    let backend = try_a_command(support, args.sandbox.into()).await;
    let mut rows = vec![("processes", tracking().to_string())];
    rows.push(match &backend {
        Ok(backend) => (
            "sandbox",
            format!("{backend}, with Landlock ABI {} and seccomp", support.landlock_abi),
        ),
        Err(refusal) => ("sandbox", refusal.to_string()),
    });
    if support.seccomp && support.landlock_abi > 0 {
        match support.choose(Some(Backend::Namespaces)) {
            Ok(_) => {
                rows.push(("namespaces", "work: a trial made them, and mounted in them".into()))
            }
            Err(SpawnError::Sandbox(fault)) => {
                let remedy =
                    remedy(&fault, |name| fs::read_to_string(format!("/proc/{name}")).ok());
                rows.extend([("namespaces", fault), ("to enable", remedy.into())]);
            }
            Err(error) => return Err(Failure::own(error)),
        }
    }
    if let Ok(backend) = backend {
        rows.extend(what_holds(backend, support).map(|(topic, text)| (topic, text.to_owned())));
    }
    rows.iter().try_for_each(|(topic, text)| terminal::print(format!("{topic:13} {text}")))?;
    Ok(u8::from(backend.is_err()))
}

/// A container may let the kernel answer for Landlock, and still keep a process from using it.
async fn try_a_command(support: Support, wanted: Option<Backend>) -> Result<Backend, SpawnError> {
    let mut settings = tenure::SandboxSettings::default();
    let backend = *settings.backend.insert(support.choose(wanted)?);
    let sandbox = Sandbox::new().settings(settings);
    let status =
        Command::new("/bin/sh").current_dir("/").sandbox(sandbox).spawn().await?.wait().await;
    match status {
        Ok(status) if status.success() => Ok(backend),
        Ok(status) => Err(SpawnError::Sandbox(format!("a confined shell failed with {status}"))),
        Err(error) => Err(SpawnError::Sandbox(format!("a confined shell was lost: {error}"))),
    }
}

/// The one step that would let namespaces work. `proc` reads a file of `/proc`.
fn remedy(fault: &str, proc: impl Fn(&str) -> Option<String>) -> &'static str {
    let is = |name: &str, value: &str| proc(name).is_some_and(|text| text.trim() == value);
    let is_filtered =
        proc("self/status").is_some_and(|it| it.lines().any(|it| it == "Seccomp:\t2"));
    if is("sys/user/max_user_namespaces", "0") {
        "sudo sysctl user.max_user_namespaces=16384"
    } else if is("sys/kernel/unprivileged_userns_clone", "0") {
        "sudo sysctl kernel.unprivileged_userns_clone=1"
    } else if fault.contains("/proc") {
        "start the container with --security-opt systempaths=unconfined"
    } else if is_filtered {
        "start the container with --security-opt seccomp=unconfined --security-opt \
         apparmor=unconfined --security-opt systempaths=unconfined"
    } else if is("sys/kernel/apparmor_restrict_unprivileged_userns", "1") {
        "tenure doctor --apparmor | sudo tee /etc/apparmor.d/tenure | sudo apparmor_parser -r"
    } else {
        "run Tenure outside any chroot, on Linux 5.15 or later with user namespaces"
    }
}

fn what_holds(
    backend: Backend,
    support: Support,
) -> impl Iterator<Item = (&'static str, &'static str)> {
    const SAMPLED: &str = "sampled ten times a second; a tree that is over it is killed";
    let is_isolated = backend == Backend::Namespaces;
    let either = |isolated, shared| if is_isolated { isolated } else { shared };
    let signals = if support.scopes_signals() { "within a tree" } else { "none can be sent" };
    let counted = if geteuid().is_root() { SAMPLED } else { "kept by the kernel" };
    let broker = match support.has_broker() {
        true => "what is refused is known, and Git can commit",
        false => {
            "none, because of an outer sandbox or Yama: Git cannot commit, and refusals go unnoted"
        }
    };
    [
        (
            "files",
            either(
                "only what is granted is visible",
                "contents and modes are confined; names are visible",
            ),
        ),
        (
            "private",
            either("HOME, /tmp, /dev/shm, /proc, terminals and loopback", "HOME and TMPDIR alone"),
        ),
        ("signals", either("within a tree", signals)),
        ("broker", broker),
        ("process limit", either(counted, SAMPLED)),
        ("memory limit", SAMPLED),
        ("temp limit", either("kept by the kernel", "none: the private folder is on disk")),
        ("killed reaper", either("ends its whole tree", "ends only the first process")),
    ]
    .into_iter()
}

fn print_apparmor_profile() -> Result<(), Failure> {
    let executable = env::current_exe().map_err(Failure::own)?;
    // AppArmor would take any other character for a pattern, or for the end of the path.
    let is_plain = |c: char| c.is_alphanumeric() || "/._-+ ".contains(c);
    let Some(path) = executable.to_str().filter(|path| path.chars().all(is_plain)) else {
        let problem =
            format!("a profile cannot name {executable:?}; move it to {APPARMOR_EXECUTABLE}");
        return Err(Failure::own(problem));
    };
    terminal::print(APPARMOR_PROFILE.replace(APPARMOR_EXECUTABLE, path).trim_end())
}

#[cfg(test)]
mod tests {
    use super::remedy;

    #[test]
    fn the_remedy_fits_what_the_machine_says() {
        let apparmor = ("sys/kernel/apparmor_restrict_unprivileged_userns", "1\n");
        for (fault, files, words) in [
            ("not used", &[apparmor][..], "--apparmor"),
            ("cannot be made", &[apparmor, ("self/status", "Seccomp:\t2\n")], "seccomp=unconfined"),
            ("a new /proc cannot be mounted", &[], "with --security-opt systempaths"),
            (
                "cannot be made",
                &[("sys/kernel/unprivileged_userns_clone", "0\n")],
                "userns_clone=1",
            ),
            ("cannot be made", &[("self/status", "Seccomp:\t0\n")], "chroot"),
        ] {
            let proc = |name: &str| files.iter().find(|it| it.0 == name).map(|it| it.1.to_owned());
            assert!(remedy(fault, proc).contains(words), "{words}");
        }
    }
}
