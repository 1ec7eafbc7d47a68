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
async fn g14_both_ends_of_the_output_and_the_end_of_the_errors_are_kept() {
    let flood = "head -c 3000000 /dev/zero";
    let script = format!("echo first; {flood}; echo answer; ({flood}; echo last) >&2; kill -9 $$");
    let Ended { code, output, truncated, errors, .. } = run(&script, Assignment::default()).await;
    assert_eq!((code, truncated, errors.len()), (137, true, 8 << 10));
    let gap = format!("\n[… {} bytes left out …]\n", 3_000_013 - (1 << 20));
    let (start, end) = output.split_once(&gap).unwrap();
    assert_eq!(start.len() + end.len(), 1 << 20);
    assert!(
        start.starts_with("first\n") && end.ends_with("answer\n") && errors.ends_with("last\n")
    );
}

#[test]
fn a_character_that_is_written_in_pieces_stays_whole() {
    let (transcript, bytes) = (Assignment::default().transcript, b"\xff \xe2\x82\xac \xe2\x82");
    bytes.chunks(1).for_each(|byte| transcript.push_output(byte));
    assert_eq!(transcript.ended(0).output, "\u{fffd} € \u{fffd}");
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
