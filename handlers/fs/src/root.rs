use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_std::ambient_authority;
use cap_std::fs::Dir;
use tenure_kernel::{
    Authority, Decision, Error, ErrorKind, FileKind, Handler, Permission, Resource, Verdict,
};
use tenure_support::disk::{self, Missing};

use crate::cached;
use crate::errors::{self, At};
use crate::open::Found;
use crate::protect::{HostFiles, Protected};
use crate::resolve::{Follow, ROOT, join, resolve};
use crate::rules::{self, Judged, READ, Rules, WRITE};
use crate::target::Access;

/// The folder that a scope's `fs.*` requests are confined to. Give it to the scope with
/// [`ScopeSpec::data`](tenure_kernel::ScopeSpec::data). A session protects its own files in every
/// root that any of its scopes is given.
///
/// It holds the folder open, and clones share it. Methods that take a path block.
#[derive(Clone, Debug)]
pub struct Root {
    folder: Arc<Opened>,
    protected: Arc<Protected>,
    original: Option<Arc<Path>>,
}

#[derive(Debug)]
struct Opened {
    dir: Dir,
    path: PathBuf,
    /// The path as the host spelled it, if that leads through a link.
    alias: Option<PathBuf>,
    is_local: bool,
}

impl Root {
    /// Opens the folder at `path`, with this process's own authority.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let spelled = std::path::absolute(path)?;
        let path = spelled.canonicalize()?;
        let dir = Dir::open_ambient_dir(&path, ambient_authority())?;
        let alias = (spelled != path).then_some(spelled);
        let is_local = cached::is_local(&dir);
        let folder = Arc::new(Opened { dir, path, alias, is_local });
        Ok(Self { folder, protected: Arc::default(), original: None })
    }

    /// Says that this root lies in a Git worktree that the host has made, as a throwaway copy of the
    /// root at `original`. Commands can read its repository but never write it, and can add a file
    /// wherever the rules allow one, even in a folder that they do not allow whole.
    #[must_use]
    pub fn copy_of(self, original: &Path) -> Self {
        Self { original: Some(original.into()), ..self }
    }

    /// The root that this is a [copy of](Self::copy_of).
    pub fn original(&self) -> Option<&Path> {
        self.original.as_deref()
    }

    /// The folder's canonical path.
    pub fn path(&self) -> &Path {
        &self.folder.path
    }

    /// Puts a file or folder beyond every rule: `fs.*` never reads, lists, creates, replaces or
    /// removes it, a hard link to it, or a folder or link on the way to it.
    ///
    /// It need not exist, or lie in the root. A relative `path` starts at the current folder. It is
    /// an error to protect the root itself, or a folder above it.
    pub fn protect(self, path: impl AsRef<Path>) -> io::Result<Self> {
        let mut files = HostFiles::default();
        files.add(path.as_ref(), FileKind::Private, Some(self.path()))?;
        Ok(self.protect_all(&files))
    }

    /// This root with all of `files` protected as well. If it lies within one of them, nothing in
    /// it can be reached. This does not block.
    #[must_use]
    pub fn protect_all(&self, files: &HostFiles) -> Self {
        let protected = Protected::new(self.path(), self.host_files().clone().merge(files));
        Self { protected: Arc::new(protected), ..self.clone() }
    }

    /// All that is protected.
    pub fn host_files(&self) -> &HostFiles {
        &self.protected.files
    }

    /// The real path of everything that may be neither read nor changed.
    pub fn protected_paths(&self) -> &[PathBuf] {
        self.host_files().private()
    }

    /// The resource that a guest's `path` comes to under `permission`, after `..` and links.
    ///
    /// A path that leads outside the root, or to something protected, is a `denied` error.
    pub fn resource(&self, permission: Permission, path: &str) -> Result<Resource, Error> {
        Ok(rules::resource(permission, &self.reach_now(permission, path, Follow::All)?))
    }

    /// What `authority` says to one of the `fs.*` handlers using `path`, and to which resource.
    ///
    /// Unlike a check of [`resource`](Self::resource), this knows that a deny on a folder holds
    /// beneath it, that `fs.remove` takes a link itself, that `fs.edit` also reads, and that a
    /// listing or a search may start above what is allowed.
    pub fn decide(
        &self,
        authority: &Authority,
        handler: &Handler,
        path: &str,
    ) -> Result<(Resource, Decision), Error> {
        let access = Access::of(handler);
        let path = self.reach_now(access.permission(), path, access.follow())?;
        let rules = Rules { authority: authority.clone(), handler: handler.clone(), screen: None };
        let own = rules.judge(access.permission(), &path);
        let stricter = access.restriction(&rules, &path);
        let Judged { resource, mut decision } =
            stricter.filter(|it| it.decision.verdict > own.decision.verdict).unwrap_or(own);
        let depth = rules.search_depth();
        if depth > 0 && decision.rule.is_none() {
            if let Some(shown) = self.first_shown(&rules, &path, depth, &|| true) {
                decision = shown.decision;
            } else if path == ROOT && authority.could_allow(handler) {
                // The root is no secret, so it is listed even if nothing in it shows.
                let mut all = authority.rules_for(READ).into_iter().flatten();
                decision.rule = all.find(|rule| rule.verdict() == Verdict::Allow);
                decision.verdict = Verdict::Allow;
            }
        }
        Ok((resource, decision))
    }

    /// Something allowed that lies at most `depth` folders down from `folder`.
    pub(crate) fn first_shown(
        &self,
        rules: &Rules,
        folder: &str,
        depth: usize,
        is_live: &dyn Fn() -> bool,
    ) -> Option<Judged> {
        let deeper = depth.checked_sub(1).filter(|_| is_live())?;
        self.dir().read_dir(folder).ok()?.flatten().find_map(|entry| {
            let path = join(folder, entry.file_name().to_str()?);
            let judged = rules.judge_alone(READ, &path);
            if judged.is_forbidden() || self.protected.covers(&path) {
                return None;
            }
            if judged.decision.verdict == Verdict::Allow {
                return Some(judged);
            }
            let is_folder = entry.file_type().ok()?.is_dir();
            is_folder.then(|| self.first_shown(rules, &path, deeper, is_live))?
        })
    }

    /// Opens the folder that a guest's `path` names, as for a command's working folder. No rule is
    /// consulted, but the folder must lie in the root and not be protected.
    pub fn folder(&self, path: &str) -> Result<Folder, Error> {
        let relative = self.reach(READ, path, Follow::All)?;
        let fd = disk::descend(self.dir(), &relative, Missing::Fail).at(path)?;
        let path = if relative == ROOT { self.path().into() } else { self.path().join(&relative) };
        Ok(Folder { fd, path })
    }

    /// Resolves `path`, and refuses it if no rule could let `permission` be used there.
    pub(crate) fn reach(
        &self,
        permission: Permission,
        path: &str,
        follow: Follow,
    ) -> Result<String, Error> {
        let named = |error: Error| match error.kind() {
            ErrorKind::Denied => error.concerning(permission.on(path)),
            _ => error,
        };
        let resolved = resolve(self, path, follow).map_err(named)?;
        if self.protected.covers(&resolved)
            || permission == WRITE && self.protected.depends_on(&resolved)
        {
            return Err(named(errors::protected(path)));
        }
        if follow == Follow::AllButLast && resolved == ROOT {
            return Err(named(Error::denied(
                "the root itself cannot be removed; name what it holds",
            )));
        }
        Ok(resolved)
    }

    /// As [`reach`](Self::reach), with the test for hard links that a handler makes as it opens.
    fn reach_now(
        &self,
        permission: Permission,
        path: &str,
        follow: Follow,
    ) -> Result<String, Error> {
        let resolved = self.reach(permission, path, follow)?;
        match Found::at(self, &resolved).err() {
            Some(error) if error.kind() == ErrorKind::Denied => Err(error),
            _ => Ok(resolved),
        }
    }

    pub(crate) fn dir(&self) -> &Dir {
        &self.folder.dir
    }

    #[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux reads in place"))]
    pub(crate) fn is_local(&self) -> bool {
        self.folder.is_local
    }

    pub(crate) fn alias(&self) -> Option<&Path> {
        self.folder.alias.as_deref()
    }

    pub(crate) fn protected(&self) -> &Protected {
        &self.protected
    }
}

/// An open folder in a [`Root`]. Its descriptor is good for `fchdir` and `openat`, and is closed on
/// `exec`.
#[derive(Debug)]
pub struct Folder {
    fd: OwnedFd,
    path: PathBuf,
}

impl Folder {
    /// Its absolute path, with no link in it.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl From<Folder> for OwnedFd {
    fn from(folder: Folder) -> Self {
        folder.fd
    }
}
