use std::fs;

use tenure::runtime::{Assignment, Ended, Runtime};
use tenure::{Program, Session};

async fn run(script: &str, assignment: Assignment) -> Ended {
    let session = Session::builder().build().unwrap();
    let program = Program::new(["sh", "-c", script]);
    program.start(session.scope().unwrap(), assignment).await.unwrap().await.unwrap()
}

#[tokio::test]
async fn a_program_gets_its_prompt_as_text_and_answers_on_its_output() {
    let mut assignment = Assignment::new("$(exit 9) é\n");
    assignment.variables.push(("MORE".into(), "more".into()));
    let ended = run(r#"printf %s "$TENURE_PROMPT$MORE""#, assignment).await;
    assert_eq!(ended, Ended::success("$(exit 9) é\nmore"));
}

#[tokio::test]
async fn g14_the_start_of_the_output_and_the_end_of_the_errors_are_kept() {
    let flood = "head -c 3000000 /dev/zero";
    let script = format!("echo first; {flood}; ({flood}; echo last) >&2; kill -9 $$");
    let Ended { code, output, truncated, errors, .. } = run(&script, Assignment::default()).await;
    assert_eq!((code, output.len(), truncated, errors.len()), (137, 1 << 20, true, 8 << 10));
    assert!(output.starts_with("first\n") && errors.ends_with("last\n"));
}

#[tokio::test]
async fn a_program_writes_in_its_own_folder_but_not_where_it_starts() {
    let [own, start] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let mut assignment = Assignment::new(own.path().to_str().unwrap());
    assignment.folder = Some(own.path().into());
    assignment.current_dir = Some(start.path().into());
    let ended = run(r#"pwd -P > "$TENURE_PROMPT/a"; echo > b"#, assignment).await;

    let started_in = fs::read_to_string(own.path().join("a")).unwrap();
    assert_eq!(started_in.trim_end(), start.path().canonicalize().unwrap().to_str().unwrap());
    assert!(ended.errors.contains("cannot create b"), "{ended:?}");
    assert!(!start.path().join("b").exists());
}

#[tokio::test]
async fn a_program_that_is_missing_fails_the_start() {
    let session = Session::builder().build().unwrap();
    let program = Program::new(["no-such-program"]);
    let error = program.start(session.scope().unwrap(), Assignment::default()).await.unwrap_err();
    assert!(
        error.code() == Some("start") && error.message().contains("no-such-program"),
        "{error}"
    );
}
