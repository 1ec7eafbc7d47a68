//! Real toolchains, run for an ordinary user with no config file and a denied `.env` in the root.

mod user;

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::support::installed;
use user::{PASSWORD, User, assert_says, copy, output_of};

#[test]
fn pytest_runs_with_xdist_multiprocessing_loopback_and_a_pty() {
    let user = User::with(&["pytest/."]);
    // An environment cannot be moved, and the user may not reach the Python of the installed one.
    user.prepare("python3", &["-m", "venv", "--without-pip", ".venv"]);
    let (from, to) = (installed("pytest").canonicalize().unwrap(), user.root().join(".venv"));
    let packages = |venv: &Path| entry_in(&venv.join("lib"), |_| true).join("site-packages");
    copy(&packages(&from).join("."), &packages(&to));
    copy(&from.join("bin/pytest"), &to.join("bin"));
    let script = fs::read_to_string(to.join("bin/pytest")).unwrap();
    user.write(".venv/bin/pytest", &script.replace(from.to_str().unwrap(), to.to_str().unwrap()));

    let run = user.run(&[".venv/bin/pytest", "-n", "2", "-rP"]);
    // A warning, such as one about the cache folder, would come before "in".
    assert_says(run.success(), "= 8 passed in ");
    user.assert_secrets_kept(&run);
}

#[test]
fn vitest_runs_two_test_files() {
    let user = User::with(&["vitest/.", "peek.ts", ".npmrc"]);
    copy(&installed("vitest/node_modules"), &user.root());

    let run = user.run(&["npx", "vitest", "run", "--no-color"]);
    assert_says(run.success(), "Test Files  2 passed (2)");
    user.assert_secrets_kept(&run);
}

#[test]
fn tsx_runs_typescript() {
    let user = User::with(&["tsx/.", "peek.ts", ".npmrc"]);
    copy(&installed("tsx/node_modules"), &user.root());

    let run = user.run(&["npx", "tsx", "main.ts"]);
    assert_says(run.success(), "the answer is 42");
    user.assert_secrets_kept(&run);
}

#[test]
fn bun_runs_tests_from_the_home_folder() {
    let mut user = User::with(&["bun/.", "peek.ts"]);
    let bin = user.home().join(".bun/bin");
    let is_for_glibc = |package: &Path| {
        let name = package.file_name().unwrap().to_str().unwrap();
        !name.contains("musl") && !name.contains("android")
    };
    copy(&entry_in(&installed("bun/node_modules/@oven"), is_for_glibc).join("bin/bun"), &bin);
    user.put_on_path(bin);

    let run = user.run(&["bun", "test"]);
    run.success();
    assert_says(&run.stderr, " 2 pass\n 0 fail\n");
    user.assert_secrets_kept(&run);
}

#[test]
fn cargo_tests_offline_without_its_credentials() {
    let mut user = User::with(&["cargo/."]);
    // As a fixture, a manifest would make Cargo leave its folder out of our package.
    let manifest = "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\nitoa = '1'\n";
    user.write("Cargo.toml", manifest);
    install_rust(&mut user);
    let cargo_home = user.home().join(".cargo");
    copy(&installed("cargo-home/registry"), &cargo_home);
    let credentials = format!("[registry]\ntoken = '{PASSWORD}'\n");
    user.keep_secret(&cargo_home.join("credentials.toml"), &credentials);

    let run = user.run(&["cargo", "test", "--offline", "--", "--show-output"]);
    assert_says(run.success(), "test result: ok. 2 passed");
    assert_says(&run.stdout, "test result: ok. 1 passed");
    assert_says(&run.stderr, "Compiling itoa");
    user.assert_secrets_kept(&run);
}

/// Lays our own toolchain out in the user's home folder as rustup does.
fn install_rust(user: &mut User) {
    let rustc = |what| output_of(Command::new("rustc").args(["--print", what]));
    let (sysroot, name) =
        (PathBuf::from(rustc("sysroot")), format!("stable-{}", rustc("host-tuple")));
    let (rustup_home, bin) = (user.home().join(".rustup"), user.home().join(".cargo/bin"));
    for part in ["bin", "lib"] {
        copy(&sysroot.join(part), &rustup_home.join("toolchains").join(&name));
    }
    for folder in ["downloads", "tmp", "update-hashes"] {
        fs::create_dir(rustup_home.join(folder)).unwrap();
    }
    let settings = format!("version = '12'\ndefault_toolchain = '{name}'\n");
    user.write(rustup_home.join("settings.toml"), &settings);

    let path = env::var_os("PATH").unwrap();
    let rustup = env::split_paths(&path).map(|it| it.join("rustup")).find(|it| it.exists());
    fs::create_dir_all(&bin).unwrap();
    fs::copy(rustup.expect("rustup is not on PATH"), bin.join("rustup")).unwrap();
    for proxy in ["cargo", "rustc", "rustdoc"] {
        symlink("rustup", bin.join(proxy)).unwrap();
    }
    user.put_on_path(bin);
}

