//! A reply in each route's format.

use serde_json::{Value, json};

use super::{Answer, GREETING, INPUT_TOKENS, OUTPUT_TOKENS, Seen};

/// The reply as a whole, and as events.
pub fn reply(seen: &Seen, answer: &Answer) -> (Value, Vec<String>) {
    match seen.path.as_str() {
        "/v1/messages" => anthropic(&seen.body, answer),
        "/v1/messages/count_tokens" | "/v1/responses/input_tokens" => {
            (json!({"input_tokens": INPUT_TOKENS}), Vec::new())
        }
        "/v1/responses" | "/v1/responses/compact" => response(seen, answer),
        path if path.starts_with("/v1/models") => match path.strip_prefix("/v1/models/") {
            Some(id) => (json!({"id": id}), Vec::new()),
            None => (json!({"data": [{"id": "listed"}], "has_more": false}), Vec::new()),
        },
        "/v1/embeddings" => {
            let data = json!([{"object": "embedding", "index": 0, "embedding": [0.5, -1.0]}]);
            let usage = json!({"prompt_tokens": INPUT_TOKENS, "total_tokens": INPUT_TOKENS});
            (json!({"object": "list", "data": data, "usage": usage}), Vec::new())
        }
        _ => openai(&seen.body, answer),
    }
}

fn text_of(answer: &Answer) -> &str {
    if let Answer::Text(text) = answer { text } else { GREETING }
}

fn pieces(text: &str) -> Vec<String> {
    text.chars().collect::<Vec<_>>().chunks(6).map(String::from_iter).collect()
}

fn openai(request: &Value, answer: &Answer) -> (Value, Vec<String>) {
    let mut deltas = Vec::new();
    let (message, finish) = if let Answer::Tool(name, arguments) = answer {
        let arguments = arguments.to_string();
        let start = json!({"index": 0, "id": "call_1", "type": "function", "function": {"name": name, "arguments": ""}});
        deltas.push(json!({"role": "assistant", "content": null, "tool_calls": [start]}));
        let delta = |piece| json!({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]});
        deltas.extend(pieces(&arguments).into_iter().map(delta));
        let call = json!({"id": "call_1", "type": "function", "function": {"name": name, "arguments": arguments}});
        (json!({"role": "assistant", "content": null, "tool_calls": [call]}), "tool_calls")
    } else {
        deltas.push(json!({"role": "assistant", "content": ""}));
        deltas.extend(pieces(text_of(answer)).iter().map(|piece| json!({"content": piece})));
        (json!({"role": "assistant", "content": text_of(answer)}), "stop")
    };
    let usage = json!({"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS});
    let envelope = |object: &str, choices: Value| json!({"id": "chatcmpl-1", "object": object, "created": 1_700_000_000, "model": request["model"], "choices": choices});
    let chunk = |delta: Value, finish: Option<&str>| {
        let choice = json!({"index": 0, "delta": delta, "logprobs": null, "finish_reason": finish});
        envelope("chat.completion.chunk", json!([choice]))
    };
    let mut chunks: Vec<Value> = deltas.into_iter().map(|delta| chunk(delta, None)).collect();
    chunks.push(chunk(json!({}), Some(finish)));
    if request["stream_options"]["include_usage"] == true {
        chunks.iter_mut().for_each(|chunk| chunk["usage"] = Value::Null);
        let mut last = envelope("chat.completion.chunk", json!([]));
        last["usage"] = usage.clone();
        chunks.push(last);
    }
    let events = chunks.iter().map(|chunk| format!("data: {chunk}\n\n"));
    let choice = json!({"index": 0, "message": message, "logprobs": null, "finish_reason": finish});
    let mut whole = envelope("chat.completion", json!([choice]));
    whole["usage"] = usage;
    (whole, events.chain(["data: [DONE]\n\n".into()]).collect())
}

fn anthropic(request: &Value, answer: &Answer) -> (Value, Vec<String>) {
    let (empty, block, deltas, stop): (_, _, Vec<Value>, _) = if let Answer::Tool(name, input) =
        answer
    {
        let block = |input: &Value| json!({"type": "tool_use", "id": "toolu_1", "name": name, "input": input});
        let delta = |piece| json!({"type": "input_json_delta", "partial_json": piece});
        let deltas = pieces(&input.to_string()).into_iter().map(delta).collect();
        (block(&json!({})), block(input), deltas, "tool_use")
    } else {
        let block = |text: &str| json!({"type": "text", "text": text});
        let delta = |piece| json!({"type": "text_delta", "text": piece});
        let deltas = pieces(text_of(answer)).into_iter().map(delta).collect();
        (block(""), block(text_of(answer)), deltas, "end_turn")
    };
    let message = |content: Value, stop: Option<&str>, output: u64| {
        json!({"id": "msg_1", "type": "message", "role": "assistant", "model": request["model"],
            "content": content, "stop_reason": stop, "stop_sequence": null,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": output}})
    };
    let mut events = vec![
        json!({"type": "message_start", "message": message(json!([]), None, 1)}),
        json!({"type": "content_block_start", "index": 0, "content_block": empty}),
        json!({"type": "ping"}),
    ];
    events.extend(
        deltas.iter().map(|it| json!({"type": "content_block_delta", "index": 0, "delta": it})),
    );
    events.extend([
        json!({"type": "content_block_stop", "index": 0}),
        json!({"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": null}, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        json!({"type": "message_stop"}),
    ]);
    (message(json!([block]), Some(stop), OUTPUT_TOKENS), events.iter().map(frame).collect())
}

/// Its ids end in the request's number.
fn response(seen: &Seen, answer: &Answer) -> (Value, Vec<String>) {
    let (id, number) = (format!("item_{}", seen.number), seen.number);
    let about = |kind: &str, name: &str, value: Value| json!({"type": format!("response.{kind}"), "item_id": id, "output_index": 0, "content_index": 0, name: value});
    let mut steps = Vec::new();
    let item = if let Answer::Tool(name, arguments) = answer {
        let call = |arguments: &str| json!({"type": "function_call", "id": id, "call_id": format!("call_{number}"), "name": name, "arguments": arguments});
        steps.push(about("output_item.added", "item", call("")));
        let delta = |piece: String| about("function_call_arguments.delta", "delta", piece.into());
        steps.extend(pieces(&arguments.to_string()).into_iter().map(delta));
        call(&arguments.to_string())
    } else {
        let part = |text: &str| json!({"type": "output_text", "text": text, "annotations": []});
        let message = |content: Value| json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content});
        steps.push(about("output_item.added", "item", message(json!([]))));
        steps.push(about("content_part.added", "part", part("")));
        let delta = |piece: String| about("output_text.delta", "delta", piece.into());
        steps.extend(pieces(text_of(answer)).into_iter().map(delta));
        message(json!([part(text_of(answer))]))
    };
    let response = |status: &str, output: Value, usage: Value| {
        json!({"id": format!("resp_{number}"), "object": "response", "created_at": 1, "status": status,
            "model": seen.body["model"], "error": null, "output": output, "usage": usage})
    };
    let usage = json!({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS, "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 0}});
    let whole = response("completed", json!([item]), usage);
    let begun = response("in_progress", json!([]), Value::Null);
    steps.insert(0, json!({"type": "response.created", "response": begun}));
    steps.push(about("output_item.done", "item", item));
    steps.push(json!({"type": "response.completed", "response": whole}));
    steps.iter_mut().enumerate().for_each(|(at, step)| step["sequence_number"] = at.into());
    (whole, steps.iter().map(frame).collect())
}

fn frame(event: &Value) -> String {
    format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())
}
