use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::{Failure, terminal};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The socket of a `tenure serve --socket`
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
    /// The method, such as fs.read
    method: String,
    /// Its params
    #[arg(value_name = "JSON", default_value = "{}")]
    params: String,
}

#[derive(Deserialize)]
struct Incoming {
    /// Only notifications have one.
    method: Option<String>,
    result: Option<Box<RawValue>>,
    error: Option<Value>,
}

pub(crate) fn execute(Args { socket, method, params }: &Args) -> Result<u8, Failure> {
    // `"$(cat FILE)"` brings the file's byte-order mark along.
    let params = params.trim_start_matches('\u{feff}');
    let params: &RawValue = serde_json::from_str(params).map_err(|error| {
        Failure::usage(format!(
            r#"the params are not JSON ({error}); write them like '{{"path": "a.txt"}}'"#
        ))
    })?;
    // In valid JSON a newline is only ever space, and here it would end the frame.
    let params = params.get().replace('\n', " ");
    let request =
        format!(r#"{{"jsonrpc":"2.0","id":1,"method":{},"params":{params}}}"#, json!(method));

    let reply = exchange(socket, &request).map_err(|error| {
        let remedy = "is `tenure serve --socket` running there?";
        Failure::own(format!("no reply from {}: {error}; {remedy}", socket.display()))
    })?;
    if let Some(error) = reply.error {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let begun =
            if error["data"]["effect_started"] == true { " (an effect had begun)" } else { "" };
        let (kind, message) = (text(&error["data"]["kind"]), text(&error["message"]));
        return Err(Failure::new(1, format!("{kind}: {message}{begun}")));
    }
    terminal::print(reply.result.as_deref().map_or("null", RawValue::get))?;
    Ok(0)
}

/// The socket stays open both ways until the reply: a half-close would start the drain.
fn exchange(socket: &Path, request: &str) -> io::Result<Incoming> {
    let mut host = UnixStream::connect(socket)?;
    host.write_all(format!("{request}\n").as_bytes())?;
    for line in BufReader::new(host).lines() {
        let incoming: Incoming = serde_json::from_str(&line?)?;
        if incoming.method.is_none() {
            return Ok(incoming);
        }
    }
    Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the connection was closed"))
}
