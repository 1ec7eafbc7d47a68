//! The declarations say what an extension really has: no more, and no less.

use std::collections::BTreeSet;

use tenure_js::extension::DECLARATIONS;

use crate::support::{Bench, Lab};

/// The globals of the language itself, and QuickJS's name for its own errors.
const LANGUAGE: &str = "AggregateError Array ArrayBuffer AsyncDisposableStack Atomics BigInt \
    BigInt64Array BigUint64Array Boolean DataView Date DisposableStack Error EvalError \
    FinalizationRegistry Float16Array Float32Array Float64Array Function Infinity Int16Array \
    Int32Array Int8Array InternalError Iterator JSON Map Math NaN Number Object Promise Proxy \
    RangeError ReferenceError Reflect RegExp Set SharedArrayBuffer String SuppressedError Symbol \
    SyntaxError TypeError URIError Uint16Array Uint32Array Uint8Array Uint8ClampedArray WeakMap \
    WeakRef WeakSet decodeURI decodeURIComponent encodeURI encodeURIComponent escape eval \
    globalThis isFinite isNaN parseFloat parseInt undefined unescape";

/// The name that a line declares, after its keywords.
fn declared(line: &str) -> Option<String> {
    let keywords = ["class", "const", "declare", "function", "private", "readonly", "static"];
    let word = line.split_whitespace().find(|word| !keywords.contains(word))?;
    let name: String = word.chars().take_while(char::is_ascii_alphanumeric).collect();
    (!name.is_empty() && name != "constructor").then_some(name)
}

fn members(header: &str) -> BTreeSet<String> {
    let block = DECLARATIONS.lines().skip_while(|line| !line.starts_with(header)).skip(1);
    block.take_while(|line| *line != "}").filter_map(declared).collect()
}

/// The own properties of the `objects`, but for those that every class or error has.
async fn properties(lab: &Lab, objects: &str) -> BTreeSet<String> {
    let code = format!(
        "return [{objects}].flatMap(Object.getOwnPropertyNames).filter((it) =>
            !['constructor', 'length', 'message', 'name', 'prototype', 'stack'].includes(it))"
    );
    serde_json::from_value(lab.run("x", &code).await.unwrap()).unwrap()
}

#[tokio::test]
async fn the_declarations_are_in_step_with_the_engine() {
    let lab = Bench::new().runner("x", &[]).open();
    let mut globals = properties(&lab, "globalThis").await;
    globals.retain(|name| name != "served" && !LANGUAGE.split(' ').any(|it| it == name));
    let lines = DECLARATIONS.lines().filter(|line| line.starts_with("declare "));
    assert_eq!(globals, lines.filter_map(declared).collect());

    let types = [
        ("interface Context ", "context"),
        ("interface Console ", "console"),
        ("declare class HostError ", "await context.call('nope').catch((it) => it)"),
        ("declare class AbortController ", "AbortController.prototype"),
        ("declare class AbortSignal ", "AbortSignal, AbortSignal.prototype, context.signal"),
    ];
    for (header, objects) in types {
        assert_eq!(properties(&lab, objects).await, members(header), "{header}");
    }

    let code = "const read = new Set();
        await context.call('host.ping', {}, new Proxy({}, {get: (_, key) => void read.add(key)}));
        return [...read]";
    let options: BTreeSet<_> = serde_json::from_value(lab.run("x", code).await.unwrap()).unwrap();
    assert_eq!(options, members("interface CallOptions "));
}
