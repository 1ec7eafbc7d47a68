//! An ordinary method's result, in the form that the `rlm` package expects.

use serde_json::{Value, json};
use tenure::{Error, ErrorKind};

use super::DELIVERY_MODE;

pub(in crate::comms) enum Shape {
    Same,
    Spawned,
    Subagents,
    Deletion,
    Models { query: String, limit: usize },
    Model,
    Entries,
    Sent(Value),
    Agent,
    Heartbeat,
    Heartbeats,
    Compaction,
    Refinement,
    McpServer(String),
}

impl Shape {
    pub(in crate::comms) fn reply(
        self,
        outcome: Result<String, Error>,
        limit: usize,
    ) -> Result<String, Error> {
        let result = match outcome {
            Ok(text) => serde_json::from_str(&text).unwrap_or_default(),
            // A host without `llm.*` has no models.
            Err(error)
                if error.kind() == ErrorKind::UnknownMethod
                    && matches!(self, Self::Model | Self::Models { .. }) =>
            {
                Value::Null
            }
            Err(error) => return Err(error),
        };
        let reply = self.reshape(result)?.to_string();
        if reply.len() > limit {
            let message =
                format!("the request succeeded, but its reply is over the limit of {limit} bytes");
            return Err(Error::new(ErrorKind::TooLarge, message).with("limit", limit));
        }
        Ok(reply)
    }

    fn reshape(self, it: Value) -> Result<Value, Error> {
        Ok(match self {
            Self::Same => it,
            Self::Spawned => json!({
                "rlm_child_id": it["id"],
                "name": it["name"],
                "session_dir": it["folder"],
                "model": it["model"].as_str().filter(|it| !it.is_empty()).unwrap_or("default"),
            }),
            Self::Subagents => json!({"subagents": each(&it["agents"], subagent)}),
            Self::Deletion if it["outcome"] == "absent" => {
                let message = "no such child was found; see rlm.list_subagents";
                return Err(Error::failed("not_found", message).with("outcome", "absent"));
            }
            Self::Deletion => json!({"subagent": subagent(&it["agent"]), "outcome": it["outcome"]}),
            Self::Models { query, limit } => {
                let found = items(&it["models"]).filter(|model| matches(model, &query));
                json!({"models": found.take(limit).map(model).collect::<Value>()})
            }
            Self::Model => {
                let default = items(&it["models"]).find(|model| model["alias"] == "default");
                let model = default.unwrap_or(&it["models"][0]);
                let input = model.get("input").cloned().unwrap_or_else(|| json!(["text"]));
                json!({"id": model["model"], "provider": model["api"], "input": input})
            }
            Self::Entries => json!({"current": it["current"], "entries": it["agents"]}),
            Self::Sent(message) => match it.get("receipts") {
                Some(receipts) => json!({"receipts": each(receipts, |it| receipt(it, &message))}),
                None => receipt(&it, &message),
            },
            Self::Agent => json!({"agent": it["agent"]}),
            Self::Heartbeat => json!({"heartbeat": heartbeat(&it)}),
            Self::Heartbeats => json!({"heartbeats": each(&it["jobs"], heartbeat)}),
            Self::Compaction => {
                let it = &it["compaction"];
                let sizes = it["tokens"].as_f64().zip(it["context_window"].as_f64());
                json!({
                    "tokens": it["tokens"],
                    "context_window": it["context_window"],
                    "percent": sizes.map(|(tokens, window)| 100.0 * tokens / window),
                    "scheduled": it["pending"],
                })
            }
            // The guest's launcher turns this into the command of its relay.
            Self::McpServer(server) => {
                let has_tools = items(&it["capabilities"]).next().is_some();
                if has_tools { json!({"$mcp_server": server}) } else { json!({}) }
            }
            Self::Refinement => {
                let it = &it["refinement"];
                json!({"pending": it["pending"], "in_flight": it["in_flight"]})
            }
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn each(list: &Value, reshape: impl Fn(&Value) -> Value) -> Value {
    items(list).map(reshape).collect()
}

fn subagent(agent: &Value) -> Value {
    let status = agent["status"].as_str().filter(|it| matches!(*it, "running" | "completed"));
    json!({
        "rlm_child_id": agent["id"],
        "session_name": agent["name"],
        "session_dir": agent["folder"],
        "status": status.unwrap_or("error"),
        "session_id": agent["id"],
        "active_session_id": (status == Some("running")).then_some(&agent["id"]),
    })
}

/// Whether each word of `query` is in the model's alias, API or name.
fn matches(model: &Value, query: &str) -> bool {
    let [alias, api, name] = ["alias", "api", "model"].map(|key| model[key].as_str().unwrap_or(""));
    let text = format!("{alias} {api}/{name}").to_lowercase();
    query.split_whitespace().all(|word| text.contains(word))
}

fn model(it: &Value) -> Value {
    json!({"provider": it["api"], "id": it["model"], "name": it["alias"], "selector": it["alias"]})
}

fn receipt(it: &Value, message: &Value) -> Value {
    match it.get("error") {
        Some(error) => json!({"target": it["to"], "error": error}),
        None => json!({
            "id": it["id"],
            "target": it["to"],
            "from": it["from"],
            "message": message,
            "deliveryStatus": it["delivery"],
        }),
    }
}

fn heartbeat(job: &Value) -> Value {
    let mut heartbeat = job.as_object().cloned().unwrap_or_default();
    let instruction = heartbeat.remove("message");
    heartbeat.extend(instruction.map(|text| ("instruction".to_owned(), text)));
    heartbeat.insert("delivery_mode".to_owned(), DELIVERY_MODE.into());
    heartbeat.into()
}
