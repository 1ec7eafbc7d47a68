use std::future::pending;

use rustix::process::{Signal, kill_current_process_group};
use tenure::approval::Answer;
use tenure::operator::{Client, ClientError, Offer};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Stdin, stdin};

use crate::console::{AFTER_WITHDRAWAL, Dialog, Question, Tty, Unanswered, parse_answer};
use crate::operator::HostChoice;
use crate::{Failure, terminal};

const MAX_ANSWER_BYTES: u64 = 64;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Say yes to this approval, such as a1; without it, show each prompt and read its answer
    id: Option<String>,
    /// Also allow the asker what the prompt's rules cover, until `tenure revoke` withdraws it
    #[arg(long, requires = "id")]
    always: bool,
    /// Say no instead
    #[arg(long, requires = "id", conflicts_with = "always")]
    deny: bool,
    #[command(flatten)]
    host: HostChoice,
}

pub(crate) async fn execute(Args { id, always, deny, host }: Args) -> Result<u8, Failure> {
    let mut client = host.one().await?;
    if let Some(id) = id {
        let yes = if always { Answer::Always } else { Answer::Once };
        let answered = client.answer(&id, if deny { Answer::No } else { yes }).await?;
        return terminal::print(format!("{}\n{}", answered.prompt, answered.outcome)).map(|()| 0);
    }

    client.attend().await?;
    terminal::say(format!("attached to host {}; waiting for requests", client.host()));
    let attended = match Tty::of_input() {
        Some(terminal) => on_terminal(&mut client, &terminal).await,
        None => from_lines(&mut client).await,
    };
    match attended {
        Err(Stop::Host(ClientError::Ended(host))) => {
            terminal::say(format!("host {host} has ended"))
        }
        Err(Stop::Host(error)) => return Err(error.into()),
        Err(Stop::Own(failure)) => return Err(failure),
        Ok(()) => {}
    }
    Ok(0)
}

/// Why attending stopped short.
enum Stop {
    Host(ClientError),
    Own(Failure),
}

/// Answers `offer`. An answer that came too late is an outcome like any other.
async fn outcome_of(client: &mut Client, offer: &Offer, given: Answer) -> Result<String, String> {
    let answered = client.answer(&offer.id, given).await;
    answered.map(|it| it.outcome).map_err(|error| error.to_string())
}

async fn on_terminal(client: &mut Client, terminal: &Tty) -> Result<(), Stop> {
    let lost = |error| Stop::Own(Failure::own(format!("cannot use the terminal: {error}")));
    loop {
        let offer = client.next_prompt().await.map_err(Stop::Host)?;
        let text = terminal::visible(&offer.text);
        let question = Question { text: &text, offers_always: offer.offers_always };
        let outcome = loop {
            let mut dialog = Dialog::open(terminal, false).await.map_err(lost)?;
            let asked = tokio::select! {
                closed = client.prompt_closed(&offer.id) => Err(closed),
                given = dialog.ask(&question) => Ok(given),
            };
            let outcome = match asked {
                Ok(Ok(given)) => outcome_of(client, &offer, given).await,
                Ok(Err(Unanswered::Lost(error))) => return Err(lost(error)),
                Ok(Err(Unanswered::Key(signal))) => {
                    dialog.close("interrupted").await.map_err(lost)?;
                    match signal {
                        Signal::TSTP => tenure_process::suspend_host(),
                        _ => return kill_current_process_group(signal).map_err(|e| lost(e.into())),
                    }
                    continue;
                }
                Err(closed) => Err(closed.unwrap_or_else(|_| "withdrawn".to_owned())),
            };
            let (Ok(text) | Err(text)) = &outcome;
            dialog.close(&terminal::visible(text)).await.map_err(lost)?;
            break outcome;
        };
        if outcome.is_err() && client.ping().await.is_ok() {
            tokio::time::sleep(AFTER_WITHDRAWAL).await;
        }
    }
}

/// Each prompt that is shown takes one line, even if it is withdrawn, so no answer slips to the
/// next. Ends with the input.
async fn from_lines(client: &mut Client) -> Result<(), Stop> {
    let mut input = BufReader::new(stdin());
    let mut has_answered = false;
    loop {
        let offer: Offer = tokio::select! {
            offer = client.next_prompt() => offer.map_err(Stop::Host)?,
            () = end_of(&mut input) => break,
        };
        let question = Question { text: &offer.text, offers_always: offer.offers_always };
        terminal::print(format!("{}\n{}", question.text, question.choices().trim_end()))
            .map_err(Stop::Own)?;
        let mut line = String::new();
        if !matches!((&mut input).take(MAX_ANSWER_BYTES).read_line(&mut line).await, Ok(1..)) {
            break;
        }
        let given = parse_answer(line.trim_start_matches('\u{feff}')).ok_or_else(|| {
            Stop::Own(Failure::usage(format!("{:?} is no answer; write y, a or n", line.trim())))
        })?;
        let (Ok(outcome) | Err(outcome)) = outcome_of(client, &offer, given).await;
        terminal::print(outcome).map_err(Stop::Own)?;
        has_answered = true;
    }
    let remedy = "name an approval, as in `tenure approve a1`, or send one line for each prompt";
    has_answered
        .then_some(())
        .ok_or_else(|| Stop::Own(Failure::usage(format!("no answer came; {remedy}"))))
}

async fn end_of(input: &mut BufReader<Stdin>) {
    if input.fill_buf().await.is_ok_and(|bytes| !bytes.is_empty()) {
        pending().await
    }
}
