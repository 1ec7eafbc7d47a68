//! The files that every confined command may read.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::links::Links;

const FOLDERS: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /nix/store /gnu/store \
    /home/linuxbrew/.linuxbrew/Cellar /home/linuxbrew/.linuxbrew/lib \
    /sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage";

/// Root can read all of `/etc`, with its password hashes, private keys and services' tokens, so
/// only what ordinary programs need is named.
const SETTINGS: &str = "ld.so.cache ld.so.conf ld.so.conf.d ld.so.preload \
    passwd group nsswitch.conf shells os-release debian_version lsb-release \
    hosts host.conf resolv.conf gai.conf services protocols \
    localtime timezone locale.alias locale.conf mime.types magic fonts terminfo inputrc \
    ssl/certs ssl/cert.pem ssl/openssl.cnf ca-certificates/extracted crypto-policies \
    pki/ca-trust pki/tls/certs pki/tls/openssl.cnf gitconfig gitattributes perl alternatives \
    maven/m2.conf maven/logging maven/toolchains.xml \
    profile profile.d bash.bashrc bashrc bash_completion bash_completion.d debian_chroot";

/// Debian keeps a part of each of these runtimes in a folder of `/etc` with its version's name.
const VERSIONED_SETTINGS: [&str; 2] = ["python3", "java-"];

/// The real paths, less the `hidden` folders within them.
pub(super) fn readable(hidden: &[PathBuf], links: &mut Links) -> Vec<PathBuf> {
    static PRESENT: LazyLock<Vec<(PathBuf, bool)>> = LazyLock::new(present);
    let mut paths = Vec::new();
    for (path, is_linked) in PRESENT.iter() {
        // A link such as `resolv.conf` may lead elsewhere from one start to the next.
        let real = if *is_linked { links.follow(path) } else { Some(path.clone()) };
        real.into_iter().for_each(|real| add_around(real, hidden, &mut paths, links));
    }
    paths
}

/// Each path that exists, and whether there is a link in it.
fn present() -> Vec<(PathBuf, bool)> {
    let folders = FOLDERS.split_whitespace().map(PathBuf::from);
    let settings = SETTINGS.split_whitespace().map(|name| Path::new("/etc").join(name));
    let versioned = VERSIONED_SETTINGS.iter().flat_map(|start| entries("/etc".as_ref(), start));
    let wget = Some(PathBuf::from("/etc/wgetrc"));
    let wget = wget.filter(|path| fs::read_to_string(path).is_ok_and(|it| is_plain_wgetrc(&it)));
    let with_links =
        |path: PathBuf| fs::canonicalize(&path).ok().map(|real| (path.clone(), real != path));
    folders.chain(settings).chain(versioned).chain(wget).filter_map(with_links).collect()
}

/// wget complains of a file that it may not read. But this one could hold a credential, or name a
/// proxy that would take the place of the host's.
fn is_plain_wgetrc(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let mut settings = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    !settings.any(|line| ["passw", "proxy", "header", "@"].iter().any(|it| line.contains(it)))
}

/// Grants the parts of a folder one by one, so that the hidden ones can be granted by name.
fn add_around(path: PathBuf, hidden: &[PathBuf], paths: &mut Vec<PathBuf>, links: &mut Links) {
    if !hidden.iter().any(|folder| folder.starts_with(&path)) {
        paths.push(path);
    } else if !hidden.contains(&path) {
        for entry in fs::read_dir(&path).into_iter().flatten().flatten().map(|entry| entry.path()) {
            if links.text_of(&entry).is_none() {
                add_around(entry, hidden, paths, links);
            }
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
    fn wgets_settings_are_shown_only_without_a_credential_or_a_proxy() {
        assert!(is_plain_wgetrc("#https_proxy = http://proxy.test/\npassive_ftp = on\n"));
        for text in ["http_Password = a", "https_proxy = http://a.test/", "header = X-Key: a"] {
            assert!(!is_plain_wgetrc(text), "{text}");
        }
    }

    #[test]
    fn a_hidden_folder_is_cut_out_of_the_system() {
        let covers = |paths: &[PathBuf], file| paths.iter().any(|p| Path::new(file).starts_with(p));
        assert!(covers(&readable(&[], &mut Links::default()), "/usr/share/app/secret"));
        let paths = readable(&["/usr/share/app".into()], &mut Links::default());
        assert!(!covers(&paths, "/usr/share/app/secret"));
        assert!(covers(&paths, "/usr/bin/env"));
    }
}
