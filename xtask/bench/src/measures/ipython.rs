//! A request from an IPython cell and its reply, timed in the cell.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;
use tenure::Session;
use tenure_jupyter::{IPython, Output};

use super::Inputs;
use crate::Result;
use crate::report::{Measure, Target};
use crate::rounds::{ROUNDS, entry, interleave, one_thread};

const GUEST: &str = include_str!("../../python/round_trips.py");
const PEER_HOST: &str = include_str!("../../python/jupyter_host.py");
const PEER: &str = "a minimal jupyter_client host";

const RAW: &str = "await print_median_millis(raw_call)";
const OURS: &str = "import tenure; await print_median_millis(tenure.acall)";

pub(super) fn round_trip(inputs: &Inputs) -> Result<Vec<Measure>> {
    let python = inputs.python.as_ref().ok_or("--python must name a Python that has ipykernel")?;
    let (runtime, session) = (one_thread()?, Session::builder().build()?);
    let ipython = IPython::builder(session.door()?).python(python).build();
    runtime.block_on(async { ipython.start().await })?;
    let in_tenure = |code: &str| -> Result<String> {
        let outputs = runtime.block_on(ipython.run(code).finish())?.outputs.into_iter();
        let text = |output| match output {
            Output::Stdout(text) => Ok(text),
            other => Err(format!("the cell gave {other:?}").into()),
        };
        outputs.map(text).collect()
    };

    let mut peer = Command::new(python);
    let mut peer =
        peer.args(["-c", PEER_HOST]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut cells = peer.stdin.take().ok_or("no input")?;
    let mut outputs = BufReader::new(peer.stdout.take().ok_or("no output")?).lines();
    let mut in_peer = move |code: &str| -> Result<String> {
        writeln!(cells, "{}", json!(code))?;
        Ok(serde_json::from_str(&outputs.next().ok_or("the jupyter_client host ended")??)?)
    };

    in_tenure(GUEST)?;
    in_peer(GUEST)?;
    let millis = |output: String| Ok([output.trim().parse()?]);
    let entries = vec![
        entry("tenure", || millis(in_tenure(RAW)?)),
        entry("tenure, with its own client", || millis(in_tenure(OURS)?)),
        entry(PEER, move || millis(in_peer(RAW)?)),
    ];
    let [figures] = interleave(ROUNDS, entries)?;
    peer.wait()?;
    runtime.block_on(session.close())?;
    let measure = Measure::new("a round trip from an IPython cell", "ms", figures);
    Ok(vec![measure.target(Target::Within(&[PEER], 1.0))])
}
