//! Whether every tool that a request offers is one that the caller runs.

use std::collections::BTreeSet;

use tenure_support::json::unescape;

use crate::operation::Operation;

/// How the types of Anthropic's own tools begin, for those that the caller runs.
const DATED: [&str; 6] = ["bash_", "browser_", "computer_", "memory_", "text_editor_", "wait_"];

/// The tools of the Responses API that the caller runs, unless they name another place.
const BUILT_IN: [&str; 6] =
    ["apply_patch", "computer", "computer_use_preview", "local_shell", "namespace", "shell"];

/// Those that the provider runs, unless their `execution` is `client`.
const EITHER_SIDE: [&str; 2] = ["tool_search", "video_read"];

const REMOTE: &str = "a tool that is not run by the caller";

pub(super) struct Tools {
    operation: Operation,
    remote: Option<&'static str>,
    either_side: BTreeSet<usize>,
    at_client: BTreeSet<usize>,
}

impl Tools {
    pub(super) fn new(operation: Operation) -> Self {
        let (remote, either_side, at_client) = Default::default();
        Self { operation, remote, either_side, at_client }
    }

    pub(super) fn visit(&mut self, path: &[&str], object: usize, spelled: &str) {
        let member = match path {
            ["messages", .., "tool", "definition", "type"] => &["type"],
            ["tools", rest @ ..] | ["input", "tools", rest @ ..] => {
                // Namespaces and updates hold further lists of tools.
                let is_list =
                    |name: &&&str| matches!(**name, "tools" | "add" | "replace" | "definition");
                let lists = rest.iter().take_while(is_list);
                &rest[lists.count()..]
            }
            _ => return,
        };
        let is_responses = self.operation == Operation::Responses;
        let is_local = match (member, &*unescape(spelled)) {
            (["type"], "function" | "custom") => true,
            (["type"], kind) if is_responses && EITHER_SIDE.contains(&kind) => {
                self.either_side.insert(object);
                true
            }
            (["type"], kind) if is_responses => BUILT_IN.contains(&kind),
            (["type"], kind) => DATED.iter().any(|it| kind.strip_prefix(it).is_some_and(is_date)),
            (["execution"], "client") => {
                self.at_client.insert(object);
                true
            }
            (["execution"], _) => !is_responses,
            (["environment", "type"], place) => !is_responses || place == "local",
            _ => true,
        };
        if !is_local {
            // Some clients offer this one by default, so their users need to hear which it is.
            let is_search = spelled.starts_with("web_search");
            self.remote.get_or_insert(if is_search { "the tool `web_search`" } else { REMOTE });
        }
    }

    pub(super) fn remote(&self) -> Option<&'static str> {
        self.remote.or((!self.either_side.is_subset(&self.at_client)).then_some(REMOTE))
    }
}

fn is_date(text: &str) -> bool {
    text.strip_prefix("toolset_").unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit())
}
