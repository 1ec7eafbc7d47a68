//! The `code.run` that only refuses, revoked at every await point for every reason.

use serde_json::json;
use tenure::ErrorKind;
use tenure_config::Config;
use tenure_testkit::{Trial, check_handler};

#[test]
fn g03_g05_g06_the_default_code_run_passes_the_handler_check() {
    check_handler(|| {
        Trial::new(Config::default().code_run, json!({})).fails_with(ErrorKind::Failed)
    });
}
