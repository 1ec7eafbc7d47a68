use std::io::ErrorKind;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::{Value, json};
use tenure::{Listener, Reason, Record, Session};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::support::{builder, door_limits, request, session};

async fn ask(socket: &mut BufReader<UnixStream>, message: Value) -> Value {
    socket.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    receive(socket).await
}

async fn receive(socket: &mut BufReader<UnixStream>) -> Value {
    let mut line = String::new();
    socket.read_line(&mut line).await.unwrap();
    serde_json::from_str(&line).unwrap()
}

fn connect(session: &Session) -> BufReader<UnixStream> {
    let ((ours, theirs), door) = (UnixStream::pair().unwrap(), session.door().unwrap());
    tokio::spawn(async move { door.serve_socket(theirs).await });
    BufReader::new(ours)
}

#[tokio::test]
async fn g05_a_half_closed_socket_drains_and_a_closed_one_revokes_at_once() {
    let (endings, mut ended) = mpsc::unbounded_channel();
    let session = (builder().0)
        .door_limits(door_limits(|limits| limits.drain = Duration::from_secs(3600)))
        .auditor(move |record: &Record<'_>| Ok(endings.send(record.ending.unwrap().reason)?))
        .build()
        .unwrap();
    for half_close_first in [false, true] {
        let mut socket = connect(&session);
        assert_eq!(
            ask(&mut socket, request(1, "test.park", json!({}))).await["method"],
            "$/progress"
        );
        if half_close_first {
            let nap = request(2, "test.nap", json!({"ms": 50}));
            socket.write_all(nap.to_string().as_bytes()).await.unwrap();
            socket.shutdown().await.unwrap();
            assert_eq!(receive(&mut socket).await["result"], "rested");
            assert_eq!(ended.recv().await, Some(None));
        }
        drop(socket);
        let ending = timeout(Duration::from_secs(60), ended.recv()).await.unwrap();
        assert_eq!(ending, Some(Some(Reason::Closed)));
    }
}

#[tokio::test]
async fn g11_a_listener_is_owner_only_and_answers_revoked_before_it_goes() {
    let (folder, session) = (tempfile::tempdir().unwrap(), session());
    let path = folder.path().join("host.sock");
    let (listener, door) = (Listener::bind(&path).await.unwrap(), session.door().unwrap());
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let served = tokio::spawn(async move { listener.serve(&door).await });

    let mut socket = BufReader::new(UnixStream::connect(&path).await.unwrap());
    ask(&mut socket, request(1, "test.park", json!({}))).await;
    session.close().await.unwrap();
    assert_eq!(receive(&mut socket).await["error"]["data"]["reason"], "shutdown");
    served.await.unwrap();
    assert!(!path.exists());
}

#[tokio::test]
async fn g07_a_stale_socket_is_replaced_and_nothing_else_is() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("host.sock");
    rustix::fs::mknodat(rustix::fs::CWD, &path, rustix::fs::FileType::Socket, 0o600.into(), 0)
        .unwrap();
    let first = Listener::bind(&path).await.unwrap();
    assert_eq!(Listener::bind(&path).await.unwrap_err().kind(), ErrorKind::AddrInUse);

    std::fs::remove_file(&path).unwrap();
    std::fs::write(&path, "notes").unwrap();
    drop(first);
    assert_eq!(Listener::bind(&path).await.unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "notes");
}
