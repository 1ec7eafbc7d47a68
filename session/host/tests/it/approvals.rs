use std::future::{pending, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::{Value, json};
use tempfile::TempDir;
use tenure::approval::{Answer, Approvals, Closed, Prompt, Settings};
use tenure::{Call, ErrorKind, Grant, Reason, Request, Scope, ScopeSpec, Session};

/// A session in which every use of a file asks.
struct Host {
    session: Session,
    approvals: Approvals,
    root: TempDir,
}

impl Host {
    fn new() -> Self {
        Self::with(Approvals::new(Settings::default()))
    }

    fn with(approvals: Approvals) -> Self {
        let root = TempDir::new().unwrap();
        let builder = Session::builder().handlers(tenure_fs::handlers()).root(root.path());
        let session = builder.ask("fs.*").approver(approvals.clone()).build().unwrap();
        Self { session, approvals, root }
    }

    fn write(&self, path: &str) -> Call {
        write(&self.session.scope().unwrap(), path)
    }

    fn files(&self) -> usize {
        self.root.path().read_dir().unwrap().count()
    }

    async fn until_waiting(&self, count: usize) {
        while self.approvals.waiting().len() < count {
            tokio::task::yield_now().await;
        }
    }
}

fn write(scope: &Scope, path: &str) -> Call {
    scope.dispatch(Request::value("fs.write", json!({"path": path, "text": "new"})))
}

/// The output of `future`, if it is ready. Tokio would hold it back from a task that has not waited
/// for some time, which depends on how the other threads were scheduled.
fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    tokio::task::unconstrained(future).now_or_never()
}

async fn denial(call: Call) -> String {
    let error = call.await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Denied);
    error.message().to_owned()
}

#[tokio::test]
async fn once_allows_one_request_and_no_denies_it() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let call = host.write("a");
    assert_eq!(person.next().await.answer(Answer::Once).await, Ok(Closed::Answered(Answer::Once)));
    call.await.unwrap();

    let call = host.write("a");
    person.next().await.answer(Answer::No).await.unwrap();
    assert!(denial(call).await.contains("the approver said no"));
    assert!(host.approvals.stored().is_empty() && host.approvals.waiting().is_empty());
}

#[tokio::test]
async fn g08_always_stores_only_the_rule_that_was_shown() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let first = host.write("a*");
    let prompt = person.next().await;
    let (other, same) = (host.write("ab"), host.write("a*"));
    host.until_waiting(3).await;
    assert!(prompt.to_string().ends_with(r"always  would allow fs.write:a\*"), "{prompt}");
    prompt.answer(Answer::Always).await.unwrap();
    assert!(host.approvals.stored().iter().map(|it| &it.rule).eq(prompt.rules()));
    for covered in [first, same, host.write("a*")] {
        covered.await.unwrap();
    }
    person.next().await.answer(Answer::No).await.unwrap();
    denial(other).await;

    let narrow = ScopeSpec::new().grant(Grant::new().allow("fs.read").unwrap());
    denial(write(&host.session.scope().unwrap().open(narrow).unwrap(), "a*")).await;
}

#[tokio::test]
async fn g03_g05_a_cancel_withdraws_the_prompt_and_a_late_yes_runs_and_stores_nothing() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let call = host.write("a");
    let prompt = person.next().await;
    call.cancel();
    assert_eq!(prompt.answer(Answer::Always).await, Err(Closed::Withdrawn));
    assert_eq!(call.await.unwrap_err().reason(), Some(Reason::Cancelled));
    assert!(host.approvals.waiting().is_empty() && host.approvals.stored().is_empty());
    assert_eq!(host.files(), 0);
}

