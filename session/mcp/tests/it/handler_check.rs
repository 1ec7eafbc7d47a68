//! `client.sample`, revoked at every await point for every reason. It needs a client, so the
//! handler on trial holds a door and its client. `code.run` has its trial in tenure-cli.

use serde_json::json;
use tenure::{Context, Handler, ScopeSpec};
use tenure_mcp::{Door, Settings, sampling_handler};
use tenure_testkit::{Trial, check_handler};

use crate::sampling::{prompt, said};
use crate::support::*;

#[test]
fn g03_g05_g06_client_sample_passes_the_handler_check() {
    let converse = |cx: Context, _: Object| async move {
        let door = Door::new(cx.open_scope(ScopeSpec::new())?, Settings::default());
        let mut client = Piped::with(&door, Of2026, json!({"sampling": {}})).await;
        let mut call = call("client_sample", prompt("hello"));
        call["requestState"] =
            client.ask("tools/call", call.clone()).await["result"]["requestState"].take();
        call["inputResponses"] = json!({"sample": said("hi")});
        let reply = client.ask("tools/call", call).await;
        assert_eq!(reply["result"]["structuredContent"]["text"], "hi");
        Ok(())
    };
    let coverage = check_handler(|| {
        Trial::new(Handler::define("test.converse").build(converse), json!({}))
            .beside([sampling_handler()])
            .allow("client.sample")
    });
    assert!(coverage.after_gate > 0, "{coverage:?}");
}
