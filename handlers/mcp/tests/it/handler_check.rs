//! A tool's handler and the stand-in, revoked at every await point for every reason.
//!
//! The server belongs to a kernel of its own, since the check gives each run a new one.

use std::time::Duration;

use tenure_kernel::Provider;
use tenure_testkit::{REASONS, Trial, report_cases, try_check_handler};

use crate::support::*;

#[test]
fn g03_g05_g06_a_tool_and_its_stand_in_pass_the_handler_check() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut runs = 0;
    for is_answered in [true, false] {
        let puppet = Puppet::new(json!({}));
        let limit = (!is_answered).then_some(Duration::from_millis(20));
        let host = Host::with(puppet.program(), |it| it.timeout = limit);
        runtime.block_on(host.list());

        let stand_in = host.server.stand_in("mcp.s.act").unwrap();
        for handler in [host.root().capabilities().remove(0), stand_in] {
            let trial = |order| Trial::new(handler.clone(), order).real_time();
            let coverage = try_check_handler(|| match is_answered {
                true => trial(json!({"steps": 2})),
                false => trial(json!({"steps": 2, "hold": true})).fails_with(ErrorKind::Failed),
            });
            let coverage = coverage.unwrap();
            // An answer can come within a single step, which leaves no point to revoke at.
            assert!(is_answered || coverage.after_effect >= REASONS.len(), "{coverage:?}");
            runs += coverage.runs;
        }
        runtime.block_on(host.close());

        if !is_answered {
            let calls = puppet.received("tools/call");
            let sent: Vec<_> = calls.iter().map(|call| call["id"].clone()).collect();
            assert_eq!(puppet.cancelled_ids(), sent);
        }
    }
    report_cases(runs);
}
