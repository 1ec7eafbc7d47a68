//! `--approver`: who answers when a request needs approval.

use tenure::approval::{self, Approvals};
use tenure::operator::Approver;

use crate::{Failure, console, terminal};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Choice {
    /// The terminal if there is one; otherwise deny, unless an operator is looking
    Auto,
    /// Prompt on the terminal
    Terminal,
    /// Wait for `tenure approve`
    Operator,
    /// Deny at once
    None,
    /// As `Auto` without a terminal.
    #[value(skip)]
    Unattended,
}

impl Choice {
    /// What `Auto` means for a server. On its standard streams, any terminal belongs to the client.
    pub(crate) fn for_server(self, is_on_stdio: bool) -> Self {
        match self {
            Self::Auto if is_on_stdio => Self::Unattended,
            Self::Auto if !console::is_available() => Self::Operator,
            choice => choice,
        }
    }

    /// Decides what `Auto` means. If the answer is the terminal, this takes it over.
    pub(crate) fn resolve(self) -> Result<Self, Failure> {
        let choice = match self {
            Self::Auto if console::is_available() => Self::Terminal,
            Self::Auto => Self::Unattended,
            choice => choice,
        };
        if choice == Self::Terminal {
            console::take_over()?;
        }
        Ok(choice)
    }

    /// The approver for a [resolved](Self::resolve) choice.
    pub(crate) fn approver(self, settings: approval::Settings) -> Option<Approver> {
        let approvals = Approvals::new(settings);
        let command = format!("tenure approve --host {}", std::process::id());
        let notice = match self {
            Self::None => return None,
            Self::Operator => Some(format!("a request waits for `{command}`")),
            Self::Auto | Self::Unattended => Some(format!(
                "what needs approval is denied unless `{command}` is attached; to wait for it, \
                 pass --approver operator"
            )),
            Self::Terminal => {
                console::attend(approvals.attend());
                None
            }
        };
        // Requests wait for as long as an attendant exists, and the closure keeps this one.
        let attendant = (self == Self::Operator).then(|| approvals.attend());
        Some(Approver::new(approvals, move || {
            let _kept = &attendant;
            notice.iter().for_each(terminal::say);
        }))
    }
}
