//! Fuzz checks of what an extension's engine sends, and of the paths of its modules.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::path::{Component, Path, PathBuf};

use crate::wire::{Report, module_path};

pub fn check_extension(line: &[u8]) {
    let Ok(report) = serde_json::from_slice::<Report>(line) else { return };
    let written = serde_json::to_string(&report).unwrap();
    let again: Report = serde_json::from_str(&written).unwrap();
    assert_eq!(serde_json::to_string(&again).unwrap(), written);
}

pub fn check_module_path(path: &str) {
    let mut expected = PathBuf::new();
    let stays_inside = Path::new(path).components().all(|step| match step {
        Component::ParentDir => expected.pop(),
        Component::Normal(name) => {
            expected.push(name);
            true
        }
        _ => true,
    });
    assert_eq!(module_path(path).as_deref(), expected.to_str().filter(|_| stays_inside));
}
