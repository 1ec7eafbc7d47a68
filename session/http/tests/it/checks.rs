//! `POST /v1/policy/check`.

use std::future::ready;

use serde_json::json;
use tenure::{Action, Context, Handler, Permission, Probe, Resolved, Ruling, ScopeSpec, Session};
use tenure_http::{Answer, Bridge, Limits};

use crate::support::{Lab, post, serve};

const CHECK: &str = "/v1/policy/check";

const NOTES: Permission = Permission::new("notes.write").matched_exactly();

/// It takes the names of notes, joined by `&&`.
fn save() -> Handler {
    let resolve = async |_: Probe, names: String| {
        Ok(names.split(" && ").map(|it| NOTES.on(it)).fold(Resolved::new(()), Resolved::using))
    };
    let definition =
        Handler::define("notes.save").covered_by(NOTES).dry_run(resolve).resolve(resolve);
    definition.build(async |_: Context, ()| -> Result<(), tenure::Error> { panic!("it ran") })
}

#[tokio::test]
async fn g08_by_default_a_check_gives_the_strictest_of_the_grants_and_the_gates() {
    let root = tempfile::tempdir().unwrap();
    let gate = |action: Action| {
        ready(match action.resources.first().map(|it| it.as_str()) {
            Some("src/vetoed" | "vetoed") => Ruling::Deny("not today".to_owned()),
            Some("src/doubted") => Ruling::Ask,
            _ => Ruling::Allow,
        })
    };
    let builder = Session::builder().root(root.path()).handlers(tenure_fs::handlers());
    let builder = builder.handler(save());
    let builder =
        builder.allow("fs.read:src/**").allow("notes.write:diary").ask("notes.write:vetoed");
    let approver = async |_: Action| -> Ruling { panic!("somebody was asked") };
    let session = builder.gate(gate).approver(approver).build().unwrap();
    let mut lab = Lab::new().await;
    lab.job = lab.jobs.start(&session.scope().unwrap(), ScopeSpec::new()).unwrap();

    for (method, resource, verdict, reason) in [
        ("fs.read", Some("x/../src/a"), "allow", "`fs.read:src/**` matches"),
        ("fs.read", Some("src/../a"), "deny", "no rule"),
        ("fs.read", Some("../src/a"), "deny", "root"),
        ("fs.read", Some("./src/vetoed"), "deny", "not today"),
        ("fs.read", Some("src/doubted"), "ask", "a gate"),
        ("notes.save", Some("diary"), "allow", "matches"),
        ("notes.save", Some("vetoed"), "deny", "not today"),
        ("notes.save", Some("diary && todo"), "deny", "`notes.write:todo` would"),
        ("notes.save", None, "deny", "no rule"),
        ("host.ping", None, "allow", "needs no rule"),
    ] {
        let answer = lab.post(CHECK, json!({"method": method, "resource": resource})).await.json();
        assert_eq!(answer["verdict"], verdict, "{resource:?}: {answer}");
        assert!(answer["reason"].as_str().unwrap().contains(reason), "{answer}");
    }
}

#[tokio::test]
async fn g05_a_check_that_waits_for_a_gate_ends_with_its_job() {
    let lab = Lab::new().await;
    let (asked, mut questions) = tokio::sync::mpsc::unbounded_channel();
    let job = lab.start_job(ScopeSpec::new().gate(move |_: Action| {
        asked.send(()).unwrap();
        std::future::pending()
    }));
    let check = lab.send(post(job.token().expose(), CHECK, json!({"method": "lab.act"})));
    let (reply, ()) = tokio::join!(check, async {
        questions.recv().await;
        job.close().await.unwrap();
    });
    assert_eq!(reply.status, 401);
}

#[tokio::test]
async fn g09_a_check_is_made_for_the_token_s_job_whatever_it_claims() {
    let mut lab = Lab::new().await;
    let bridge = Bridge::default().checker(|job, method, resource| {
        Ok(Answer::refused(format!("{} {method} {resource:?}", job.principal())))
    });
    lab.address = serve(&lab.jobs, bridge, Limits::default()).await;
    lab.job = lab.start_job(ScopeSpec::new().principal("worker"));

    let claims = json!({"method": "a.b", "resource": "c", "principal": "host", "root": "/"});
    let expected = json!({"verdict": "deny", "rule": null, "reason": "worker a.b Some(\"c\")"});
    assert_eq!(lab.post(CHECK, claims).await.json(), expected);
    for wrong in [json!({}), json!({"method": "a.b", "resuorce": "c"})] {
        assert_eq!(lab.post(CHECK, wrong).await.status, 400);
    }
}
