use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};

use tenure_process::{Access, Command, Network, Sandbox, Stdio};

use crate::ending::SCATTERED;
use crate::support::*;
use crate::terminal::inner_host_on_a_terminal;

/// `with denied():` passes only if its block fails for want of permission. With namespaces it may
/// also fail because what it is after cannot be seen from inside.
pub fn python(sandbox: Sandbox, code: &str) -> Command {
    let prelude = "import contextlib, ctypes, errno, os, socket, sys, unittest
@contextlib.contextmanager
def fails(*codes):
    with unittest.TestCase().assertRaises(OSError) as caught: yield
    assert caught.exception.errno in codes, caught.exception
forbidden = lambda: fails(errno.EPERM, errno.EACCES)
isolated = os.getppid() == 1
unseen = (errno.ENOENT, errno.EROFS, errno.ESRCH, errno.ECONNREFUSED) if isolated else ()
denied = lambda: fails(errno.EPERM, errno.EACCES, *unseen)
libc = ctypes.CDLL(None, use_errno=True)
def call(result):
    if result < 0: raise OSError(ctypes.get_errno(), 'failed')
";
    confined("python3", sandbox).args(["-c", &format!("{prelude}{code}")])
}

pub fn confined(program: &str, sandbox: Sandbox) -> Command {
    let command = Command::new(program).sandbox(sandbox.program(program, "."));
    command.inherit_env(["PATH"]).stderr(Stdio::Inherit)
}

#[test]
fn python_and_asyncio_work() {
    in_every_sandbox(async {
        let code = "
import asyncio, getpass, sqlite3, ssl, subprocess, tempfile, uuid
async def main():
    child = await asyncio.create_subprocess_exec(sys.executable, '-c', 'print(6 * 7)', stdout=-1)
    print((await child.communicate())[0].decode().strip(), await asyncio.to_thread(int, '1'))
asyncio.run(main())
ssl.create_default_context(), getpass.getuser(), uuid.uuid4()
with tempfile.NamedTemporaryFile() as file: sqlite3.connect(file.name).execute('create table t(a)')
open(os.path.expanduser('~/note'), 'w').close()";
        assert_eq!(output(python(sandbox(), code)).await, "42 1\n");
    });
}

#[test]
fn node_works_and_is_confined() {
    in_every_sandbox(async {
        let code = "const fs = require('fs');
            const said = require('child_process').execFileSync('echo', ['hello']);
            fs.promises.writeFile(require('os').tmpdir() + '/a', said)
              .then(() => fs.promises.readdir('/var'))
              .catch(error => console.log(String(said).trim(), error.code, error.path));";
        let node = confined("node", sandbox()).args(["-e", code]);
        let error = if has_namespaces() { "ENOENT" } else { "EACCES" };
        assert_eq!(output(node).await, format!("hello {error} /var\n"));
    });
}

#[test]
fn a_shell_works_with_its_streams_by_name() {
    in_every_sandbox(async {
        let log = tempfile::NamedTempFile::new().unwrap();
        let stream = File::options().append(true).open(log.path()).unwrap();
        let script = r#"set -e; cat <(echo a) - <<<b >"$(mktemp)"; cat $TMPDIR/tmp.* >/dev/stdout
            echo c >/dev/stderr; head -c1 /dev/urandom >/dev/null; ! cat /dev/fd/3 3>&2 2>&-"#;
        let bash = confined("bash", sandbox()).args(["-c", script]);
        assert_eq!(output(bash.stderr(Stdio::Fd(stream.into()))).await, "a\nb\n");
        assert_eq!(fs::read_to_string(log.path()).unwrap(), "c\n");
    });
}

