//! The files in which a repository keeps its objects.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use tenure_kernel::Error;

use super::query::{Stamp, stamp};
use super::search::Search;

/// The folders in a repository's `objects`, each of which changes when an object comes or goes.
#[derive(Clone, Default, PartialEq)]
pub(super) struct ObjectStamps(BTreeMap<PathBuf, Stamp>);

impl ObjectStamps {
    pub(super) fn of(common: &Path) -> Self {
        let folders = fs::read_dir(common.join("objects")).into_iter().flatten().flatten();
        Self(folders.map(|it| it.path()).map(|folder| (folder.clone(), stamp(&folder))).collect())
    }

    /// Whether `file` is an object or a pack that may have come since.
    pub(super) fn may_lack(&self, common: &Path, file: &Path) -> bool {
        let is_in_objects = |folder: &&Path| folder.parent() == Some(&common.join("objects"));
        let folder = file.parent().filter(is_in_objects);
        folder.is_some_and(|it| self.0.get(it).copied().flatten() != stamp(it)) && file.exists()
    }

    /// Each loose object, and each pack's index, by its path from `objects`. None ever changes.
    pub(super) fn files(&self) -> BTreeSet<String> {
        let files_in = |folder: &Path| {
            let (entries, folder) = (fs::read_dir(folder).ok()?, folder.file_name()?.to_owned());
            let names = entries.flatten().map(|it| it.file_name());
            Some(names.map(move |name| format!("{}/{}", folder.display(), name.display())))
        };
        let files = self.0.keys().filter_map(|folder| files_in(folder)).flatten();
        let files = BTreeSet::from_iter(files);
        let is_pack_index = |file: &str| {
            let name = file.strip_suffix(".idx").filter(|it| !it.starts_with("pack/."));
            name.is_some_and(|name| files.contains(&format!("{name}.pack")))
        };
        files
            .iter()
            .filter(|file| is_pack_index(file) || loose_id(file).is_some())
            .cloned()
            .collect()
    }
}

/// The ids of the objects in one of the [files](ObjectStamps::files). `None` if Git fails.
pub(super) fn objects_in(search: &Search<'_>, file: &str) -> Result<Option<Vec<String>>, Error> {
    if let Some(id) = loose_id(file) {
        return Ok(Some(vec![id]));
    }
    let path = search.repository.common.join("objects").join(file);
    // If it has been repacked meanwhile, the new pack is searched before it is read.
    let Some(index) = path.is_file().then(|| fs::read(&path).ok()).flatten() else {
        return Ok(Some(Vec::new()));
    };
    let list = search.git.output_in(&search.repository.own, &["show-index"], &index)?;
    Ok(list.map(|list| {
        let list = String::from_utf8_lossy(&list);
        list.lines().filter_map(|line| Some(line.split(' ').nth(1)?.to_owned())).collect()
    }))
}

fn loose_id(file: &str) -> Option<String> {
    let (start, rest) = file.split_once('/')?;
    let id = [start, rest].concat();
    (matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
}
