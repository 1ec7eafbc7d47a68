//! Every `llm.*` handler, revoked at every await point for every reason.

use serde_json::json;
use tenure_llm::Settings;
use tenure_testkit::{REASONS, Trial, report_cases, try_check_handler};

use crate::support::{APIS, ask, model};
use crate::upstream::Upstream;

#[test]
fn g03_g05_g06_every_llm_handler_passes_the_handler_check() {
    let (upstream, mut runs) = (Upstream::start(), 0);
    let settings = APIS.into_iter().fold(Settings::new(), |settings, api| {
        settings.model(api.name(), model(api, &upstream.url()))
    });
    for handler in tenure_llm::handlers_with(settings) {
        let calls = handler.name() != "llm.models";
        let requests = [
            ask(json!({})),
            ask(json!({"stream": true})),
            ask(json!({"stream": true, "raw_response": true})),
        ];
        for params in if calls { requests.to_vec() } else { vec![json!({})] } {
            let trial = || Trial::new(handler.clone(), params.clone()).real_time();
            let coverage = try_check_handler(trial).unwrap_or_else(|found| panic!("{found}"));
            assert_eq!(coverage.after_effect >= REASONS.len(), calls, "{handler:?}: {coverage:?}");
            runs += coverage.runs;
        }
    }
    report_cases(runs);
}
