//! `code.run`, revoked at every await point for every reason, with a real engine.

use serde_json::json;
use tenure_testkit::{Trial, check_handler};

use crate::support::*;

#[test]
fn g03_g05_g06_code_run_passes_the_handler_check() {
    let coverage = check_handler(|| {
        let deeds = Deeds::default();
        let code =
            "await host.call('test.save', {}); console.log(await host.call('test.save', {}))";
        Trial::new(code_run().handler(), json!({"code": code}))
            .beside([deeds.handler("test.save")])
            .allow("test.save")
            .real_time()
            .watch(move || deeds.all())
    });
    assert!(coverage.after_gate > 0 && coverage.after_effect > 0, "{coverage:?}");
}
