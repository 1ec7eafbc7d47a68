//! The paths for other machines, taken on this one.

use std::fs;
use std::os::unix::net::UnixListener;

use tokio::io::AsyncReadExt;

use crate::{
    Access, Backend, Command, Network, Sandbox, SandboxSettings, SpawnError, Stdio, Support,
};

const BOTH: [Backend; 2] = [Backend::Namespaces, Backend::Landlock];

fn on(backend: Backend, machine: Support) -> Sandbox {
    let settings = SandboxSettings { backend: Some(backend), ..SandboxSettings::default() };
    Sandbox { pretended: Some(machine), ..Sandbox::new() }.settings(settings)
}

fn with_abi(landlock_abi: u32) -> Support {
    Support { landlock_abi, ..Support::detect() }
}

async fn python(sandbox: Sandbox, cwd: &std::path::Path, code: &str) -> Result<bool, SpawnError> {
    let prelude = "import asyncio, os, socket, unittest
denied = lambda: unittest.TestCase().assertRaises(OSError)
";
    let python =
        Command::new("python3").args(["-c", &format!("{prelude}{code}")]).inherit_env(["PATH"]);
    let python =
        python.current_dir(cwd).stderr(Stdio::Piped).sandbox(sandbox.program("python3", "/"));
    let (mut child, mut complaint) = (python.spawn().await?, String::new());
    child.stderr.take().unwrap().read_to_string(&mut complaint).await.unwrap();
    eprint!("{complaint}");
    Ok(child.wait().await?.success())
}

#[tokio::test]
async fn an_older_landlock_is_made_up_for_by_denying_more() {
    let folder = tempfile::tempdir().unwrap();
    let _listener = UnixListener::bind(folder.path().join("socket")).unwrap();
    let code = "asyncio.run(asyncio.sleep(0))
with denied(): os.kill(os.getppid(), 0)
with denied(): socket.socket(socket.AF_UNIX).connect('socket')
with denied(): os.listdir('/')";
    for network in [Network::UnixListen, Network::Open] {
        let sandbox = on(Backend::Landlock, with_abi(3)).network(network);
        assert!(python(sandbox, folder.path(), code).await.unwrap(), "{network:?}");
    }
}

#[tokio::test]
async fn with_namespaces_the_first_landlock_is_enough() {
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    let top = folder.path().canonicalize().unwrap();
    let _listener = UnixListener::bind(top.join("socket")).unwrap();
    fs::write(top.join("secret"), "").unwrap();
    fs::write(top.join("frozen"), "").unwrap();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let code = format!(
        "os.makedirs('a/b'); os.rename('a/b', 'b'); os.rmdir('a'); os.rmdir('b')
own = socket.create_server('/tmp/own', family=socket.AF_UNIX); socket.socket(socket.AF_UNIX).connect('/tmp/own')
socket.create_connection(('127.0.0.1', {port}))
with denied(): socket.socket(socket.AF_UNIX).connect('socket')
with denied(): open('secret')
with denied(): os.truncate('frozen', 1)
with denied(): open('/proc/1/environ')"
    );
    for abi in [1, 2, 4] {
        let sandbox =
            on(Backend::Namespaces, with_abi(abi)).write(&top).network(Network::TcpPort(port));
        let sandbox = sandbox
            .withhold(top.join("secret"), Access::Read)
            .withhold(top.join("frozen"), Access::Write);
        assert!(python(sandbox.clone(), &top, &code).await.unwrap(), "{abi}");
        let reserving = sandbox.withhold(top.join("later"), Access::Write);
        assert!(
            python(reserving, &top, &format!("{code}\nwith denied(): os.mkdir('later')"))
                .await
                .unwrap(),
            "{abi}"
        );
    }
}

#[tokio::test]
async fn without_a_broker_what_it_would_do_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    fs::create_dir(top.join("old")).unwrap();
    fs::write(top.join("frozen"), "").unwrap();
    let _listener = UnixListener::bind(top.join("socket")).unwrap();
    let code = "open('old/file', 'w')
with denied(): os.mkdir('later')
with denied(): os.chmod('frozen', 0o600)
with denied(): socket.socket(socket.AF_UNIX).connect('socket')";
    let machine = Support { listener: None, ..Support::detect() };
    for backend in BOTH {
        let sandbox = on(backend, machine)
            .write(&top)
            .withhold(top.join("later"), Access::Write)
            .withhold(top.join("frozen"), Access::Write);
        assert!(python(sandbox, &top, code).await.unwrap(), "{backend}");
    }
    let one_port = on(Backend::Landlock, machine).network(Network::TcpPort(1));
    assert!(matches!(python(one_port, &top, "").await, Err(SpawnError::Sandbox(_))));
}

#[tokio::test]
async fn a_command_is_refused_where_its_sandbox_cannot_be_had() {
    for backend in BOTH {
        let refusal = python(on(backend, with_abi(0)), "/".as_ref(), "").await;
        assert!(matches!(refusal, Err(SpawnError::Sandbox(_))));
    }
}

#[tokio::test]
async fn under_an_older_landlock_a_file_from_the_host_stays_read_only() {
    let input = tempfile::NamedTempFile::new_in("/var/tmp").unwrap();
    fs::write(&input, "kept").unwrap();
    let script = "echo lost >/dev/stdin; python3 -c \"import os; os.truncate('/dev/stdin', 0)\"
        python3 -c \"import os; os.open('/dev/stdin', os.O_TRUNC)\"; cat";
    for abi in [1, 2] {
        let shell = Command::new("sh").args(["-c", script]).env("PATH", "/usr/bin:/bin");
        let shell = shell.stdin(Stdio::Fd(fs::File::open(&input).unwrap().into()));
        let shell = shell.sandbox(on(Backend::Namespaces, with_abi(abi))).spawn().await.unwrap();
        assert!(shell.wait().await.unwrap().success());
        assert_eq!(fs::read_to_string(&input).unwrap(), "kept", "{abi}");
    }
}

#[tokio::test]
async fn where_a_signal_restarts_a_brokered_call_it_is_not_made_twice() {
    let folder = tempfile::tempdir().unwrap();
    let top = folder.path().canonicalize().unwrap();
    let listener = Some(libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32);
    let sandbox = on(Backend::Namespaces, Support { listener, ..Support::detect() }).write(&top);
    let code = "import signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.0005, 0.0005)
for _ in range(1000): os.mkdir('a'); os.rename('a', 'b'); os.rmdir('b')
signal.setitimer(signal.ITIMER_REAL, 0)";
    assert!(python(sandbox.withhold(top.join("later"), Access::Write), &top, code).await.unwrap());
}
