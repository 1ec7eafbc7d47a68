//! The tool layer's definitions and results, in rmcp's types.

use rmcp::model::{CallToolResult, Tool};
use serde::Deserialize;
use tenure::tools::{self, ToolResult, Tools};

use crate::{Settings, verbatim};

pub(crate) fn listing(tools: &Tools, settings: &Settings) -> Vec<Tool> {
    tools.iter().filter_map(|tool| definition(tool, settings)).collect()
}

pub(crate) fn definition(tool: &tools::Tool, settings: &Settings) -> Option<Tool> {
    let mut definition = tool.mcp();
    if settings.exact_schemas {
        definition["inputSchema"] = tool.exact_input_schema();
    }
    serde_json::from_value(definition).ok()
}

pub(crate) fn result(result: &ToolResult) -> CallToolResult {
    let mut typed = if result.is_error() {
        let meta = result.mcp()["_meta"].take();
        CallToolResult::error(Vec::new()).with_meta(serde_json::from_value(meta).ok())
    } else {
        let mut success = CallToolResult::success(Vec::new());
        success.structured_content = result.structured().cloned();
        success.with_meta(result.meta().and_then(|meta| Deserialize::deserialize(meta).ok()))
    };
    verbatim::set_content(&mut typed, result.content());
    if let Some(text) = result.exact_mcp() {
        verbatim::set_digits(&mut typed, &text);
    }
    typed
}
