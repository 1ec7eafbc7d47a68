//! Tasks for a person to read. No text of a worker's can start a line, or drive the terminal.

use std::borrow::Cow;
use std::io::{self, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use tenure::approval::visible;

use crate::{Failure, terminal};

/// A string as one line.
pub(super) fn text(value: &Value) -> Cow<'_, str> {
    visible(value.as_str().unwrap_or_default())
}

pub(super) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn headline(task: &Value) -> String {
    let detail = match (task["reason"].as_str(), task["code"].as_i64()) {
        (Some(reason), _) => format!(" ({})", reason.replace('_', " ")),
        (_, Some(code)) if code != 0 => format!(" (exit code {code})"),
        _ => String::new(),
    };
    format!("{}  {}{detail}", text(&task["id"]), text(&task["status"]))
}

/// `None` if it has no task.
pub(super) fn listing(listing: &Value) -> Option<String> {
    let row = |it: &Value| format!("{:25}  {}", headline(it), text(&it["task"]));
    let rows = Vec::from_iter(items(&listing["tasks"]).iter().map(row));
    (!rows.is_empty()).then(|| rows.join("\n"))
}

pub(super) fn task(task: &Value) -> String {
    let mut lines = vec![headline(task)];
    for key in ["task", "model", "base", "worktree", "error"] {
        lines.extend(task[key].is_string().then(|| format!("{key:9} {}", text(&task[key]))));
    }
    lines.extend(items(&task["paths"]).iter().map(|path| format!("may write {}", text(path))));
    if task["dirty"] == true {
        lines.push("the worker does not see your uncommitted changes".to_owned());
    }

    let (commands, is_complete) = (items(&task["commands"]), task["commands_complete"] == true);
    let caveat = if is_complete { "" } else { " (the list is incomplete)" };
    lines.push(format!("commands that the host saw run: {}{caveat}", commands.len()));
    lines.extend(commands.iter().map(|it| {
        let end = match (it["code"].as_i64(), it["signal"].as_i64()) {
            (Some(code), _) => format!("exit {code}"),
            (_, Some(signal)) => format!("signal {signal}"),
            _ => "no end seen".to_owned(),
        };
        format!("  {end:11} {}", text(&it["command"]))
    }));

    let cut = if task["report"]["truncated"] == true { ", shortened" } else { "" };
    for (key, title, cut) in [("text", "report", cut), ("stderr", "last errors", "")] {
        if let Some(words) = task["report"][key].as_str().filter(|it| !it.is_empty()) {
            lines.push(format!("the worker's {title} (untrusted{cut}):"));
            lines.extend(words.lines().map(|line| format!("  | {}", visible(line))));
        }
    }
    lines.join("\n")
}

pub(super) fn files(diff: &Value) -> String {
    let row = |file: &Value| {
        let flags = ["sensitive", "configuration", "binary", "withheld"].into_iter();
        let flags: String =
            flags.filter(|it| file[it] == true).map(|it| format!("[{it}] ")).collect();
        let from = file["from"].is_string().then(|| format!("{} -> ", text(&file["from"])));
        let (change, path) = (text(&file["change"]), text(&file["path"]));
        format!("  {change:12} {flags}{}{path}", from.unwrap_or_default())
    };
    let heading = format!("patch with digest {}", text(&diff["digest"]));
    let rows = items(&diff["files"]).iter().map(row);
    Vec::from_iter([heading].into_iter().chain(rows).chain(omissions(diff))).join("\n")
}

/// What the patch does not show.
pub(super) fn omissions(diff: &Value) -> impl Iterator<Item = String> {
    let left_out = items(&diff["left_out"]).iter();
    let left_out =
        left_out.map(|it| format!("left out: {} ({})", text(&it["path"]), text(&it["why"])));
    let ignored = items(&diff["ignored"]).iter().map(|it| format!("ignored: {}", text(it)));
    let cut = "the patch is cut short; read the rest in the worktree";
    left_out.chain(ignored).chain((diff["truncated"] == true).then(|| cut.to_owned()))
}

/// Unless it is `raw`, only tabs and the CR of a CR LF pass as they are, since those hide nothing.
pub(super) fn patch(diff: &Value, raw: bool) -> Result<(), Failure> {
    let patch = diff["patch"].as_str().unwrap_or_default();
    let exact = diff["patch_base64"].as_str().and_then(|it| STANDARD.decode(it).ok());
    let exact = exact.as_deref().unwrap_or(patch.as_bytes());
    let line = |line| terminal::visible_except(line, "\t\n");
    let shown = Vec::from_iter(patch.split("\r\n").map(line)).join("\r\n");
    if !raw && shown.as_bytes() != exact {
        terminal::say("some characters are spelled out; `tenure task diff --raw` has the bytes");
    }
    let mut output = io::stdout();
    let written = output.write_all(if raw { exact } else { shown.as_bytes() });
    written.and_then(|()| output.flush()).or_else(|error| terminal::unless_reader_left(&error))
}
