use serde::Deserialize;
use serde_json::Value;
use tenure_kernel::{Context, Scope};

fn main() {
    let _ = Context::deserialize(Value::Null);
    let _ = Scope::deserialize(Value::Null);
}
