//! Parts that are taken out of a grant, files' metadata, and what the broker does for a tree.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenure_process::{Access, NameRules, Refusal, Stdio, Watch};
use tokio::io::AsyncWriteExt;

use crate::sandbox::python;
use crate::support::*;

/// A folder under `/tmp`, where Landlock is no help, and one elsewhere. Each file holds its name.
fn folders_with(names: &str) -> [(tempfile::TempDir, PathBuf); 2] {
    ["/tmp", "/var/tmp"].map(|parent| {
        let folder = tempfile::tempdir_in(parent).unwrap();
        for name in names.split(' ') {
            fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
            fs::write(folder.path().join(name), name).unwrap();
        }
        let real = folder.path().canonicalize().unwrap();
        (folder, real)
    })
}

#[test]
fn only_a_file_that_may_be_written_has_its_metadata_changed() {
    in_every_sandbox(async {
        for (_kept, top) in folders_with("read/file write/file write/kept outside input") {
            let untouched = ["read", "read/file", "write/kept", "outside", "input"];
            let changed_at = |name| {
                fs::metadata(top.join(name)).map(|it| (it.ctime(), it.ctime_nsec())).unwrap()
            };
            let before = untouched.map(changed_at);
            let code = "
changes = [
    lambda file: os.chmod(file, 0o666),
    lambda file: os.chown(file, os.getuid(), os.getgid()),
    lambda file: os.utime(file, (1, 2)),
    lambda file: os.setxattr(file, 'user.note', b'text'),
]
os.symlink('../read/file', 'write/link')
for change in changes:
    for file in 'read', 'read/file', 'write/kept', 'write/link', 'outside', '/dev/null', '/dev/stdin', 0, os.open('read/file', 0):
        with denied(): change(file)
    change('write/file'); change(os.open('write/file', 0))
os.utime('write/link', (3, 4), follow_symlinks=False); os.chmod('write/file', 0o640, follow_symlinks=True)
assert os.lstat('write/link').st_mtime == 4 and os.getxattr('write/file', 'user.note') == b'text'
os.removexattr('write/file', 'user.note')
assert not os.listxattr('write/file')";
            let sandbox = sandbox().read(top.join("read")).write(top.join("write"));
            let sandbox = sandbox.withhold(top.join("write/kept"), Access::Write);
            let input = Stdio::Fd(File::open(top.join("input")).unwrap().into());
            output(python(sandbox.clone(), code).current_dir(&top).stdin(input)).await;
            let by_mounts = "
for file in 0, 'read/file', 'write/kept':
    with denied(): os.chmod(file, 0o666)";
            output(python(sandbox, by_mounts).current_dir(&top).stderr(Stdio::Null)).await;

            assert_eq!(untouched.map(changed_at), before);
            let written = fs::metadata(top.join("write/file")).unwrap();
            assert_eq!((written.permissions().mode() & 0o777, written.mtime()), (0o640, 2));
        }
    });
}

#[test]
fn a_withheld_files_neighbours_come_and_go_and_it_stays_out_of_reach() {
    in_every_sandbox(async {
        for (_kept, top) in
            folders_with("a app/b app/secret frozen/c frozen/thawed/d keys/e keys/public/f")
        {
            let sandbox = (sandbox().write(&top).write(top.join("frozen/thawed")))
                .read(top.join("keys/public"))
                .withhold(top.join("app/secret"), Access::Read)
                .withhold(top.join("keys"), Access::Read)
                .withhold(top.join("frozen"), Access::Write)
                .withhold(top.join("app/new/later"), Access::Write);
            let code = "
import shutil, stat, tempfile
os.umask(0o027)
os.mkdir('made'); open('made/file', 'x').write('text'); os.rename('made/file', 'app/file')
assert open('app/file').read() == 'text' and stat.S_IMODE(os.stat('app/file').st_mode) == 0o640
os.link('app/file', 'hard'); os.symlink('app/file', 'soft'); os.truncate('soft', 2); os.mkfifo('app/pipe')
assert open('hard').read() == 'te' and sorted(os.listdir('app')) == ['b', 'file', 'pipe', 'secret']
os.replace('app/b', 'a'); os.remove('app/file'); shutil.rmtree('made'); tempfile.TemporaryFile(dir='.')
with fails(errno.EEXIST): open('a', 'x')
open('frozen/thawed/new', 'w'); open('keys/public/f'); open('frozen/c')

refused = lambda: fails(errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY, errno.EXDEV, *unseen)
os.symlink('app/secret', 'alias')
for path in 'app/secret', 'alias', 'keys/e', f'/proc/self/fd/{os.open(\"app\", os.O_PATH)}/secret':
    with refused(): open(path)
with refused(): os.listdir('keys')
for path in 'app/secret', 'frozen/c':
    with refused(): open(path, 'a')
    with refused(): os.remove(path)
    with refused(): os.link(path, 'linked')
    with refused(): os.replace('a', path)
for path in 'app/secret', 'app', 'keys', 'frozen':
    with refused(): os.rename(path, 'moved')
os.makedirs('prepared/later')
with refused(): os.rename('prepared', 'app/new')
with refused(): os.symlink('../prepared', 'app/new')
os.mkdir('app/new'); open('app/new/other', 'w')
for path in 'frozen/new', 'app/new/later', f'/proc/self/fd/{os.open(\"app/new\", os.O_PATH)}/later':
    with refused(): open(path, 'w')";
            output(python(sandbox, code).current_dir(&top)).await;
            assert_eq!(fs::read_to_string(top.join("a")).unwrap(), "app/b");
            assert_eq!(fs::read_to_string(top.join("app/secret")).unwrap(), "app/secret");
            assert!(!top.join("app/new/later").exists());
        }
    });
}