#[test]
fn files_are_reached_only_as_granted() {
    in_every_sandbox(async {
        let top = tempfile::tempdir().unwrap();
        let at = |name: &str| top.path().join(name);
        for name in ["read", "write", "drop", "secret"] {
            fs::create_dir(at(name)).unwrap();
            fs::write(at(name).join("file"), "text").unwrap();
        }
        symlink(at("secret"), at("planted")).unwrap();
        let sandbox = sandbox().read(at("read")).write(at("write")).read(at("missing"));
        let sandbox = sandbox
            .allow_unless_linked(at("drop").canonicalize().unwrap(), Access::Write)
            .allow_unless_linked(at("planted"), Access::Read)
            .allow_unless_linked(at("planted/file"), Access::Read);
        let code = "
assert open('read/file').read() == 'text' and os.listdir('read') == ['file']
os.mkdir('write/new'); os.rename('write/file', 'write/new/file'); open('drop/new', 'w')
os.symlink('../secret/file', 'write/link')
for path in 'secret/file', 'drop/file', 'write/link', 'planted/file', '/proc/1/environ':
    with denied(): open(path)
for path in 'drop', 'secret', '/var', *(() if isolated else ('.', '/', '/etc', '/proc', '/tmp', '/dev')):
    with denied(): os.listdir(path)
for path in 'read/file', 'read/new', 'secret/file', 'new':
    with denied(): open(path, 'a')
with denied(): os.truncate('read/file', 0)
with denied(): os.remove('read/file')
with unittest.TestCase().assertRaises(OSError): os.link('secret/file', 'write/hard')
with denied(): os.open('/etc/shadow', os.O_RDONLY)";
        output(python(sandbox, code).current_dir(top.path())).await;
        assert!(at("write/new/file").exists() && at("drop/new").exists());
    });
}

#[test]
fn a_program_outside_the_sandbox_is_not_run() {
    in_every_sandbox(async {
        let folder = tempfile::tempdir().unwrap();
        let program = folder.path().join("true");
        fs::copy(tenure_process::find_program("true").unwrap(), &program).unwrap();
        let error = Command::new(&program).sandbox(sandbox()).spawn().await.unwrap_err();
        assert_eq!(error.exit_code(), 126);
        assert!(error.to_string().contains("sandbox"), "{error}");
    });
}