#[tokio::test]
async fn g03_g08_a_grant_that_no_longer_covers_a_request_withdraws_its_prompt() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let call = host.write("a");
    let prompt = person.next().await;
    let narrower = Grant::new().allow("fs.read").unwrap();
    host.session.scope().unwrap().set_grant(narrower).await.unwrap();
    assert_eq!(at_once(prompt.closed()), Some(Closed::Withdrawn));
    assert_eq!(prompt.answer(Answer::Always).await, Err(Closed::Withdrawn));
    assert_eq!(call.await.unwrap_err().reason(), Some(Reason::GrantChanged));
    assert!(host.approvals.waiting().is_empty() && host.approvals.stored().is_empty());
    assert_eq!(host.files(), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn g05_a_run_cancelled_during_the_first_prompt_shows_no_second_and_waits_for_nobody() {
    const CASES: usize = 200;
    let shown = Arc::new(AtomicUsize::new(0));
    let counter = shown.clone();
    let host = Host::with(Approvals::with_callback(Settings::default(), move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        pending()
    }));
    let mut person = host.approvals.attend();
    for case in 1..=CASES {
        let run = host.session.scope().unwrap().open(ScopeSpec::new()).unwrap();
        let calls = ["a", "b"].map(|path| write(&run.open(ScopeSpec::new()).unwrap(), path));
        host.until_waiting(2).await;
        let first = person.next().await;
        run.close().await.unwrap();
        assert_eq!(at_once(first.closed()), Some(Closed::Withdrawn));
        for call in calls {
            assert_eq!(call.await.unwrap_err().reason(), Some(Reason::Closed));
        }
        assert_eq!(shown.load(Ordering::SeqCst), case);
    }
    assert!(at_once(person.next()).is_none());
    println!("cases: {CASES}");
}

#[tokio::test(start_paused = true)]
async fn g14_a_prompt_expires_and_the_queue_is_bounded() {
    let mut settings = Settings::default();
    (settings.expiry, settings.max_waiting) = (Duration::from_secs(30), 1);
    let host = Host::with(Approvals::new(settings));
    let mut person = host.approvals.attend();
    let call = host.write("a");
    let prompt = person.next().await;
    let full = host.write("b").await.unwrap_err();
    assert_eq!(full.kind(), ErrorKind::Busy);
    assert!(full.message().contains("1 requests wait for approval already"), "{full}");
    assert!(denial(call).await.contains("nobody approved it within 30s"));
    assert_eq!(prompt.answer(Answer::Once).await, Err(Closed::Expired));
    assert_eq!(host.files(), 0);
}

#[tokio::test]
async fn g10_with_nobody_attending_asking_is_denying() {
    let host = Host::new();
    let message = denial(host.write("a")).await;
    assert!(message.contains("no approver") && message.contains("`fs.write:a`"), "{message}");

    let mut person = host.approvals.attend();
    let call = host.write("a");
    person.next().await;
    drop(person);
    assert!(denial(call).await.contains("no approver"));
}

#[tokio::test]
async fn all_attendants_see_the_oldest_prompt_and_the_first_answer_counts() {
    let host = Host::new();
    let (mut one, mut other) = (host.approvals.attend(), host.approvals.attend());
    let first = host.write("a");
    let mine = one.next().await;
    let _second = host.write("b");
    host.until_waiting(2).await;
    let theirs = other.next().await;
    let (no, yes) = (mine.answer(Answer::No), theirs.answer(Answer::Once));
    let denied = Closed::Answered(Answer::No);
    assert_eq!((no.await, yes.await), (Ok(denied), Err(denied)));
    denial(first).await;
    assert_eq!(other.next().await.action().resources[0].as_str(), "b");
}

#[tokio::test]
async fn g10_a_callback_that_panics_denies_and_frees_the_turn() {
    let host = Host::with(Approvals::with_callback(Settings::default(), |prompt: Prompt| {
        assert_ne!(prompt.id(), 1, "this callback fails on its first prompt");
        ready(Answer::Once)
    }));
    denial(host.write("a")).await;
    host.write("a").await.unwrap();
}

#[tokio::test]
async fn g14_always_is_not_offered_past_the_limit_of_stored_rules() {
    let mut settings = Settings::default();
    settings.max_stored = 1;
    let host = Host::with(Approvals::new(settings));
    let mut person = host.approvals.attend();
    for (path, taken) in [("a", Answer::Always), ("b", Answer::Once)] {
        let _call = host.write(path);
        assert_eq!(person.next().await.answer(Answer::Always).await, Ok(Closed::Answered(taken)));
    }
    assert_eq!(host.approvals.stored().len(), 1);
}

