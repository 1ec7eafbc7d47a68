//! The files that every confined command may read.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

const FOLDERS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store \
    /home/linuxbrew/.linuxbrew/Cellar /home/linuxbrew/.linuxbrew/lib /sys/devices/system/cpu";

/// Root can read all of `/etc`, with its password hashes, private keys and services' tokens, so
/// only what ordinary programs need is named.
const SETTINGS: &str = "ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload \
    passwd group nsswitch.conf shells os-release debian_version lsb-release \
    hosts host.conf resolv.conf gai.conf services protocols \
    localtime timezone locale.alias locale.conf mime.types magic fonts terminfo inputrc \
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates/extracted crypto-policies \
    pki/ca-trust pki/tls/certs pki/tls/openssl.cnf gitconfig gitattributes perl";

/// Debian keeps a part of each of these runtimes in a folder of `/etc` with its version's name.
const VERSIONED_SETTINGS: [&str; 2] = ["python3", "java-"];

/// The paths, less the `hidden` folders within them. Some are links, which are meant to be
/// followed.
pub(super) fn readable(hidden: &[PathBuf]) -> Vec<PathBuf> {
    static PRESENT: LazyLock<Vec<PathBuf>> = LazyLock::new(present);
    let mut paths = Vec::new();
    for path in PRESENT.iter() {
        add_around(path.clone(), hidden, &mut paths);
    }
    paths
}

fn present() -> Vec<PathBuf> {
    let folders = FOLDERS.split_whitespace().filter_map(|path| fs::canonicalize(path).ok());
    let settings = SETTINGS.split_whitespace().map(|name| Path::new("/etc").join(name));
    let versioned = VERSIONED_SETTINGS.iter().flat_map(|start| entries("/etc".as_ref(), start));
    let mut paths: Vec<PathBuf> = Vec::new();
    for path in folders.chain(settings).chain(versioned).filter(|path| path.exists()) {
        if !paths.iter().any(|known| path.starts_with(known)) {
            paths.push(path);
        }
    }
    paths
}

/// Landlock cannot take back a part of a folder, so the other parts are granted one by one.
fn add_around(path: PathBuf, hidden: &[PathBuf], paths: &mut Vec<PathBuf>) {
    if !hidden.iter().any(|folder| folder.starts_with(&path)) {
        paths.push(path);
    } else if !hidden.contains(&path) {
        for entry in entries(&path, "") {
            add_around(entry, hidden, paths);
        }
    }
}

/// The entries of `folder` whose names begin with `start`, but for links.
pub(super) fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(start.as_bytes()))
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_symlink()))
        .map(|entry| entry.path())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hidden_folder_is_cut_out_of_the_system() {
        let covers = |paths: &[PathBuf], file| paths.iter().any(|p| Path::new(file).starts_with(p));
        assert!(covers(&readable(&[]), "/usr/share/app/secret"));
        let paths = readable(&["/usr/share/app".into()]);
        assert!(!covers(&paths, "/usr/share/app/secret"));
        assert!(covers(&paths, "/usr/bin/env"));
    }
}