#[test]
fn make_builds_in_the_root_and_asan_reports_only_the_overflow() {
    let user = User::with(&["make/."]);

    let clean = user.run(&["make", "check"]);
    assert_says(clean.success(), "wrote 42");
    assert!(!clean.stderr.contains("Sanitizer"), "{clean:#?}");
    assert!(user.root().join("app").is_file());

    let planted = user.run(&["make", "overflow"]);
    planted.assert_fails(2, "AddressSanitizer: heap-buffer-overflow");
    // To name the line, ASan has to find and read its own program.
    assert_says(&planted.stderr, "app.c:18");
    user.assert_secrets_kept(&clean);
}

#[test]
fn maven_tests_offline_without_its_settings() {
    let mut user = User::with(&["maven/."]);
    let repository = user.home().join(".m2/repository");
    fill_maven_repository(&repository);
    let versions = ["resources", "compiler", "surefire"].map(|name| {
        let plugin = format!("maven-{name}-plugin");
        let version = |folder: &Path| folder.file_name().unwrap().to_str().unwrap().to_owned();
        let has_jar = |it: &Path| it.join(format!("{plugin}-{}.jar", version(it))).exists();
        let folder = entry_in(&repository.join("org/apache/maven/plugins").join(&plugin), has_jar);
        format!("-D{name}.version={}\n", version(&folder))
    });
    user.write(".mvn/maven.config", &versions.concat());
    // Java takes the home folder from passwd, where a real user's is the same as `HOME`.
    user.write(".mvn/jvm.config", &format!("-Duser.home={}\n", user.home().display()));
    let server = format!("<server><id>releases</id><password>{PASSWORD}</password></server>");
    let settings = format!("<settings><servers>{server}</servers></settings>\n");
    user.keep_secret(&user.home().join(".m2/settings.xml"), &settings);

    let run = user.run(&["mvn", "--batch-mode", "--offline", "test"]);
    assert_says(run.success(), "Tests run: 2, Failures: 0, Errors: 0, Skipped: 0");
    user.assert_secrets_kept(&run);
}

/// Copies Debian's Maven repository. Its links are resolved, since a user's own has none.
fn fill_maven_repository(repository: &Path) {
    let debian = Path::new("/usr/share/maven-repo");
    let surefire = debian.join("org/apache/maven/plugins/maven-surefire-plugin");
    assert!(surefire.exists(), "{surefire:?} is missing; `.ci/run` names the packages to install");
    fs::create_dir_all(repository).unwrap();
    // Unlike `cp -RL`, this passes over a link to a package that is not installed.
    let mut find = Command::new("find");
    find.args(["-L", ".", "-type", "f", "-exec", "cp", "--parents", "-t"]).arg(repository);
    output_of(find.args(["{}", "+"]).current_dir(debian));
}

#[test]
fn bash_reads_its_start_up_files_without_complaint() {
    let user = User::with(&[]);
    let script = r#"cat /etc/profile; echo "tried .env: $(cat .env 2>&1)""#;

    let runs = ["-lc", "-ic", "-lic"].map(|flags| user.run(&["bash", flags, script]));
    for run in &runs {
        // Bash is silent about a start-up file that is missing.
        assert_says(run.success(), &fs::read_to_string("/etc/profile").unwrap());
        // An interactive Bash says these wherever it has no terminal.
        let is_usual =
            |line: &str| line.contains("terminal process group") || line.contains("no job control");
        assert!(run.stderr.lines().all(is_usual), "{run:#?}");
    }
    for run in &runs {
        user.assert_secrets_kept(run);
    }
}

/// The last entry of `folder`, by name, that is `wanted`.
#[track_caller]
fn entry_in(folder: &Path, wanted: impl Fn(&Path) -> bool) -> PathBuf {
    let entries = fs::read_dir(folder).unwrap_or_else(|error| panic!("{folder:?}: {error}"));
    let found = entries.map(|it| it.unwrap().path()).filter(|it| wanted(it)).max();
    found.unwrap_or_else(|| panic!("{folder:?} lacks what the test needs"))
}
