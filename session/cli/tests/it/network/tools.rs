//! Real package managers and clients, over TLS, on each back end.

use std::{env, fs};

use serde_json::json;

use super::internet::{Internet, output, shell};
use crate::support::{BACKENDS, Running, installed};

#[test]
fn pip_installs_from_the_hosts_that_are_named() {
    let internet = Internet::start();
    let link = r#"<a href="https://files.test/greet-1.0-py3-none-any.whl">greet</a>"#;
    internet.put("pypi.test/simple/greet/index.html", link);
    internet.set_up(
        r"mkdir -p wheel/greet-1.0.dist-info www/files.test; cd wheel
        echo 'print(42)' >greet.py; cd greet-1.0.dist-info; : >RECORD
        printf 'Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n' >METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >WHEEL; cd ..
        python3 -m zipfile -c ../www/files.test/greet-1.0-py3-none-any.whl *",
    );
    let path = format!("{}:{}", installed("pytest/bin").display(), env::var("PATH").unwrap());
    let install = "pip install -q --retries 0 --disable-pip-version-check -i https://pypi.test/simple -t libs greet";
    for backend in BACKENDS {
        let serve = |hosts: &str| {
            let mut command =
                internet.command("serve --stdio", &format!("--sandbox {backend} {hosts}"));
            command.env("PATH", &path);
            Running::start(command)
        };
        let result = shell(&mut serve("--allow net.connect:pypi.test"), install);
        let blocked =
            json!({"action": "connect to files.test:443", "rule": "net.connect:files.test"});
        assert!(result["code"] == 1 && result["blocked"][0] == blocked, "{result:#}");
        assert!(
            result["stderr"].as_str().unwrap().contains("`net.connect:files.test` would"),
            "{result:#}"
        );

        let mut host = serve("--allow net.connect:pypi.test --allow net.connect:files.test");
        assert_eq!(
            output(&mut host, &format!("{install} && python3 libs/greet.py && rm -r libs")),
            "42"
        );
    }
}

#[test]
fn npm_installs_a_package() {
    let internet = Internet::start();
    let sum = internet.set_up(
        r#"mkdir -p package www/npm.test; echo 'console.log(42)' >package/index.js
        echo '{"name": "greet", "version": "1.0.0"}' >package/package.json
        tar czf www/npm.test/greet.tgz package; sha1sum www/npm.test/greet.tgz | cut -c-40"#,
    );
    let version = json!({"name": "greet", "version": "1.0.0", "dist": {"tarball": "https://npm.test/greet.tgz", "shasum": sum}});
    let listing =
        json!({"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}});
    internet.put("npm.test/greet", listing.to_string());
    internet.project.write(".npmrc", "registry=https://npm.test/\ncafile=${SSL_CERT_FILE}\naudit=false\nfetch-retries=0\nupdate-notifier=false\n");
    for backend in BACKENDS {
        internet.project.write("package.json", "{}");
        let mut host = internet.serve(&format!("--sandbox {backend} --allow net.connect:npm.test"));
        let line = "npm install greet >&2 && node node_modules/greet && rm -r node_modules package-lock.json";
        assert_eq!(output(&mut host, line), "42");
    }
}

#[test]
fn cargo_fetches_a_crate_and_leaves_the_users_cache_as_it_was() {
    let internet = Internet::start();
    let sum = internet.set_up(&format!(
        r#"mkdir -p greet-1.0.0/src www/crates.test home/.cargo; cp -r {:?} home/.cargo
        printf '[package]\nname = "greet"\nversion = "1.0.0"\n' >greet-1.0.0/Cargo.toml
        echo 'pub const ANSWER: u8 = 42;' >greet-1.0.0/src/lib.rs
        tar czf www/crates.test/greet.crate greet-1.0.0; sha256sum www/crates.test/greet.crate | cut -c-64"#,
        installed("cargo-home/registry"),
    ));
    internet.put("crates.test/config.json", r#"{"dl": "https://crates.test/{crate}.crate"}"#);
    let entry = json!({"name": "greet", "vers": "1.0.0", "deps": [], "cksum": sum, "features": {}});
    internet.put("crates.test/gr/ee/greet", entry.to_string());
    internet
        .project
        .write(".cargo/config.toml", "[registries.ours]\nindex = 'sparse+https://crates.test/'");
    internet.project.write("src/main.rs", "fn main() { println!(\"{}\", greet::ANSWER) }");
    let manifest = "[package]\nname = 'app'\nedition = '2021'\n[dependencies]\ngreet = { version = '1', registry = 'ours' }\n";
    internet.project.write("Cargo.toml", manifest);
    let cache = || internet.set_up("find home/.cargo -type f | sort | xargs cksum");
    let before = cache();

    let mut host = internet.serve("--sandbox landlock --allow net.connect:crates.test");
    assert_eq!(output(&mut host, "cargo run -q && rm -r target Cargo.lock"), "42");

    // What one command has fetched, the next finds beside what the user had.
    let mut host = internet.serve("--sandbox namespaces --allow net.connect:crates.test");
    output(&mut host, "cargo fetch -q");
    internet.project.write("Cargo.toml", format!("{manifest}itoa = '1'"));
    assert_eq!(output(&mut host, "cargo run -q --offline"), "42");
    assert_eq!(cache(), before);
}

#[test]
fn git_clones_and_curl_downloads() {
    let internet = Internet::start();
    internet.set_up(
        "mkdir -p www/git.test source; cd source; git init -q; echo 42 >answer; git add .
        git -c user.name=Test -c user.email=test@example.com commit -qm Answer
        git clone -q --bare . ../www/git.test/answer.git",
    );
    let large = Vec::from_iter((0..20_000_000_u32).map(|it| (it % 251) as u8));
    internet.put("files.test/large", &large);
    for backend in BACKENDS {
        let mut host = internet.serve(&format!("--sandbox {backend} --allow net.connect:*.test"));
        assert_eq!(
            output(
                &mut host,
                &format!(
                    "git clone -q https://git.test/answer.git {backend} && cat {backend}/answer"
                )
            ),
            "42"
        );
        for scheme in ["http", "https"] {
            output(&mut host, &format!("curl -fsS -o large {scheme}://files.test/large"));
            assert!(fs::read(internet.project.root().join("large")).unwrap() == large);
        }
    }
}
