//! What the model handlers and the bridge must agree on.

/// The headers that tell a provider how to read the body, and so the only ones of a guest's that go
/// upstream. Any other could choose an account or a route.
pub const BETA_HEADERS: [&str; 4] = [
    "anthropic-beta",
    "openai-beta",
    "x-codex-beta-features",
    "x-openai-internal-codex-responses-lite",
];
