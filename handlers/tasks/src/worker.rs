//! What a worker is given. It must pass its parent's grants and gates as well.

use std::io;

use tenure_fs::{Root, WRITE};
use tenure_kernel::{Error, Grant, Rule, ScopeSpec, Verdict};
use tenure_support::runtime::{Assignment, Transcript};

use crate::job::MAX_REPORT_BYTES;
use crate::store::{Record, Summary};
use crate::tasks::Settings;

/// The parent's root, as the worktree has it. This blocks.
pub(crate) fn root(record: &Record) -> io::Result<Root> {
    let worktree = &record.summary.worktree;
    let root = Root::open(worktree.join(&record.prefix))?.copy_of(&record.root());
    let copies = record.protected_from_top().map(|path| worktree.join(path));
    copies.chain(record.protected.iter().cloned()).try_fold(root, Root::protect)
}

pub(crate) fn scope(settings: &Settings, task: &Summary, root: Root) -> Result<ScopeSpec, Error> {
    // Some of `.git` is open only if every grant names it. That is left to the parent's.
    let mut rules = vec!["fs.read".to_owned(), "fs.read:.git".to_owned()];
    // The suggested rule spells the path as a glob for itself, and the slash adds what is in it.
    rules.extend(task.paths.iter().map(|path| WRITE.on(path).suggested_rule() + "/"));
    if let Some(model) = &task.model {
        rules.extend([format!("llm.chat:{model}"), format!("llm.messages:{model}")]);
        rules.push("llm.models".to_owned());
    } else if settings.allow_any_model {
        rules.push("llm.*".to_owned());
    }
    if settings.allow_commands {
        rules.extend(["exec.*", "exec.env", "exec.unjudged"].map(str::to_owned));
    }
    let grant = rules.iter().map(|rule| Rule::new(Verdict::Allow, rule));
    let grant =
        grant.collect::<Result<Grant, _>>().map_err(|it| Error::invalid_params("paths", it))?;
    let grant = grant.fixed("it was not delegated to this task");
    Ok(ScopeSpec::new().principal(format!("task:{}", task.id)).grant(grant).data(root))
}

pub(crate) fn assignment(prompt: String, task: &Summary, root: &Root) -> Assignment {
    let mut assignment = Assignment::new(prompt);
    assignment.transcript = Transcript::with_limit(MAX_REPORT_BYTES);
    assignment.current_dir = Some(root.path().to_owned());
    let variables = [
        ("TENURE_TASK", Some(task.id.clone())),
        ("TENURE_PATHS", serde_json::to_string(&task.paths).ok()),
        ("TENURE_MODEL", task.model.clone()),
    ];
    let set = variables.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    assignment.variables.extend(set);
    assignment
}
