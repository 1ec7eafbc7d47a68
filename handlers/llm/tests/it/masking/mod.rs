//! Secrets go upstream as placeholders, and come back only to the scope that sent them.

mod finding;
mod restoring;
mod signed;
mod streams;

use serde_json::{Value, json};

use crate::support::World;

const PREFIX: &str = "MASKED_SECRET_";

/// A secret that only its format gives away.
const TOKEN: &str = "ghp_aB3xQ9aB3xQ9aB3xQ9aB3xQ9aB3xQ9aB3xQ9";

/// What the provider gets for `value`.
async fn sent_as(world: &World, value: Value) -> Value {
    world.call(json!({"novel": value})).await.unwrap();
    world.sent()["novel"].take()
}

async fn masked(world: &World, text: &str) -> String {
    sent_as(world, json!(text)).await.as_str().unwrap().to_owned()
}

/// `text` with `***` for each placeholder.
fn starred(text: &str) -> String {
    let mut parts = text.split(PREFIX);
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| text + "***" + &part.trim_start_matches(['\\', 'Z'])[16..])
}

fn starred_json(value: &Value) -> Value {
    starred(&value.to_string()).parse().unwrap()
}

/// A private key with these lines between its first and its last.
fn private_key(lines: &[&str]) -> String {
    let label = "RSA PRIVATE KEY-----";
    format!("-----BEGIN {label}\n{}\n-----END {label}\n", lines.join("\n"))
}
