//! Serve Tenure capabilities to MCP clients.

#![forbid(unsafe_code)]
