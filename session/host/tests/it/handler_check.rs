//! Every built-in handler, revoked at every await point for every reason.

use serde_json::json;
use tenure::Session;
use tenure_testkit::{REASONS, Trial, report_cases, try_check_handler};

#[test]
fn g03_g05_g06_every_host_handler_passes_the_handler_check() {
    let session = Session::builder().build().unwrap();
    let handlers = session.scope().unwrap().capabilities();
    assert!(!handlers.is_empty());
    let mut runs = 0;
    for handler in handlers {
        let params = match handler.name() {
            "host.ping" => json!({"a": 1}),
            "host.capabilities" => json!({}),
            name => panic!("`{name}` has no trial; add one here"),
        };
        let coverage = try_check_handler(|| Trial::new(handler.clone(), params.clone())).unwrap();
        assert_eq!(coverage.reasons.len(), REASONS.len(), "{handler:?}: {coverage:?}");
        // The gate is their only point. A handler that waits needs probes, too.
        assert_eq!(coverage.after_gate, 0, "{handler:?} waits");
        runs += coverage.runs;
    }
    report_cases(runs);
}