#[test]
fn other_processes_are_out_of_reach_and_no_capability_is_left() {
    in_every_sandbox(async {
        let mut bystander = std::process::Command::new("sleep").arg("300").spawn().unwrap();
        let key = bystander.id().cast_signed();
        // SAFETY: The call takes no memory.
        let segment = unsafe { libc::shmget(key, 4096, libc::IPC_CREAT | 0o666) };
        assert!(segment >= 0);
        let code = format!(
            "
import resource, subprocess
PTRACE_SEIZE, IO_URING_SETUP = 0x4206, 425
for pid in os.getppid(), {}:
    with denied(): os.kill(pid, 0)
    with denied(): call(libc.ptrace(PTRACE_SEIZE, pid, 0, 0))
    with denied(): resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with forbidden(): call(libc.syscall(IO_URING_SETUP, 1, 0))
with denied(): call(libc.shmctl({segment}, 0, 0)) if not isolated else call(libc.shmget({key}, 0, 0))
header, sets = (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(*[1] * 6)
call(libc.capget(header, sets))
assert not any(sets)",
            bystander.id()
        );
        output(python(sandbox(), &code)).await;
        // SAFETY: Removing a segment takes no memory.
        assert_eq!(unsafe { libc::shmctl(segment, libc::IPC_RMID, std::ptr::null_mut()) }, 0);
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}

#[test]
fn no_user_namespace_brings_capabilities_back() {
    in_every_sandbox(async {
        let (clone, clone3, flag) = (libc::SYS_clone, libc::SYS_clone3, libc::CLONE_NEWUSER);
        let code = format!(
            "
import errno
with forbidden(): call(libc.unshare({flag}))
with forbidden(): call(libc.syscall({clone}, {flag}, 0, 0, 0, 0))
assert libc.syscall({clone3}, 0, 0) < 0 and ctypes.get_errno() == errno.ENOSYS"
        );
        output(python(sandbox(), &code)).await;
    });
}

#[test]
fn a_confined_tree_still_ends_whole() {
    in_every_sandbox(async {
        let child = ready(sh(SCATTERED).sandbox(sandbox()).grace(FOREVER), 4).await;
        child.tree().terminate();
        child.wait().await.unwrap();
    });
}

#[test]
fn a_guest_uses_its_terminal_but_cannot_type_into_it() {
    in_every_sandbox(async {
        if !is_inner_host() {
            let (mut host, _keyboard) = inner_host_on_a_terminal();
            return assert!(host.wait().unwrap().success());
        }
        let code = "
import fcntl, termios
for terminal in 0, open('/dev/tty'), open('/dev/stdin'):
    termios.tcgetattr(terminal)
    for request in termios.TIOCSTI, termios.TIOCLINUX:
        with forbidden(): fcntl.ioctl(terminal, request, b'x')";
        output(python(sandbox(), code).share_terminal().stdin(Stdio::Inherit)).await;
    });
}

/// Servers of the test's own, and Python functions that try each of them.
struct Servers {
    tcp: TcpListener,
    code: String,
    _rest: (TcpListener, UdpSocket, UnixListener, UnixListener, tempfile::TempDir),
}

impl Servers {
    fn start() -> Self {
        let [tcp, other] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        let unix = UnixListener::bind(&path).unwrap();
        let name = SocketAddr::from_abstract_name(path.to_str().unwrap()).unwrap();
        let hidden = UnixListener::bind_addr(&name).unwrap();
        let ports = [tcp.local_addr(), other.local_addr(), udp.local_addr()];
        let ports = ports.map(|address| address.unwrap().port());
        let code = format!(
            "
first, second, third = (('127.0.0.1', port) for port in {ports:?})
tcp = lambda address=first: socket.socket().connect(address)
def udp():
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.connect(third); sender.send(b'x'); sender.send(b'x') # The second hears of a refusal.
for address in {path:?}, '\\0' + {path:?}:
    with denied(): socket.socket(socket.AF_UNIX).connect(address)
for kind in socket.SOCK_DGRAM, socket.SOCK_RAW:
    with denied(): socket.socketpair(type=kind)
socket.socketpair()
"
        );
        Self { tcp, code, _rest: (other, udp, unix, hidden, folder) }
    }

    fn python(&self, network: Network, code: &str) -> Command {
        let sandbox = sandbox().network(network).write(self._rest.4.path());
        python(sandbox, &format!("{}{code}", self.code))
    }
}

#[test]
fn by_default_there_is_no_socket_but_the_one_passed() {
    in_every_sandbox(async {
        let code = "
with denied(): tcp()
with denied(): udp()
os.write(3, b'hello')";
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        output(Servers::start().python(Network::None, code).pass_fd(3, theirs)).await;
        let mut text = String::new();
        ours.read_to_string(&mut text).unwrap();
        assert_eq!(text, "hello");
    });
}

#[test]
fn a_unix_listener_is_reached_but_reaches_nobody() {
    in_every_sandbox(async {
        let code = "
with denied(): tcp()
with denied(): udp()
listed = libc.getifaddrs(ctypes.byref(ctypes.c_void_p())) == 0
assert listed if isolated else ctypes.get_errno() == errno.EOPNOTSUPP # ZeroMQ aborts on any other answer.
server = socket.socket(socket.AF_UNIX)
server.bind(os.environ['TMPDIR'] + '/socket'); server.listen(); print(flush=True)
print(server.accept()[0].recv(5).decode())";
        let (servers, temp) = (Servers::start(), tenure_process::TempDir::new().unwrap());
        let path = temp.path().join("socket");
        let mut child = ready(servers.python(Network::UnixListen, code).temp_dir(temp), 1).await;
        UnixStream::connect(path).unwrap().write_all(b"hello").unwrap();
        assert_eq!(rest_of_output(&mut child).await, "hello\n");
        child.wait().await.unwrap();
    });
}

#[test]
fn one_tcp_port_means_no_other_address_port_or_protocol() {
    in_every_sandbox(async {
        let code = "
tcp()
with denied(): tcp(second)
with denied(): tcp(('127.0.0.2', first[1]))
with denied(): udp()
if not isolated:
    with denied(): socket.socket(proto=262) # MPTCP
    with denied(): socket.socket().sendto(b'x', socket.MSG_FASTOPEN, second)
    with denied(): socket.socket().bind(('127.0.0.1', 0))
    with denied(): socket.socket().listen()";
        let servers = Servers::start();
        let port = servers.tcp.local_addr().unwrap().port();
        let _same_port_elsewhere = TcpListener::bind(("127.0.0.2", port)).unwrap();
        let code = format!(
            "{code}\nlink = socket.create_connection(first); link.send(b'?'); print(link.recv(1).decode())"
        );
        let mut child = ready(servers.python(Network::TcpPort(port), &code), 0).await;
        let mut connections = servers.tcp.incoming().map(Result::unwrap);
        let mut asking = connections.find(|it| (&*it).read(&mut [0]).unwrap() == 1).unwrap();
        asking.write_all(b"!").unwrap();
        assert_eq!(rest_of_output(&mut child).await, "!\n");
        assert!(child.wait().await.unwrap().success());
    });
}

#[test]
fn an_open_network_still_leaves_out_other_programs_unix_sockets() {
    in_every_sandbox(async {
        let code =
            "tcp(), tcp(('localhost', second[1])), udp(), socket.create_server(('127.0.0.1', 0))";
        output(Servers::start().python(Network::Open, code)).await;
    });
}
