use std::fmt;

use tenure_kernel::Reason;

/// A kind of thing that the handler check finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// The request panicked, never ended, or did not end as the trial expects.
    WrongOutcome,
    /// The request has more than one outcome in the audit trail, or one that is not its reply.
    SecondOutcome,
    /// The world changed after the reply, when the context was dead.
    EffectAfterRevocation,
    /// The world changed, but the outcome says that no effect had begun.
    UnreportedEffect,
    /// A task or a blocking job outlived the request.
    EscapedTask,
    /// Something that the request had to clean up was still there at the reply.
    MissedCleanup,
    /// An effect or a clean-up step panicked, or outlasted the grace.
    Unfinished,
}

impl Fault {
    fn headline(self) -> &'static str {
        match self {
            Self::WrongOutcome => "did not end as expected",
            Self::SecondOutcome => "had a second outcome",
            Self::EffectAfterRevocation => "changed the world after it was revoked",
            Self::UnreportedEffect => "changed the world without beginning an effect",
            Self::EscapedTask => "let work escape its context",
            Self::MissedCleanup => "did not clean up",
            Self::Unfinished => "did not finish ending",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::WrongOutcome => {
                "check the trial's params and scope; use `real_time` if the handler waits on a \
                 process or a socket, and `fails_with` if it is meant to fail"
            }
            Self::SecondOutcome => {
                "no handler should be able to do this; report it as a fault in the kernel"
            }
            Self::EffectAfterRevocation | Self::UnreportedEffect => {
                "make changes inside `cx.effect`, `cx.blocking_effect` or `cx.work`"
            }
            Self::EscapedTask => {
                "use `cx.spawn` and `cx.blocking`, not Tokio's own; if it is a lease, say `leases`"
            }
            Self::MissedCleanup => "any await may be the last: use `cx.defer` or a drop guard",
            Self::Unfinished => "keep effects and clean-up short, and put long work in `cx.work`",
        }
    }
}

/// The shortest run in which a handler showed a [`Fault`]. `Display` tells it step by step.
#[derive(Clone, PartialEq, Eq)]
pub struct Counterexample {
    pub(super) method: String,
    pub(super) fault: Fault,
    pub(super) evidence: String,
    pub(super) revocation: Option<(usize, Reason)>,
    /// What happened, and after which step.
    pub(super) story: Vec<(usize, String)>,
}

impl Counterexample {
    /// What was wrong.
    pub fn fault(&self) -> Fault {
        self.fault
    }

    /// After how many steps the request was revoked, and why; `None` if it was left alone.
    pub fn revocation(&self) -> Option<(usize, Reason)> {
        self.revocation
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "`{}` {}: {}", self.method, self.fault.headline(), self.evidence)?;
        for (step, event) in &self.story {
            writeln!(f, "  step {step}: {event}")?;
        }
        write!(f, "help: {}", self.fault.remedy())
    }
}

/// The same as `Display`, so that `unwrap` tells the story too.
impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Counterexample {}
