//! Real Python guests, and so the Python client.

use tenure::{Guest, GuestError, Session, SpawnError, Stdio};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::support::{builder, door_limits, session};

fn python(code: &str) -> Guest {
    let code = format!("import asyncio, os, signal, threading, tenure\n{code}");
    Guest::new(["python3", "-c", &code]).stdin(Stdio::Null).stdout(Stdio::Piped)
}

async fn output_of(session: &Session, guest: Guest) -> String {
    let mut guest = guest.start(&session.door().unwrap()).await.unwrap();
    let mut output = String::new();
    guest.process().stdout.take().unwrap().read_to_string(&mut output).await.unwrap();
    assert!(guest.wait().await.unwrap().success(), "{output}");
    output
}

#[tokio::test]
async fn the_client_returns_results_and_raises_errors_with_their_kind() {
    let code = r#"
print(ascii(tenure.call("host.ping", {"a": "\u00e9\n"})), tenure.call("host.ping"))
print(tenure.call("test.count", {"to": 2}, on_progress=print))
deep = {}
for _ in range(200):
    deep = {"a": deep}
for method, params in [("no.such", {}), ("host.ping", {"a": "x" * 9000}), ("host.ping", deep)]:
    try:
        tenure.call(method, params)
    except tenure.Error as error:
        print(error.kind, error.code)
"#;
    let limits = door_limits(|limits| limits.max_frame_bytes = 4096);
    let output = output_of(&builder().0.door_limits(limits).build().unwrap(), python(code)).await;
    let expected = "{'a': '\\xe9\\n'} {}\n0\n1\ncounted\n\
                    unknown_method -32601\ntoo_large -32003\nparse_error -32700\n";
    assert_eq!(output, expected);
}

#[tokio::test]
async fn threads_and_tasks_each_get_their_own_replies() {
    let code = r#"
from concurrent.futures import ThreadPoolExecutor
sent = [{"n": n, "load": "x" * 5000} for n in range(500)]
async def main():
    return await asyncio.gather(*(tenure.acall("host.ping", params) for params in sent))
with ThreadPoolExecutor(8) as pool:
    threaded = pool.map(lambda params: tenure.call("host.ping", params), sent)
    print(asyncio.run(main()) == sent, list(threaded) == sent)
"#;
    assert_eq!(output_of(&session(), python(code)).await, "True True\n");
}

#[tokio::test]
async fn g05_cancelling_a_task_or_interrupting_a_call_cancels_its_request() {
    // With room for one request, the next can run only if the last was revoked.
    let code = r#"
async def main():
    parked = asyncio.Event()
    task = asyncio.create_task(tenure.acall("test.park", on_progress=lambda _: parked.set()))
    await parked.wait()
    task.cancel()
    await asyncio.wait([task])
    print(task.cancelled(), await tenure.acall("host.ping"))
asyncio.run(main())
try:
    tenure.call("test.park", on_progress=lambda _: signal.raise_signal(signal.SIGINT))
except KeyboardInterrupt:
    for _ in range(10_000):
        try:
            print(tenure.call("host.ping"))
            break
        except tenure.Error as error:
            assert error.kind == "busy"
"#;
    let mut limits = tenure::Limits::default();
    limits.max_in_flight = 1;
    let session = builder().0.limits(limits).build().unwrap();
    assert_eq!(output_of(&session, python(code)).await, "True {}\n{}\n");
}

#[tokio::test]
async fn a_forked_child_is_told_that_the_connection_is_not_its_own() {
    let code = r#"
tenure.call("host.ping")
if os.fork() == 0:
    try:
        tenure.call("host.ping")
    except tenure.Error as error:
        print(error.kind, flush=True)
    os._exit(0)
os.wait()
print(tenure.call("host.ping"))
"#;
    assert_eq!(output_of(&session(), python(code)).await, "closed\n{}\n");
}

#[tokio::test]
async fn g05_closing_the_session_answers_a_waiting_guest_and_ends_it() {
    let code = r#"
signal.signal(signal.SIGTERM, signal.SIG_IGN)
for method in ["test.park", "test.hang"]:
    try:
        tenure.call(method, on_progress=lambda value: print(value, flush=True))
    except tenure.Error as error:
        print(error.kind, error.data.get("reason"), flush=True)
signal.pause()
"#;
    let session = session();
    let mut guest = python(code).start(&session.door().unwrap()).await.unwrap();
    let mut lines = BufReader::new(guest.process().stdout.take().unwrap()).lines();
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "parked");
    let closed = tokio::spawn(session.close());
    assert_eq!(lines.next_line().await.unwrap().unwrap(), "revoked shutdown");
    assert!(lines.next_line().await.unwrap().unwrap().starts_with("closed"));
    closed.await.unwrap().unwrap();
    assert!(guest.process().tree().is_gone());
}

#[tokio::test]
async fn a_guest_that_cannot_start_says_why() {
    let session = session();
    let missing = session.run_guest(["no-such-program-anywhere"]).await;
    assert!(matches!(missing, Err(GuestError::Spawn(SpawnError::NotFound { .. }))), "{missing:?}");
    let empty = session.run_guest([""; 0]).await;
    assert!(matches!(empty, Err(GuestError::Spawn(SpawnError::Invalid(_)))), "{empty:?}");
    session.close().await.unwrap();
    assert!(matches!(session.run_guest(["true"]).await, Err(GuestError::Refused(_))));
}

#[tokio::test]
async fn a_protected_file_is_cut_out_of_the_systems_files() {
    let reads = async |builder: tenure::SessionBuilder| {
        let session = builder.root(".").build().unwrap();
        let guest = ["sh", "-c", "cat /etc/passwd >/dev/null 2>&1"];
        session.run_guest(guest).await.unwrap().success()
    };
    assert!(reads(tenure::Session::builder()).await);
    assert!(!reads(tenure::Session::builder().protect("/etc/passwd")).await);
}

#[tokio::test]
async fn processes_can_use_the_connection_in_turn() {
    let code = r#"
import pathlib, subprocess, sys
print(tenure.call("host.ping", {"path": pathlib.Path("a")}), flush=True)
child = "import tenure; print(tenure.call('host.ping'))"
subprocess.run([sys.executable, "-c", child], pass_fds=[3], timeout=60)
print(tenure.call("host.ping"))
"#;
    assert_eq!(output_of(&session(), python(code)).await, "{'path': 'a'}\n{}\n{}\n");
}
