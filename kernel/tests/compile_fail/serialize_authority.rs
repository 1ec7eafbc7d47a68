use serde::Serialize;
use serde_json::value::Serializer;
use tenure_kernel::{Context, Scope};

fn store(cx: Context, lease: Scope) {
    let _ = cx.serialize(Serializer);
    let _ = lease.serialize(Serializer);
}

fn main() {}
