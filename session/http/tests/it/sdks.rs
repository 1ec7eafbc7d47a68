use std::path::Path;

use tenure::{Guest, Stdio};
use tenure_http::{Bridge, Settings};

use crate::support::Lab;

#[tokio::test]
async fn the_official_sdks_understand_results_events_listings_and_errors() {
    let build_folder = Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let python = build_folder.join("tools/sdks/bin/python");
    assert!(python.exists(), "{python:?} is missing; run `cargo xtask test`, which installs it");
    let guest = Guest::new([python.to_str().unwrap(), "-c", include_str!("sdks.py")]);

    let (lab, mut settings) = (Lab::new().await, Settings::default());
    settings.listener.max_body_bytes = 1 << 20;
    let door = lab.session.door().unwrap();
    let status = Bridge::new(settings).run(&door, guest.stdin(Stdio::Null)).await.unwrap();
    assert!(status.success());
}
