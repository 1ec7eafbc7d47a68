//! What Git finds in a command's private home folder.

use std::env;
use std::path::Path;

use tenure_kernel::Error;
use tenure_process::Access;

use super::Repositories;
use super::config::setting;
use super::locate::Repository;
use crate::confine::file_rules::Findings;

/// The variables by which a user's name and address can be set instead.
const IDENTITY: [&str; 5] =
    ["GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL"];
/// `git gc` would take the worktrees that it cannot see for deleted, and fail on their logs.
const NEVER_BESIDE_WORKTREES: [&str; 3] =
    ["gc.worktreePruneExpire", "gc.reflogExpire", "gc.reflogExpireUnreachable"];
/// The tree with nothing in it, which Git knows in every repository.
const EMPTY_TREE_SHA1: &str = "4b825dc642cb6eb9a060e54bf8d69288fbee4904";
const EMPTY_TREE_SHA256: &str = "6ef19b41225c5369f1c104d45d8d85efa9b057b53b14b4b9b939dd74decc5321";

impl Repositories<'_> {
    /// The user's name and address, and a list that keeps `git add` away from withheld files.
    pub(super) fn prepare_home(
        &mut self,
        repository: Option<&Repository>,
        findings: &Findings,
    ) -> Result<(), Error> {
        let users = self.cache.config(&self.git, repository)?;
        let mut settings =
            String::from_iter(users.carried.iter().map(|(key, it)| setting(key, it)));
        settings += &setting("core.excludesfile", "~/.gitignore");
        if repository.is_some_and(|it| it.common.join("worktrees").exists()) {
            settings.extend(NEVER_BESIDE_WORKTREES.map(|key| setting(key, "never")));
        }
        if let Some(copy) = repository.filter(|_| self.original.is_some()) {
            // Its files are as Git stores them, so no attribute may convert or filter them.
            let empty = if users.uses_sha256 { EMPTY_TREE_SHA256 } else { EMPTY_TREE_SHA1 };
            let as_stored = setting("attr.tree", empty) + &setting("core.autocrlf", "false");
            let only_there = format!("includeIf.gitdir:{}.path", pattern_for(&copy.own));
            settings += &setting(&only_there, ".gitconfig-copy");
            self.access.home_files.push((".gitconfig-copy", as_stored.into()));
        }
        let top = repository.map_or(self.root, Repository::top);
        let mut ignored = users.ignored.clone();
        let denied =
            findings.iter().filter(|(_, it)| it.rights.lost(it.above) == Some(Access::Read));
        for path in denied.map(|(path, _)| self.root.join(path)) {
            ignored.extend(
                format!("\n/{}", pattern_for(path.strip_prefix(top).unwrap_or(&path))).bytes(),
            );
        }
        // Git is not to look into what lies beside the way down to the root.
        let way_down = self.root.ancestors().map_while(|it| it.strip_prefix(top).ok());
        for (folder, above) in way_down.filter_map(|it| Some((it, it.parent()?))) {
            let [folder, above] = [folder, above].map(|it| pattern_for(&Path::new("/").join(it)));
            ignored.extend(format!("\n{}/*\n!{folder}/", above.trim_end_matches('/')).bytes());
        }
        let given = |name| Some((name, env::var_os(name)?));
        self.access.variables.extend(IDENTITY.into_iter().filter_map(given));
        self.access.home_files.extend([(".gitconfig", settings.into()), (".gitignore", ignored)]);
        Ok(())
    }
}

fn pattern_for(path: &Path) -> String {
    let escape = |c| match c {
        '\n' => "?".into(),
        '\\' | '*' | '?' | '[' | ' ' => format!("\\{c}"),
        _ => c.to_string(),
    };
    path.to_string_lossy().chars().map(escape).collect()
}
