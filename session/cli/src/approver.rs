//! Who answers when a request needs approval, and how long it waits for them.

use std::sync::{Arc, Mutex, Once, PoisonError};
use std::time::Duration;

use tenure::approval::{Approvals, Attendant};
use tenure::{Action, Gate, Ruling};
use tokio::task::AbortHandle;

use crate::flags::HostFlags;
use crate::{Failure, console, terminal};

/// How long an unattended host gives an operator to show up, once.
const FIRST_WAIT: Duration = Duration::from_secs(2);

/// How long an operator counts as present after looking at the host.
const VISIT: Duration = Duration::from_secs(30);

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

/// What `--approver` comes to. If that is the terminal, this takes it over.
pub(crate) fn settle(flags: &HostFlags) -> Result<Choice, Failure> {
    let choice = match flags.approver {
        _ if flags.ask.is_empty() && !flags.confirms && !flags.config()?.may_ask() => Choice::None,
        Choice::Auto if console::is_available() => Choice::Terminal,
        Choice::Auto => Choice::Unattended,
        choice => choice,
    };
    if choice == Choice::Terminal {
        console::take_over()?;
    }
    Ok(choice)
}

#[derive(Clone)]
pub(crate) struct Approver {
    pub(crate) approvals: Approvals,
    presence: Arc<Presence>,
}

struct Presence {
    choice: Choice,
    first_ask: Once,
    visit: Mutex<Option<AbortHandle>>,
    _promised: Option<Attendant>,
}

impl Approver {
    /// `None` if nobody is ever asked, which spares each request the copy of its params.
    pub(crate) fn new(flags: &HostFlags) -> Result<Option<Self>, Failure> {
        let choice = settle(flags)?;
        let approvals = Approvals::new(flags.config()?.approval_settings());
        if choice == Choice::Terminal {
            console::attend(approvals.attend());
        }
        let presence = Arc::new(Presence {
            choice,
            first_ask: Once::new(),
            visit: Mutex::default(),
            _promised: (choice == Choice::Operator).then(|| approvals.attend()),
        });
        Ok((choice != Choice::None).then_some(Self { approvals, presence }))
    }

    /// Keeps requests waiting for a while, since whoever sees one may be about to answer it.
    pub(crate) fn note_visit(&self) {
        let mut visit = self.presence.visit.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(earlier) = visit.replace(self.attend_for(VISIT)) {
            earlier.abort();
        }
    }

    fn attend_for(&self, time: Duration) -> AbortHandle {
        let attendant = self.approvals.attend();
        let stay = async move {
            tokio::time::sleep(time).await;
            drop(attendant);
        };
        tokio::spawn(stay).abort_handle()
    }

    fn on_first_ask(&self) {
        let command = format!("tenure approve --host {}", std::process::id());
        match self.presence.choice {
            Choice::Operator => terminal::say(format!("a request waits for `{command}`")),
            Choice::Unattended => {
                self.attend_for(FIRST_WAIT);
                terminal::say(format!(
                    "what needs approval is denied unless `{command}` is attached; to wait for \
                     it, pass --approver operator"
                ));
            }
            Choice::Auto | Choice::Terminal | Choice::None => {}
        }
    }
}

impl Gate for Approver {
    fn check(&self, action: Action) -> impl Future<Output = Ruling> + Send {
        self.presence.first_ask.call_once(|| self.on_first_ask());
        self.approvals.check(action)
    }
}
