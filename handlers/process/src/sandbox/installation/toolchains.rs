//! What particular toolchains need beyond their installation: their caches, and never the
//! credentials that lie beside those.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::{ProgramFiles, head};

const MAX_SETTINGS_BYTES: u64 = 256 << 10;

impl ProgramFiles<'_> {
    /// `file` is the program as it was found, before any link was followed.
    pub(super) fn add_toolchain(&mut self, file: &Path) {
        match file.file_name().and_then(OsStr::to_str) {
            Some("bun") => self.add_alias(file, "bunx"),
            Some("cargo") => self.add_cargo_home(),
            Some("java") => self.pass_on("JAVA_HOME"),
            Some("mvn") => self.add_maven_repository(),
            _ => {}
        }
    }

    /// `cargo` and `rustc` are links to `rustup`.
    pub(super) fn add_rustup(&mut self, file: &Path) {
        if self.env.contains_key("RUSTUP_HOME") && file.ends_with("rustup")
            || !is_same_file(file, &file.with_file_name("rustup"))
        {
            return;
        }
        for name in ["cargo", "rustc", "rustdoc"] {
            self.add_alias(file, name);
        }
        if let Some(home) = folder_in("RUSTUP_HOME", ".rustup") {
            self.add(home.clone());
            self.env.insert("RUSTUP_HOME", home.into());
        }
        self.add_version_files(&["rust-toolchain", "rust-toolchain.toml"]);
        self.pass_on("RUSTUP_TOOLCHAIN");
    }

    /// A JDK or a Maven that lies outside the system, as SDKMAN installs them.
    pub(super) fn add_java_prefix(&mut self, prefix: &Path) {
        let parts: &[&str] = if prefix.join("lib/modules").is_file() {
            &["bin", "conf", "include", "jmods", "release"]
        } else if prefix.join("bin/m2.conf").is_file() {
            self.add_unless_secret(prefix.join("conf/settings.xml"));
            &["bin", "boot", "conf/logging", "conf/toolchains.xml"]
        } else {
            &[]
        };
        parts.iter().for_each(|part| self.add(prefix.join(part)));
    }

    fn add_cargo_home(&mut self) {
        let Some(home) = folder_in("CARGO_HOME", ".cargo") else { return };
        self.add(home.join("bin"));
        // A cache that cannot be written would keep Cargo from fetching into its private one.
        if self.search.has_private_caches {
            return;
        }
        ["registry", "git"].into_iter().for_each(|name| self.add_cache(home.join(name)));
        ["config", "config.toml"].into_iter().for_each(|it| self.add_unless_secret(home.join(it)));
        self.env.insert("CARGO_HOME", home.into());
    }

    fn add_maven_repository(&mut self) {
        self.add_unless_secret("/etc/maven/settings.xml".into());
        let repository =
            env::home_dir().and_then(|it| it.join(".m2/repository").canonicalize().ok());
        let mut options = OsString::new();
        if let Some(repository) = repository.filter(|_| !self.search.has_private_caches) {
            // Maven distrusts what came from a mirror that its settings, which it lacks, do not
            // name.
            options.push("-Daether.enhancedLocalRepository.trackingFilename=_untracked ");
            options.extend([OsStr::new("-Dmaven.repo.local="), repository.as_os_str()]);
            self.add_cache(repository);
        }
        self.env.insert("MAVEN_OPTS", options);
    }

    fn add_cache(&mut self, folder: PathBuf) {
        self.caches.insert(folder.clone());
        self.add(folder);
    }

    /// Another name for `file`, in the same folder.
    fn add_alias(&mut self, file: &Path, name: &str) {
        let Some(alias) = self.locate(&file.with_file_name(name)) else { return };
        if is_same_file(file, &alias) {
            self.links.follow(&alias);
            self.add(alias);
        }
    }

    fn add_unless_secret(&mut self, settings: PathBuf) {
        let is_harmless = |bytes: Vec<u8>| {
            (bytes.len() as u64) < MAX_SETTINGS_BYTES
                && !holds_secret(&String::from_utf8_lossy(&bytes))
        };
        if head(&settings, MAX_SETTINGS_BYTES).is_some_and(is_harmless) {
            self.add(settings);
        }
    }
}

/// Java reads neither `HOME` nor `TMPDIR`, so Maven is told of the private folders.
pub(in crate::sandbox) fn maven_folders(home: &Path, temp: &Path) -> OsString {
    let parts = [
        " -Duser.home=".as_ref(),
        home.as_os_str(),
        " -Djava.io.tmpdir=".as_ref(),
        temp.as_os_str(),
    ];
    parts.into_iter().collect()
}

/// The real path of the folder that `variable` names, or of `default` in the home folder.
fn folder_in(variable: &str, default: &str) -> Option<PathBuf> {
    let folder = env::var_os(variable).map(PathBuf::from);
    folder.or_else(|| Some(env::home_dir()?.join(default)))?.canonicalize().ok()
}

fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|meta| (meta.dev(), meta.ino()));
    identity(other).is_some_and(|other| identity(one) == Some(other))
}

/// In doubt it says yes. XML comments do not count, as Maven ships its examples in them.
fn holds_secret(settings: &str) -> bool {
    let uncommented = settings.split("<!--").enumerate().map(|(index, part)| match index {
        0 => part,
        _ => part.split_once("-->").map_or(part, |(_, after)| after),
    });
    let text = uncommented.collect::<String>().to_ascii_lowercase();
    let has_user =
        |rest: &str| rest.split(['/', '\n']).next().is_some_and(|host| host.contains('@'));
    ["token", "secret", "password", "passphrase", "key", "authorization"]
        .iter()
        .any(|it| text.contains(it))
        || text.split("://").skip(1).any(has_user)
}

#[cfg(test)]
mod tests {
    use super::holds_secret;

    #[test]
    fn settings_with_a_credential_are_told_from_those_without() {
        for settings in [
            "[registry]\ntoken = 'abc'",
            "[env]\nAPI_KEY = 'abc'",
            "[http]\nproxy = 'http://me:abc@proxy.example/'",
            "<!-- example --><server><password>abc</password></server>",
        ] {
            assert!(holds_secret(settings), "{settings}");
        }
        for settings in [
            "[source.mirror]\nregistry = 'sparse+https://mirror.example/index/@scope'",
            "<settings><!-- <password>abc</password> --></settings>",
        ] {
            assert!(!holds_secret(settings), "{settings}");
        }
    }
}
