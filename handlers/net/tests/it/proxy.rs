//! The proxy's HTTP.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;

use crate::server::{Echo, Http, free_port, response};
use crate::support::{Host, on_each_backend};

#[test]
fn plain_requests_name_the_host_that_was_judged_and_share_a_connection() {
    on_each_backend(async || {
        let answer =
            |_: &_| response(200, &[("connection", "x-hop"), ("x-hop", "1"), ("x-end", "1")], "hi");
        let (server, other) = (Http::start(answer).await, Http::start(answer).await);
        let host = Host::new(&[&format!("net.connect:127.0.0.1:{}", server.port)]);
        let code = format!(
            "import http.client
client = http.client.HTTPConnection(*proxy)
def send(url):
    headers = {{'Host': 'other.test', 'Proxy-Authorization': 'x', 'Connection': 'x-hop', 'X-Hop': '1', 'X-End': '1'}}
    client.request('POST', url, b'body', headers)
    reply = client.getresponse()
    return reply.status, reply.read(), reply.getheader('x-hop'), reply.getheader('x-end')
assert send('{0}') == send('{0}') == (200, b'hi', None, '1')
assert send('{1}')[0] == 403",
            server.url("/a?b"),
            other.url("/")
        );
        assert_eq!(host.python(&code).await.len(), 1);
        let seen = server.seen();
        assert_eq!((seen.len(), other.seen().len(), host.records().len()), (2, 0, 2));
        assert_eq!(
            (seen[1].uri().to_string(), &seen[1].body()[..]),
            ("/a?b".to_owned(), &b"body"[..])
        );
        assert_eq!(seen[1].headers()["host"], format!("127.0.0.1:{}", server.port));
        let mut names = Vec::from_iter(seen[1].headers().keys().map(|it| it.as_str()));
        names.sort_unstable();
        assert_eq!(names, ["accept-encoding", "content-length", "host", "x-end"]);
    });
}

#[tokio::test]
async fn g14_bad_requests_are_answered_with_their_cause() {
    let closed = free_port().await;
    let host = Host::new(&[
        &format!("net.connect:127.0.0.1:{closed}"),
        "net.connect",
        "deny net.connect:bad.test",
    ]);
    let code = format!(
        r"for request, words in [
    ('GET / HTTP/1.1\r\nHost: a.test', '400 Bad Request (tenure: this is a proxy'),
    ('GET https://a.test/ HTTP/1.1', '400 Bad Request (tenure: this is a proxy'),
    ('CONNECT a.test HTTP/1.1', 'the port is missing'),
    ('CONNECT a..test:443 HTTP/1.1', 'not a name or an address'),
    ('CONNECT a.test:0 HTTP/1.1', 'from 1 to 65535'),
    ('CONNECT a.test:443 HTTP/1.1\r\nX: ' + 'x' * 66_000, ' 431 '),
    ('CONNECT 127.0.0.1:{closed} HTTP/1.1', 'Connection refused'),
    ('CONNECT BAD.test.:8443 HTTP/1.1', 'by the deny rule `net.connect:bad.test`'),
    ('CONNECT 0x7f.1:22 HTTP/1.1', 'private or link-local address'),
    ('GET http://a.test@[::ffff:7f00:1]:22/ HTTP/1.1', '`net.connect:127.0.0.1:22` would'),
]:
    _, answer = ask(request + '\r\n\r\n')
    assert words in answer, (request[:40], answer)"
    );
    let expected = [
        "connect to bad.test:8443: net.connect:bad.test",
        "connect to 127.0.0.1:22: net.connect:127.0.0.1:22",
    ];
    assert_eq!(host.python(&code).await, expected);
}

#[tokio::test]
async fn bytes_that_come_with_the_request_go_through_the_tunnel() {
    let server = Echo::start().await;
    let host = Host::new(&[&format!("net.connect:127.0.0.1:{}", server.port)]);
    let request = format!(r"CONNECT 127.0.0.1:{} HTTP/1.1\r\n\r\nx", server.port);
    host.python(&format!("assert ask('{request}')[0].recv(1) == b'x'")).await;
}

#[tokio::test]
async fn g03_a_download_that_is_cut_does_not_look_whole() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let host = Host::new(&[&format!("net.connect:{address}")]);
    let mut python = host.start(&format!(
        "import http.client
client = http.client.HTTPConnection(*proxy); client.request('GET', 'http://{address}/')
reply = client.getresponse(); print(reply.read(5).decode())
with raises(ConnectionResetError): reply.read()"
    ));
    let (mut stream, _) = listener.accept().await.unwrap();
    assert_ne!(stream.read(&mut [0; 1024]).await.unwrap(), 0);
    // Only the end of the connection would say where this body ends.
    stream.write_all(b"HTTP/1.0 200 OK\r\n\r\nstart").await.unwrap();
    assert_eq!(python.line().await, "start");
    host.scope.set_grant(tenure_testkit::grant(&[])).await.unwrap();
    assert_eq!(stream.read_u8().await.unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    python.finish().await;
}