#[test]
fn a_withheld_file_that_is_replaced_is_never_read() {
    in_every_sandbox(async {
        for (_kept, top) in folders_with("secret") {
            let secret = top.join("secret");
            let code = "
import select
print(flush=True)
while not select.select([0], [], [], 0)[0]:
    with denied(): open('secret')
sys.stdin.read()";
            let sandbox =
                sandbox().write(&top).withhold(&secret, Access::Read).watch(Watch::ReadsAndWrites);
            let mut child =
                ready(python(sandbox, code).current_dir(&top).stdin(Stdio::Piped), 1).await;
            for _ in 0..200 {
                fs::write(top.join("draft"), "new").unwrap();
                fs::rename(top.join("draft"), &secret).unwrap();
            }
            child.stdin.as_mut().unwrap().write_all(b"\n").await.unwrap();
            child.tree().withhold(&secret, Access::Read).await;
            let inside = PathBuf::from(format!("/proc/{}/root{}", child.id(), secret.display()));
            while has_namespaces() && inside.is_file() {
                tokio::task::yield_now().await;
            }
            child.stdin = None;
            assert!(child.wait().await.unwrap().success());
        }
    });
}

struct NoKeys;

impl NameRules for NoKeys {
    fn withholds(&self, path: &Path, _: Access) -> bool {
        path.extension().is_some_and(|it| it == "key")
    }
}

#[test]
fn a_program_that_the_broker_has_made_can_be_run_at_once() {
    in_every_host(async {
        let [(_kept, top), _] = folders_with("a");
        let sandbox = sandbox().write(&top).watch(Watch::Writes).withhold_by_name(Arc::new(NoKeys));
        let code = "
program = open('/bin/true', 'rb').read()
for name in map(str, range(200)):
    with open(os.open(name, os.O_CREAT | os.O_WRONLY, 0o755), 'wb') as file: file.write(program)
    os.waitpid(os.posix_spawn(name, [name], {}), 0)";
        output(python(sandbox, code).current_dir(&top)).await;
    });
}

/// Prints what came of each of a list of awkward calls.
const AWKWARD: &str = "
import stat, threading
def fifo():
    os.mkfifo('pipe'); threading.Thread(target=lambda: open('pipe', 'w').write('text')).start()
    return open('pipe').read()
def unnamed():
    fd = os.open('first', os.O_CREAT | os.O_WRONLY); os.link('first', 'second'); os.remove('first')
    os.fchmod(fd, 0o604); return os.stat('second').st_mode
def removed_cwd():
    os.mkdir('gone'); os.mkdir('gone (deleted)'); os.chdir('gone'); os.rmdir('../gone')
    try: open('file', 'w')
    finally: os.chdir(top)
def undumpable():
    libc.prctl(4, 0, 0, 0, 0); os.mkdir('later'); os.chmod('later', 0o700)
