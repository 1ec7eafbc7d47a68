use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tenure_kernel::{Context, Error, Handler, Probe};

use crate::READ;
use crate::reply::{self, MAX_LIMIT};
use crate::target::Target;
use crate::walk::{self, Candidate, Filter, Hits, Query, Skipped, Visitor};

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Params {
    /// A glob over paths relative to `path`, such as `**/*.rs` or `src/*.{c,h}`. `*` stays within
    /// one name, and `**` stands for any number of folders.
    pattern: String,
    /// The folder to search, relative to the root.
    #[serde(default = "super::the_root")]
    path: String,
    /// The most paths to give.
    #[serde(default = "reply::default_limit")]
    #[schemars(range(min = 1, max = MAX_LIMIT))]
    limit: u32,
    /// Also search what `.gitignore` files leave out.
    #[serde(default)]
    include_ignored: bool,
}

#[derive(Serialize, JsonSchema)]
struct Paths {
    /// The files and links that match, relative to the root and sorted. Folders are not given.
    paths: Vec<String>,
    /// Whether more match than these.
    truncated: bool,
    /// The first few things that could not be searched, if any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    skipped: Vec<Skipped>,
}

pub(super) fn handler() -> Handler {
    super::define("fs.glob")
        .describe("Find files whose paths match a glob, leaving out what .gitignore does")
        .covered_by(READ)
        .read_only()
        .resolve(|probe: Probe, Params { pattern, path, limit, include_ignored }| async move {
            let filter = probe.blocking(move || Filter::new(&pattern)).await?;
            let filter = Some(filter.map_err(|problem| Error::invalid_params("pattern", problem))?);
            let query = Query { filter, limit, include_ignored };
            Ok(Target::find(&probe, path).await?.claim_beneath(query))
        })
        .build(|cx: Context, (target, query): (Target, Query)| async move {
            let found = walk::search(&cx, target, query, Names).await?;
            let paths = found.hits.into_iter().map(|hit| hit.path).collect();
            Ok(Paths { paths, truncated: found.truncated, skipped: found.skipped })
        })
}

#[derive(Clone)]
struct Names;

impl Visitor for Names {
    const READS_FILES: bool = false;

    fn visit(
        &mut self,
        _: &Context,
        _: &Candidate<'_>,
        hits: &mut Hits<'_>,
    ) -> std::io::Result<()> {
        hits.add(0, String::new());
        Ok(())
    }
}
