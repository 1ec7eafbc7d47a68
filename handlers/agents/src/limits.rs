use std::time::Duration;

/// The bounds of a family of agents. Start from [`Limits::default`] and change what you need.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// Generations of subagents: with 1 a child cannot spawn. Default: 1; at most
    /// [`MAX_DEPTH`](Self::MAX_DEPTH).
    pub max_depth: usize,
    /// The children of one parent, running or not. Default: 256.
    pub max_children: usize,
    /// Subagents that run at once, in the whole host. Default: 64.
    pub max_running: usize,
    /// The characters in one message. Default: 16,384.
    pub max_message_chars: usize,
    /// Unread messages in one inbox. Default: 20.
    pub max_backlog: usize,
    /// The messages that one agent may send at once. Default: 100.
    pub message_burst: u32,
    /// The messages a second that it may send after that. Default: 20.
    pub message_rate: u32,
    /// The scheduled jobs of one agent. Default: 32.
    pub max_jobs: usize,
    /// The shortest time between two turns of a job. Default: 10 seconds.
    pub min_interval: Duration,
    /// How long the record and folder of an agent outlast it, unless it is deleted. Default: 7 days.
    pub retention: Duration,
}

impl Limits {
    /// The most subagents in a catalog, whatever the other limits say.
    pub const MAX_AGENTS: usize = 10_000;
    /// The greatest depth of a catalog, whatever the other limits say.
    pub const MAX_DEPTH: usize = 64;
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_depth: 1,
            max_children: 256,
            max_running: 64,
            max_message_chars: 16_384,
            max_backlog: 20,
            message_burst: 100,
            message_rate: 20,
            max_jobs: 32,
            min_interval: Duration::from_secs(10),
            retention: Duration::from_secs(7 * 24 * 60 * 60),
        }
    }
}
