//! The doors whose clients are guests. A guest gets the plan, and prints a line for each reply.

use tenure::{Door, Stdio};
use tenure_js::Script;
use tenure_jupyter::{IPython, Output};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::Result;
use crate::fault::Fault;
use crate::visit::{TURNED_AWAY, Visit};

pub(super) async fn script(visit: &Visit<'_>) -> Result {
    let source = program(visit, include_str!("../guests/script.js"))?;
    let engine = tenure_js::engine().stdin(Stdio::Null).stdout(Stdio::Piped);
    let mut script = Script::new("soak.js", source).start(engine, &door(visit)).await?;
    visit.guests.update(|count| count + 1);
    let mut output = BufReader::new(script.process().stdout.take().ok_or("no output")?);
    let listen = async {
        let mut text = String::new();
        while output.read_line(&mut text).await? > 0 {
            hear(visit, &mut text)?;
        }
        Ok(script.wait().await?)
    };
    tokio::select! {
        biased;
        fault = visit.fault() => Err(format!("a script cannot have the fault {fault:?}").into()),
        ended = listen => ended,
    }
}

pub(super) async fn cell(visit: &Visit<'_>) -> Result {
    let source = program(visit, include_str!("../guests/cell.py"))?;
    let ipython = IPython::builder(door(visit)).python(&visit.host.python).build();
    ipython.start().await?;
    visit.guests.update(|count| count + 1);
    let mut cell = ipython.run(source);
    let listen = async {
        let mut text = String::new();
        while let Some(output) = cell.next_output().await {
            if let Output::Stdout(more) = output {
                text += &more;
                hear(visit, &mut text)?;
            }
        }
        let exception = cell.finish().await?.exception;
        exception.map_or(Ok(()), |it| Err(format!("{}: {}", it.name, it.value).into()))
    };
    let mut restart = None;
    let strike = async {
        match visit.fault().await {
            Fault::RestartIPython => restart = Some(ipython.restart()),
            _ => ipython.interrupt(),
        }
        std::future::pending().await
    };
    let ended: Result = tokio::select! {
        biased;
        never = strike => never,
        ended = listen => ended,
    };
    if let Some(restart) = restart {
        restart.await?;
        visit.guests.update(|count| count + 1);
    }
    visit.await_idle().await;
    ipython.shutdown().await?;
    ended
}

fn door(visit: &Visit<'_>) -> Door {
    Door::new(visit.scope.clone(), Default::default())
}

/// The last line is the same in both languages.
fn program(visit: &Visit<'_>, library: &str) -> Result<String> {
    let plan = serde_json::to_string(&serde_json::to_string(&visit.plan)?)?;
    Ok(format!("{library}\nawait work({plan}, {})\n", visit.window()))
}

/// Takes the whole lines from `text`. A guest that is killed may leave a part of one.
fn hear(visit: &Visit<'_>, text: &mut String) -> Result {
    let whole = text.rfind('\n').map_or(0, |end| end + 1);
    for line in text.drain(..whole).as_str().lines() {
        let (step, outcome, reply): (usize, String, String) = serde_json::from_str(line)?;
        // Once its connection has ended, a guest's library gives this answer by itself.
        visit.hear(step, if outcome == "closed" { TURNED_AWAY } else { &outcome }, &reply);
    }
    Ok(())
}
