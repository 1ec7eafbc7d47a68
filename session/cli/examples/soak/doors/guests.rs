//! The doors whose clients are guests. A guest gets the plan, and prints a line for each reply.

use tenure::{Door, Stdio};
use tenure_js::Script;
use tenure_jupyter::{IPython, Output};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::Result;
use crate::client::{Client, REFUSED_BY_DOOR};
use crate::fault::Fault;

pub(super) async fn script(client: &Client<'_>) -> Result {
    let source = program(client, include_str!("../guests/script.js"))?;
    let engine = tenure_js::engine().stdin(Stdio::Null).stdout(Stdio::Piped);
    let mut script = Script::new("soak.js", source).start(engine, &door(client)).await?;
    client.guests.update(|count| count + 1);
    let mut output = BufReader::new(script.process().stdout.take().ok_or("no output")?);
    let listen = async {
        let mut text = String::new();
        while output.read_line(&mut text).await? > 0 {
            hear(client, &mut text)?;
        }
        Ok(script.wait().await?)
    };
    tokio::select! {
        biased;
        fault = client.fault() => Err(format!("a script cannot have the fault {fault:?}").into()),
        ended = listen => ended,
    }
}

pub(super) async fn cell(client: &Client<'_>) -> Result {
    let source = program(client, include_str!("../guests/cell.py"))?;
    let ipython = IPython::builder(door(client)).python(&client.host.python).build();
    ipython.start().await?;
    client.guests.update(|count| count + 1);
    let mut cell = ipython.run(source);
    let listen = async {
        let mut text = String::new();
        while let Some(output) = cell.next_output().await {
            if let Output::Stdout(more) = output {
                text += &more;
                hear(client, &mut text)?;
            }
        }
        let exception = cell.finish().await?.exception;
        exception.map_or(Ok(()), |it| Err(format!("{}: {}", it.name, it.value).into()))
    };
    let mut restart = None;
    let strike = async {
        match client.fault().await {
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
        client.guests.update(|count| count + 1);
    }
    client.await_idle().await;
    ipython.shutdown().await?;
    ended
}

fn door(client: &Client<'_>) -> Door {
    Door::new(client.scope.clone(), Default::default())
}

/// The last line is the same in both languages.
fn program(client: &Client<'_>, library: &str) -> Result<String> {
    let plan = serde_json::to_string(&serde_json::to_string(&client.plan)?)?;
    Ok(format!("{library}\nawait work({plan}, {})\n", client.window()))
}

/// Takes the whole lines from `text`. A guest that is killed may leave a part of one.
fn hear(client: &Client<'_>, text: &mut String) -> Result {
    let whole = text.rfind('\n').map_or(0, |end| end + 1);
    for line in text.drain(..whole).as_str().lines() {
        let (step, outcome, reply): (usize, String, String) = serde_json::from_str(line)?;
        // Once its connection has ended, a guest's library gives this answer by itself.
        client.hear(step, if outcome == "closed" { REFUSED_BY_DOOR } else { &outcome }, &reply);
    }
    Ok(())
}