#[tokio::test]
async fn a_guests_text_cannot_add_a_line_to_a_prompt_or_hide_in_it() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let _call = host.write("a\n  action  b\x1b[8m\u{202e}\u{e0041}");
    let text = person.next().await.to_string();
    let action = r"  action  fs.write:a\u000a  action  b\u001b[8m\u202e\udb40\udc41";
    assert_eq!(
        text.lines().take(2).collect::<Vec<_>>(),
        ["guest asks for fs.write (request 1.1)", action]
    );
    assert!(text.lines().count() == 4 && text.is_ascii() && !text.contains('\x1b'), "{text}");
}

#[tokio::test]
async fn a_link_that_is_swapped_during_the_wait_is_not_followed() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let call = host.write("a");
    let prompt = person.next().await;
    std::os::unix::fs::symlink("b", host.root.path().join("a")).unwrap();
    prompt.answer(Answer::Once).await.unwrap();
    assert!(denial(call).await.contains("changed during the wait"));
    assert!(!host.root.path().join("b").exists());
}

#[tokio::test]
async fn an_approved_listing_or_search_asks_once_and_shows_what_was_approved() {
    let root = TempDir::new().unwrap();
    std::fs::create_dir(root.path().join("src")).unwrap();
    for file in ["src/a.rs", "src/b.key"] {
        std::fs::write(root.path().join(file), "text").unwrap();
    }
    for rule in ["fs.read", "fs.read:src/**"] {
        let asked = Arc::new(AtomicUsize::new(0));
        let counter = asked.clone();
        let approvals = Approvals::with_callback(Settings::default(), move |_| {
            counter.fetch_add(1, Ordering::SeqCst);
            ready(Answer::Once)
        });
        let builder = Session::builder().handlers(tenure_fs::handlers()).root(root.path());
        let session =
            builder.ask(rule).ask("fs.read:**/*.key").approver(approvals).build().unwrap();
        for (method, params) in [
            ("fs.list", json!({"path": "src"})),
            ("fs.glob", json!({"path": "src", "pattern": "*"})),
            ("fs.grep", json!({"path": "src", "pattern": "text"})),
        ] {
            let shown = Value::to_string(&session.call(method, params).await.unwrap());
            assert!(shown.contains("a.rs") && !shown.contains("b.key"), "{rule} {method} {shown}");
            assert_eq!(asked.swap(0, Ordering::SeqCst), 1, "{rule} {method}");
        }
    }
}

#[tokio::test]
async fn g08_always_holds_for_the_asker_and_those_beneath_it_until_it_is_withdrawn() {
    let host = Host::new();
    let mut person = host.approvals.attend();
    let root = host.session.scope().unwrap();
    let open = |above: &Scope, name: &str| above.open(ScopeSpec::new().principal(name)).unwrap();
    let (a, b) = (open(&root, "a"), open(&root, "b"));
    let call = write(&a, "x");
    person.next().await.answer(Answer::Always).await.unwrap();
    call.await.unwrap();

    let mut is_asked = async |scope: &Scope| {
        let mut call = write(scope, "x");
        tokio::select! {
            done = &mut call => done.map(|_| false).unwrap(),
            prompt = person.next() => prompt.answer(Answer::No).await.is_ok() && call.await.is_err(),
        }
    };
    for covered in [&a, &a.open(ScopeSpec::new()).unwrap(), &open(&a, "b"), &open(&root, "a")] {
        assert!(!is_asked(covered).await, "{covered:?}");
    }
    for other in [&b, &root, &open(&b, "a")] {
        assert!(is_asked(other).await, "{other:?}");
    }

    let stored = host.approvals.stored().remove(0);
    assert_eq!(stored.principals, ["guest".into(), "a".into()]);
    assert_eq!(host.approvals.withdraw(stored.id), Some(stored.clone()));
    assert_eq!(host.approvals.withdraw(stored.id), None);
    assert!(is_asked(&a).await);
}
