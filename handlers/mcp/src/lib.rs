//! The tools of MCP servers, as Tenure capabilities.

#![forbid(unsafe_code)]
