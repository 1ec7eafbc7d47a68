use tenure_kernel::Pattern;

use crate::pattern::{any_of, is_plain, parts};

/// A search's glob, over paths relative to where the search starts.
pub(crate) struct Filter {
    matches: Pattern,
    /// The plain names that every match starts with.
    lead: Vec<String>,
    /// The most names that a match can have.
    max_depth: usize,
}

impl Filter {
    pub(crate) fn new(glob: &str) -> Result<Self, String> {
        let mut parts = parts(glob)?;
        if glob.ends_with('/') {
            parts.push("**");
        }
        if parts.is_empty() {
            return Err("it names no file; `**` matches them all".to_owned());
        }
        let lead = parts.iter().take_while(|part| is_plain(part)).map(|part| (*part).to_owned());
        Ok(Self {
            matches: any_of(&[parts.join("/")])?,
            lead: lead.collect(),
            max_depth: if glob.contains("**") || glob.ends_with('/') {
                usize::MAX
            } else {
                parts.len()
            },
        })
    }

    pub(super) fn matches(&self, path: &str) -> bool {
        (self.matches)(path)
    }

    /// Whether anything beneath `folder` could match.
    pub(super) fn could_match_beneath(&self, folder: &str) -> bool {
        folder.split('/').count() < self.max_depth
            && folder.split('/').zip(&self.lead).all(|(name, wanted)| name == wanted)
    }
}
