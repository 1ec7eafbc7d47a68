//! What becomes of the bytes that are under way when one side goes.

use std::io::ErrorKind::ConnectionReset;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::net::TcpListener;

use crate::support::Host;

async fn service() -> (TcpListener, SocketAddr, Host) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address, Host::new(&[&format!("net.connect:{address}")]))
}

/// Sends until every buffer on the way is full, prints how much, and exits.
fn fill(address: SocketAddr) -> String {
    format!(
        "link, sent = tunnel('{address}'), 0; link.settimeout(0.5)
with raises(TimeoutError):
    while True: sent += link.send(bytes(1 << 16))
print(sent)"
    )
}

#[tokio::test]
async fn a_reply_that_ends_an_upload_early_arrives() {
    let (listener, address, host) = service().await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            stream.read_exact(&mut vec![0; 1 << 20]).await.unwrap();
            let reply = b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n";
            stream.write_all(reply).await.unwrap();
        }
    });
    let code = format!(
        r"ways = [lambda: tunnel('{address}'), lambda: direct({}), lambda: direct(proxy[1])]
for way in ways * 20:
    link = way()
    link.sendall(b'PUT http://{address}/ HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n')
    with raises(OSError):
        while not select.select([link], [link], [])[0]: link.send(bytes(1 << 18), socket.MSG_DONTWAIT)
        raise OSError
    assert ' 413 ' in (answer := head(link)), (ways.index(way), answer)",
        address.port()
    );
    host.python(&code).await;
}

#[tokio::test]
async fn a_commands_last_bytes_wait_for_a_slow_receiver() {
    let (listener, address, host) = service().await;
    let mut python = host.start(&fill(address));
    let (mut stream, _) = listener.accept().await.unwrap();
    let sent: u64 = python.line().await.parse().unwrap();
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(copy(&mut stream, &mut sink()).await.unwrap(), sent);
    assert_eq!(python.finish().await, [""; 0]);
}

#[tokio::test]
async fn g05_last_bytes_that_nobody_takes_are_cut_and_reported() {
    let (listener, address, host) = service().await;
    let refused = host.python(&fill(address)).await;
    assert!(refused[0].contains("last bytes were lost"), "{refused:?}");
    let (mut stream, _) = listener.accept().await.unwrap();
    assert_eq!(copy(&mut stream, &mut sink()).await.unwrap_err().kind(), ConnectionReset);
}

#[tokio::test]
async fn a_plain_request_can_switch_protocols() {
    let (listener, address, host) = service().await;
    let python = host.start(&format!(
        r"link, answer = ask('GET http://{address}/ HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n')
assert ' 101 ' in answer and 'upgrade: websocket' in answer.lower() and 'connection: upgrade' in answer.lower(), answer
assert link.recv(1) == b'!' and echoes(link)"
    ));
    let (mut stream, _) = listener.accept().await.unwrap();
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        request.push(stream.read_u8().await.unwrap().to_ascii_lowercase().into());
    }
    assert!(request.contains("upgrade: websocket") && request.contains("connection: upgrade"));
    let reply = b"HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n!";
    stream.write_all(reply).await.unwrap();
    let byte = stream.read_u8().await.unwrap();
    stream.write_u8(byte).await.unwrap();
    python.finish().await;
}