top = os.getcwd(); os.symlink('missing', 'dangling'); os.symlink('loop', 'loop'); os.symlink('folder', 'alias')
for attempt in [
    fifo, unnamed, removed_cwd, undumpable,
    lambda: os.rename('file', 'nowhere/'), lambda: open('nowhere/', 'w'), lambda: os.symlink('a', 'nowhere/'),
    lambda: os.link('file', 'nowhere/'), lambda: os.mkdir('made/'), lambda: os.rename('made/', 'moved/'),
    lambda: os.remove('file/'), lambda: open('file/x', 'w'), lambda: open('missing/../new', 'w'),
    lambda: open('folder/../new', 'w').close(), lambda: open('alias/new', 'w').close(), lambda: os.rmdir('alias'),
    lambda: open('dangling', 'x'), lambda: open('dangling', 'w').close(), lambda: open('loop', 'w'),
    lambda: os.open('alias', os.O_NOFOLLOW), lambda: os.open('folder', os.O_CREAT), lambda: os.mkdir('.'),
    lambda: os.rmdir('folder'), lambda: os.remove('folder'), lambda: os.rename('folder', 'folder/in'),
    lambda: open(f'/proc/self/fd/{os.open(\"folder\", 0)}/by-proc', 'w').close(), lambda: open('/dev/stderr', 'w').close(),
    lambda: open('x' * 300, 'w'), lambda: os.mkdir(''), lambda: sorted(os.listdir()), lambda: sorted(os.listdir('folder')),
]:
    try: print(attempt())
    except OSError as error: print(errno.errorcode[error.errno])";

#[test]
fn what_the_broker_does_for_a_tree_is_what_the_kernel_would() {
    in_every_sandbox(async {
        let [(_free, free), (_split, split)] = folders_with("file folder/a secret");
        let by_kernel = output(python(sandbox().write(&free), AWKWARD).current_dir(&free)).await;
        let sandbox = sandbox().write(&split).withhold(split.join("secret"), Access::Read);
        let sandbox = sandbox.watch(Watch::ReadsAndWrites).withhold_by_name(Arc::new(NoKeys));
        assert_eq!(output(python(sandbox, AWKWARD).current_dir(&split)).await, by_kernel);
    });
}

#[test]
fn a_withheld_file_is_not_freed_by_its_folders_mode_or_by_a_grant_of_that_folder() {
    in_every_sandbox(async {
        for (_kept, top) in folders_with("locked/secret granted/secret") {
            fs::set_permissions(top.join("locked"), fs::Permissions::from_mode(0o600)).unwrap();
            let sandbox = sandbox().write(&top).read(top.join("granted"));
            let sandbox = ["locked/secret", "granted/secret"]
                .iter()
                .fold(sandbox, |it, name| it.withhold(top.join(name), Access::Read));
            let code = "
with contextlib.suppress(OSError): os.chmod('locked', 0o700)
with denied(): open('locked/secret')
with fails(errno.EACCES, errno.EBUSY): os.rename('granted', 'moved')";
            output(python(sandbox, code).current_dir(&top)).await;
            fs::set_permissions(top.join("locked"), fs::Permissions::from_mode(0o700)).unwrap();
        }
    });
}

#[test]
fn a_watched_tree_is_judged_by_name_and_its_refusals_are_noted() {
    in_every_sandbox(async {
        let [(_kept, top), _] = folders_with("root/a root/x.key outside");
        let sandbox = sandbox().write(top.join("root")).watch(Watch::ReadsAndWrites);
        let sandbox = sandbox.withhold_by_name(Arc::new(NoKeys));
        let code = "
open('a')
with fails(errno.ENOENT): open('missing')
with fails(errno.ENOENT): open('../missing')
for path in 'x.key', '/proc/self/cwd/x.key', f'/dev/fd/{os.open(\"x.key\", os.O_PATH)}':
    with denied(): open(path)
with denied(): os.rename('a', 'y.key')
with denied(): open('../outside')
with denied(): open('../new', 'w')";
        let child = ready(python(sandbox, code).current_dir(top.join("root")), 0).await;
        assert!(child.wait().await.unwrap().success());
        let mut refusals = child.tree().refusals();
        refusals.retain(|it| matches!(it, Refusal::Read(path) | Refusal::Write(path) if path.starts_with(&top) && *path != top));
        let (read, write) =
            (|name| Refusal::Read(top.join(name)), |name| Refusal::Write(top.join(name)));
        assert_eq!(
            refusals,
            [write("new"), write("root/y.key"), read("outside"), read("root/x.key")]
        );
    });
}
