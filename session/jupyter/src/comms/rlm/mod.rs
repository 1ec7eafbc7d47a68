//! The request types of the `rlm` package, as ordinary methods.
//!
//! This only renames and reshapes. Each type becomes one request to one method, so that the rules,
//! the checks and the audit records are that method's. `goal.*` needs no entry: it is the same.

mod reply;

use serde_json::{Map, Value, json};
use tenure::Error;

pub(super) use reply::Shape;

const MAX_MODELS: u64 = 20;
const DEFAULT_MODELS: u64 = 8;
/// The package's name for a turn that interrupts nothing.
const DELIVERY_MODE: &str = "follow_up";

/// The request to make instead, and the shape in which to answer.
pub(super) struct Translated {
    pub(super) method: &'static str,
    pub(super) params: String,
    pub(super) shape: Shape,
}

type Translation = fn(Payload) -> Result<(&'static str, Value, Shape), Error>;

/// `None` if `kind` is not one of the package's types.
pub(super) fn translate(kind: &str, payload: &str) -> Option<Result<Translated, Error>> {
    let translation: Translation = match kind {
        "rlm.run" => run,
        "rlm.list_subagents" => {
            |_| Ok(("agent.list", json!({"relationship": "child"}), Shape::Subagents))
        }
        "rlm.delete_subagent" => |it| Ok(("agent.delete", it.only(&["target"]), Shape::Deletion)),
        "rlm.find_models" => find_models,
        "model.info" => |_| Ok(("llm.models", json!({}), Shape::Model)),
        "agent_message.list_agents" => |_| Ok(("agent.list", json!({}), Shape::Entries)),
        "agent_message.send" => send,
        "agent_observe.list" => |_| Ok(("agent.list", json!({}), Shape::Same)),
        "agent_observe.get" => |it| Ok(("agent.observe", it.only(&["target"]), Shape::Agent)),
        "agent_observe.recent" => {
            |it| Ok(("agent.observe", it.only(&["target", "limit", "max_chars"]), Shape::Same))
        }
        "rlm_heartbeat.create" => |it| Ok(("schedule.create", job(it, &[])?, Shape::Heartbeat)),
        "rlm_heartbeat.list" => {
            |it| Ok(("schedule.list", it.only(&["include_inactive"]), Shape::Heartbeats))
        }
        "rlm_heartbeat.update" => {
            |it| Ok(("schedule.update", job(it, &["id", "status"])?, Shape::Heartbeat))
        }
        "rlm_heartbeat.delete" => |it| Ok(("schedule.cancel", it.only(&["id"]), Shape::Heartbeat)),
        "compact.run" => |it| Ok(("agent.compact", it.only(&["instructions"]), Shape::Same)),
        "refine.run" => refine,
        "compact.status" => |_| Ok(("agent.upkeep", json!({}), Shape::Compaction)),
        "refine.status" => |_| Ok(("agent.upkeep", json!({}), Shape::Refinement)),
        "mcp.config" => mcp_config,
        // A guest is never handed credentials, so it has none to refresh.
        "mcp.refresh" => |_| Ok(("host.ping", json!({}), Shape::Same)),
        _ => return None,
    };
    let payload = serde_json::from_str(payload).map_err(|error| Error::invalid_params("", error));
    let translated = payload.and_then(|payload| translation(Payload::new(payload)));
    Some(translated.map(|(method, params, shape)| Translated {
        method,
        params: params.to_string(),
        shape,
    }))
}

/// A request's members, without those that are null.
struct Payload(Map<String, Value>);

impl Payload {
    fn new(members: Option<Map<String, Value>>) -> Self {
        Self(members.into_iter().flatten().filter(|(_, value)| !value.is_null()).collect())
    }

    fn only(mut self, keys: &[&str]) -> Value {
        self.0.retain(|key, _| keys.contains(&&**key));
        self.0.into()
    }

    fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.0.remove(from) {
            self.0.insert(to.to_owned(), value);
        }
    }
}

fn run(mut payload: Payload) -> Result<(&'static str, Value, Shape), Error> {
    let options = serde_json::from_value(payload.0.remove("kwargs").unwrap_or_default());
    let Payload(mut params) =
        Payload::new(options.map_err(|it| Error::invalid_params("kwargs", it))?);
    params.extend(payload.0.remove_entry("prompt"));
    Ok(("agent.spawn", params.into(), Shape::Spawned))
}

fn refine(payload: Payload) -> Result<(&'static str, Value, Shape), Error> {
    if payload.0.get("global").is_some_and(|global| global != false) {
        return Err(Error::invalid_params("global", "an agent can refine only itself"));
    }
    Ok(("agent.refine", payload.only(&["instructions"]), Shape::Same))
}

fn find_models(Payload(payload): Payload) -> Result<(&'static str, Value, Shape), Error> {
    let query = payload.get("query").map_or(Some(""), Value::as_str);
    let query = query.ok_or_else(|| Error::invalid_params("query", "it must be a string"))?;
    let limit = payload.get("limit").map_or(Some(DEFAULT_MODELS), Value::as_u64);
    let limit = limit.filter(|limit| (1..=MAX_MODELS).contains(limit)).ok_or_else(|| {
        Error::invalid_params("limit", format!("it must be from 1 to {MAX_MODELS}"))
    })?;
    Ok((
        "llm.models",
        json!({}),
        Shape::Models { query: query.to_lowercase(), limit: limit as usize },
    ))
}

fn mcp_config(Payload(payload): Payload) -> Result<(&'static str, Value, Shape), Error> {
    let server = payload.get("server").and_then(Value::as_str);
    let server = server.ok_or_else(|| Error::invalid_params("server", "it must be a string"))?;
    let params = json!({"prefix": format!("mcp.{server}.")});
    Ok(("host.capabilities", params, Shape::McpServer(server.to_owned())))
}

fn send(mut payload: Payload) -> Result<(&'static str, Value, Shape), Error> {
    payload.rename("receiver_role", "relationship");
    payload.rename("receiver_name", "target");
    if payload.0.get("relationship").is_some_and(|role| role == "parent") {
        payload.0.entry("target").or_insert("parent".into());
    }
    let message = payload.0.get("message").cloned().unwrap_or_default();
    Ok(("agent.send", payload.only(&["target", "relationship", "message"]), Shape::Sent(message)))
}

fn job(mut payload: Payload, more: &[&str]) -> Result<Value, Error> {
    if payload.0.get("delivery_mode").is_some_and(|mode| mode != DELIVERY_MODE) {
        let problem = format!("a turn waits in the inbox, so only `{DELIVERY_MODE}` is offered");
        return Err(Error::invalid_params("delivery_mode", problem));
    }
    payload.rename("instruction", "message");
    match payload.0.get_mut("status") {
        Some(status) if status == "pause" => *status = "paused".into(),
        Some(status) if status == "resume" => *status = "active".into(),
        _ => {}
    }
    Ok(payload.only(&[&["message", "interval", "cron", "label"], more].concat()))
}
