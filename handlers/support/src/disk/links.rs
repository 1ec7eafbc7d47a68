use std::path::{self, Component, Path, PathBuf};
use std::{fs, io};

/// Linux follows no more in one path.
const MAX_LINKS: usize = 40;

/// What a path does at one place on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// It enters a name that is no link.
    Enter,
    /// It follows a link.
    Follow,
    /// It leaves a directory by `..`.
    Leave,
}

/// Where `path` really leads, whether or not that exists. `on_step` is told each place on the way.
pub fn follow_links(path: &Path, mut on_step: impl FnMut(Step, &Path)) -> io::Result<PathBuf> {
    let (mut real, mut rest, mut links) = (PathBuf::new(), path::absolute(path)?, 0);
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return Ok(real) };
        let mut after = components.as_path().to_owned();
        if component == Component::ParentDir {
            on_step(Step::Leave, &real);
            real.pop();
        } else if component != Component::CurDir {
            real.push(component);
            let target = fs::read_link(&real).ok();
            on_step(if target.is_some() { Step::Follow } else { Step::Enter }, &real);
            if let Some(target) = target {
                (after, links) = (target.join(after), links + 1);
                real.pop();
            }
        }
        if links > MAX_LINKS {
            return Err(rustix::io::Errno::LOOP.into());
        }
        rest = after;
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn dangling_links_are_followed_and_loops_are_errors() {
        let dir = tempfile::tempdir().unwrap();
        let top = dir.path().canonicalize().unwrap();
        symlink("missing/deep/", top.join("link")).unwrap();
        symlink(top.join("loop"), top.join("loop")).unwrap();
        let mut detours = Vec::new();
        let real = follow_links(&top.join("./link/../file"), |step, at| {
            detours.extend((step != Step::Enter).then(|| (step, at.to_owned())));
        });
        assert_eq!(real.unwrap(), top.join("missing/file"));
        assert_eq!(
            detours,
            [(Step::Follow, top.join("link")), (Step::Leave, top.join("missing/deep"))]
        );
        assert!(follow_links(&top.join("loop"), |_, _| {}).is_err());
    }
}
