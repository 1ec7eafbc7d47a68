//! What an agent did, in a few lines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tenure::{ErrorKind, Notice, Record, Resource, Verdict};
use tenure_exec::{Change, Changes};

/// How many things of one kind are named, and how many are kept to count.
const MAX_NAMED: usize = 12;
const MAX_KEPT: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Summary {
    root: PathBuf,
    pub(super) changes: Changes,
    seen: Mutex<Seen>,
}

#[derive(Debug, Default)]
struct Seen {
    reached: BTreeSet<String>,
    refused: BTreeSet<String>,
    /// What else it was refused, in whole sentences.
    refusals: Vec<String>,
    /// Known at the end of an agent that had started.
    ended_processes: Option<u32>,
}

impl Summary {
    pub(super) fn new(root: PathBuf) -> Self {
        Self { root, changes: Changes::default(), seen: Mutex::default() }
    }

    pub(super) fn record(&self, record: &Record<'_>) {
        let Some(ending) = record.ending else {
            // This record comes just before the request's first effect.
            let written = record.resources.iter().filter(|it| it.permission() == tenure_fs::WRITE);
            return written.for_each(|it| self.changes.note(&self.root.join(it.as_str())));
        };
        let hosts = record.resources.iter().filter(|it| it.permission().name() == record.method);
        let mut hosts = Vec::from_iter(hosts.filter_map(host_of));
        let Seen { reached, refused, .. } = &mut *self.seen.lock();
        let is_unanswered = record.verdict == Some(Verdict::Ask)
            && !ending.effect_started
            && ending.reason.is_some();
        if ending.error == Some(ErrorKind::Denied) || is_unanswered {
            // A fetch ends at the first host that it is refused, having reached those before.
            refused.extend(hosts.pop().filter(|_| refused.len() < MAX_KEPT));
        }
        if ending.effect_started && ending.code != Some("unreachable") && reached.len() < MAX_KEPT {
            reached.extend(hosts);
        }
    }

    pub(super) fn notice(&self, notice: Notice) {
        match notice {
            Notice::Refused(words) => {
                let words = super::secrets::reword(&words).unwrap_or(words);
                self.seen.lock().refusals.push(format!("refused to {words}"));
            }
            Notice::EndedProcesses(count) => self.seen.lock().ended_processes = Some(count),
            _ => {}
        }
    }

    /// This blocks.
    pub(super) fn lines(&self, tokens: u64) -> Vec<String> {
        let seen = self.seen.lock();
        let Some(ended) = seen.ended_processes else { return Vec::new() };
        let incomplete = if self.changes.is_complete() { "" } else { ", and perhaps others" };
        let [reached, refused] =
            [&seen.reached, &seen.refused].map(|it| list(Vec::from_iter(it.iter().cloned())));
        let totals = [
            format!("files changed: {}{incomplete}", list(self.files())),
            format!("hosts reached: {reached}; refused: {refused}"),
            format!("tokens spent: {tokens}; processes ended: {ended}"),
        ];
        seen.refusals.iter().take(MAX_NAMED).cloned().chain(totals).collect()
    }

    /// If they are too many to name, those in one top folder are counted together.
    fn files(&self) -> Vec<String> {
        let changes = self.changes.list();
        let in_root = changes
            .iter()
            .filter_map(|(path, it)| Some((path.strip_prefix(&self.root).ok()?, *it)));
        let mut by_top = BTreeMap::<_, Vec<_>>::new();
        in_root.for_each(|it| {
            by_top.entry(it.0.iter().next().unwrap_or_default()).or_default().push(it)
        });
        let is_few = by_top.values().map(Vec::len).sum::<usize>() <= MAX_NAMED;
        let describe = |(top, all): (_, Vec<_>)| match is_few || all.len() <= 3 {
            true => all.into_iter().map(describe_change).collect(),
            false => vec![format!("{} in {}/", all.len(), Path::new(top).display())],
        };
        by_top.into_iter().flat_map(describe).collect()
    }
}

fn describe_change((path, change): (&Path, Change)) -> String {
    // A name must not pass for another line.
    let path = path.to_string_lossy().replace('\n', "\\n");
    match change {
        Change::Added => format!("{path} (new)"),
        Change::Modified => path,
        Change::Removed => format!("{path} (removed)"),
    }
}

/// As a rule for connections would name it.
fn host_of(resource: &Resource) -> Option<String> {
    match resource.permission() {
        it if it == tenure_net::CONNECT => resource.suggested_pattern(),
        it if it == tenure_net::FETCH => resource.as_str().split('/').nth(2).map(str::to_owned),
        _ => None,
    }
}

fn list(mut items: Vec<String>) -> String {
    let more = items.split_off(items.len().min(MAX_NAMED)).len();
    items.extend((more > 0).then(|| format!("and {more} more")));
    if items.is_empty() { "none".to_owned() } else { items.join(", ") }
}
