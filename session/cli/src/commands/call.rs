use std::path::PathBuf;

use serde_json::value::RawValue;
use tenure::{CallError, Client};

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

pub(crate) async fn execute(Args { socket, method, params }: Args) -> Result<u8, Failure> {
    // `"$(cat FILE)"` brings the file's byte-order mark along.
    let params = params.trim_start_matches('\u{feff}');
    let params: &RawValue = serde_json::from_str(params).map_err(|error| {
        Failure::usage(format!(
            r#"the params are not JSON ({error}); write them like '{{"path": "a.txt"}}'"#
        ))
    })?;
    let call = async { Client::connect(&socket).await?.call(&method, params).await };
    let result = call.await.map_err(|error| match error {
        CallError::Failed { effect_started: true, .. } => {
            Failure::new(1, format!("{error} (an effect had begun)"))
        }
        CallError::Failed { .. } => Failure::new(1, error),
        _ => {
            let remedy = "is `tenure serve --socket` running there?";
            Failure::own(format!("no reply from {}: {error}; {remedy}", socket.display()))
        }
    })?;
    terminal::print(result).map(|()| 0)
}
