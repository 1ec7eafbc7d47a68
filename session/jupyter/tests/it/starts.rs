use std::io::ErrorKind;
use std::os::unix::net::UnixListener;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tenure::{GuestError, Reason, SpawnError};
use tenure_jupyter::IPythonError::{self, Revoked, Start, Unsent};
use tenure_jupyter::IPythonLimits;

use crate::support::{Lab, fixture, python, stdout, within};

fn impostor(act: &'static str) -> Lab {
    Lab::new(|it| it, |it| it.python(fixture("impostor.py")).guest(move |it| it.env("ACT", act)))
}

async fn failed_start(lab: &Lab) -> IPythonError {
    let error = within(lab.ipython.start()).await.unwrap_err();
    lab.ipython.shutdown().await.unwrap();
    assert!(lab.session.scope().unwrap().inspect().children.is_empty());
    error
}

#[tokio::test]
async fn g11_starts_share_one_attempt_that_no_waiter_can_cancel_and_a_failed_one_can_be_retried() {
    let attempts = Arc::new(AtomicUsize::new(0));
    let counted = attempts.clone();
    let spoil_the_first = move |guest: tenure::Guest| match counted.fetch_add(1, Ordering::SeqCst) {
        0 => guest.env("PYTHONHOME", "/nowhere"),
        _ => guest,
    };
    let lab = Lab::new(|it| it, |it| it.python(python(7)).guest(spoil_the_first));
    assert!(matches!(lab.ipython.run("1").finish().await, Err(Unsent(_))));

    let (first, second) = (lab.ipython.start(), lab.ipython.start());
    let doomed = lab.ipython.run("1");
    assert!(matches!(
        within(async { tokio::join!(first, second) }).await,
        (Err(Start { .. }), Err(Start { .. }))
    ));
    assert!(matches!(doomed.finish().await, Err(Unsent(_))));
    assert_eq!(attempts.load(Ordering::SeqCst), 1);

    drop(lab.ipython.start());
    let (impatient, patient) = (lab.ipython.start(), lab.ipython.start());
    assert!(tokio::time::timeout(Duration::ZERO, impatient).await.is_err());
    let early = lab.ipython.run("print('queued')");
    within(patient).await.unwrap();
    assert_eq!(stdout(&within(early.finish()).await.unwrap()), "queued\n");
    lab.ipython.start().await.unwrap();
    assert_eq!(attempts.load(Ordering::SeqCst), 2);
    lab.session.close().await.unwrap();
}

#[tokio::test]
async fn g11_a_shutdown_beats_a_start_at_any_point() {
    for delay in [0, 1, 5, 20, 100] {
        let lab = impostor("sleep");
        let (start, cell) = (lab.ipython.start(), lab.ipython.run("1"));
        if delay > 0 {
            tokio::time::sleep(Duration::from_millis(delay)).await;
        }
        within(lab.ipython.shutdown()).await.unwrap();
        assert!(matches!(start.await, Err(Revoked(Reason::Shutdown))));
        assert!(matches!(cell.finish().await, Err(Unsent(_))));
        assert!(lab.session.scope().unwrap().inspect().children.is_empty());
    }
}

#[tokio::test]
async fn g07_g11_a_start_that_is_killed_or_replaced_never_touches_the_next_guest() {
    let lab = Lab::new(|it| it, |it| it.python(python(7)));
    let killed = lab.ipython.start();
    within(async {
        while lab.session.scope().unwrap().inspect().children.is_empty() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    let gone = lab.ipython.kill();
    let (replaced, cell) = (lab.ipython.start(), lab.ipython.run("leaked = True"));
    within(lab.ipython.restart()).await.unwrap();

    assert!(matches!(killed.await, Err(Revoked(Reason::Closed))));
    gone.await.unwrap();
    assert!(matches!(replaced.await, Err(Revoked(Reason::Restart))));
    assert!(matches!(cell.finish().await, Err(Unsent(_))));
    assert_eq!(within(lab.output("print('leaked' in dir())")).await, "False\n");
    lab.session.close().await.unwrap();
}

#[tokio::test]
async fn a_failed_start_gives_the_cause_and_the_remedy() {
    let absent = failed_start(&Lab::new(|it| it, |it| it.python("no-such-python"))).await;
    let IPythonError::Guest(absent) = absent else { panic!("{absent}") };
    assert!(matches!(*absent, GuestError::Spawn(SpawnError::NotFound { .. })));

    let bare = tempfile::tempdir().unwrap();
    let made =
        Command::new(python(7)).args(["-m", "venv", "--without-pip"]).arg(bare.path()).status();
    assert!(made.unwrap().success());
    let lab = Lab::new(|it| it, |it| it.python(bare.path().join("bin/python")));
    let message = failed_start(&lab).await.to_string();
    assert!(
        message.contains("cannot import ipykernel") && message.contains("pip install ipykernel"),
        "{message}"
    );

    let Start { problem, stderr, .. } = failed_start(&impostor("die")).await else { panic!() };
    assert!(problem.contains("status: 1"), "{problem}");
    assert!(stderr.ends_with("noise\nthe last words\n") && stderr.len() <= 4096);
}

#[tokio::test]
async fn g14_a_guest_that_never_answers_or_claims_a_huge_frame_only_fails_its_start() {
    let mut limits = IPythonLimits::default();
    limits.start_timeout = Duration::from_millis(50);
    let silent = |it: tenure::Guest| it.env("ACT", "sleep");
    let lab =
        Lab::new(|it| it, |it| it.python(fixture("impostor.py")).guest(silent).limits(limits));
    assert!(failed_start(&lab).await.to_string().contains("did not answer within 50ms"));
    let message = failed_start(&impostor("boast")).await.to_string();
    assert!(message.contains("status: 3"), "{message}");
}

#[tokio::test]
async fn a_link_in_place_of_a_socket_is_not_followed() {
    let elsewhere = tempfile::tempdir().unwrap();
    let target = elsewhere.path().join("other");
    let listener = UnixListener::bind(&target).unwrap();
    listener.set_nonblocking(true).unwrap();
    let plant = move |it: tenure::Guest| it.env("ACT", "link").env("TARGET", &target);
    let lab = Lab::new(|it| it, |it| it.python(fixture("impostor.py")).guest(plant));
    let message = failed_start(&lab).await.to_string();
    assert!(message.contains("is not a socket"), "{message}");
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
