//! What a Responses request asks the provider to take from its store.
//!
//! An id alone does not make an item a reference: clients give ids to items of their own, and send
//! whole items back in later sessions.

use std::collections::BTreeMap;

use tenure_support::json::unescape;

/// The types of items that hold all that they stand for, apart from the outputs of calls.
const WHOLE: [&str; 12] = [
    "additional_tools",
    "apply_patch_call",
    "compaction_trigger",
    "computer_call",
    "configuration_update",
    "custom_tool_call",
    "function_call",
    "local_shell_call",
    "message",
    "shell_call",
    "tool_search_call",
    "tool_search_output",
];

pub(super) struct Items {
    keeps_reasoning: bool,
    responses: Vec<String>,
    items: BTreeMap<usize, Item>,
}

#[derive(Default)]
struct Item {
    ids: Vec<String>,
    is_whole: bool,
    is_reference: bool,
}

impl Items {
    pub(super) fn new(keeps_reasoning: bool) -> Self {
        Self { keeps_reasoning, responses: Vec::new(), items: BTreeMap::new() }
    }

    pub(super) fn visit(&mut self, path: &[&str], objects: &[usize], spelled: &str) {
        let (member, item) = match (path, objects) {
            (["previous_response_id"] | ["prompt_cache_options", "comparison_response_id"], _) => {
                return self.responses.push(unescape(spelled).into());
            }
            (["input", member @ ..], [_, item, ..]) => {
                (member, self.items.entry(*item).or_default())
            }
            _ => return,
        };
        match member {
            ["id"] => item.ids.push(unescape(spelled).into()),
            ["type"] => {
                let kind = unescape(spelled);
                item.is_reference |= kind == "item_reference";
                item.is_whole |= WHOLE.contains(&&*kind) || kind.ends_with("_call_output");
            }
            ["role" | "encrypted_content"] => item.is_whole |= !spelled.is_empty(),
            ["content", "text"] => item.is_whole |= !self.keeps_reasoning,
            _ => {}
        }
    }

    pub(super) fn stored(self) -> Vec<String> {
        let references = self.items.into_values().filter(|it| it.is_reference || !it.is_whole);
        references.flat_map(|item| item.ids).chain(self.responses).collect()
    }
}
