//! Fuzz checks of the text that `fs.edit` changes.

#![allow(missing_docs, clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use crate::lines;

fn edit(file: &str, old: &str, new: &str) -> Option<String> {
    let text = lines::Text::new(file);
    let change = text.change(old, new);
    assert!(change.count() < 2 || change.ambiguity().is_some());
    (change.count() > 0).then(|| change.apply(usize::MAX).unwrap())
}

pub fn check_edit([file, old, new]: [&str; 3]) {
    assert!(edit(file, old, old).is_none_or(|edited| edited == file), "it changed a line's end");
    if old.is_empty() || [file, old, new].concat().contains(['\r', '\u{feff}']) {
        return;
    }
    let expected = file.contains(old).then(|| file.replace(old, new));
    assert_eq!(edit(file, old, new), expected);
    for end in ["\r\n", "\r"].into_iter().filter(|_| file.contains('\n')) {
        let saved = |text: &str| format!("\u{feff}{}", text.replace('\n', end));
        assert_eq!(edit(&saved(file), old, new), expected.as_deref().map(saved));
    }
}
