//! `net.listen`.

use std::io::ErrorKind::{ConnectionRefused, ConnectionReset};

use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};

use crate::server::free_port;
use crate::support::{Host, Python, grant};

/// Greets each client, and exits after `clients` of them.
async fn serve(host: &Host, address: &str, port: u16, clients: usize) -> Python {
    let mut python = host.start(&format!(
        "family = socket.AF_INET6 if ':' in '{address}' else socket.AF_INET
socket.create_server(('{address}', {port}), family=family).close()
server, links = socket.create_server(('{address}', {port}), family=family), []
print('up')
for _ in range({clients}): links.append(server.accept()[0]); links[-1].send(b'!')"
    ));
    assert_eq!(python.line().await, "up");
    python
}

async fn greeted(port: u16) -> std::io::Result<TcpStream> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await?;
    assert_eq!(stream.read_u8().await?, b'!');
    Ok(stream)
}

#[tokio::test]
async fn g05_a_server_is_reached_from_loopback_alone_and_only_while_it_runs() {
    for address in ["127.0.0.1", "0.0.0.0", "::1", "::"] {
        let port = free_port().await;
        let host = Host::new(&[&format!("net.listen:{port}")]);
        let python = serve(&host, address, port, 2).await;
        drop(TcpListener::bind(("127.0.0.2", port)).await.expect("it is on no other address"));
        let _first = greeted(port).await.unwrap();
        greeted(port).await.unwrap();
        python.finish().await;
        assert_eq!(greeted(port).await.unwrap_err().kind(), ConnectionRefused);
        assert_eq!(host.records(), [format!("net.listen:{port} ok")]);
    }
}

#[tokio::test]
async fn g08_withdrawing_the_rule_closes_the_port_and_resets_its_connections() {
    let port = free_port().await;
    let host = Host::new(&["net.listen"]);
    let _python = serve(&host, "127.0.0.1", port, 2).await;
    let mut client = greeted(port).await.unwrap();
    host.scope.set_grant(grant(&[])).await.unwrap();
    assert_eq!(client.read_u8().await.unwrap_err().kind(), ConnectionReset);
    assert_eq!(greeted(port).await.unwrap_err().kind(), ConnectionRefused);
}

#[tokio::test]
async fn g10_without_a_rule_that_names_it_a_port_stays_private() {
    let port = free_port().await;
    for rules in [&["net.*"][..], &["ask net.*"], &["net.listen:1"], &["ask net.listen"]] {
        let host = Host::new(rules);
        let _python = serve(&host, "127.0.0.1", port, 1).await;
        assert_eq!(greeted(port).await.unwrap_err().kind(), ConnectionRefused, "{rules:?}");
        assert_eq!(host.records().len(), usize::from(rules == ["ask net.listen"]));
    }
}

#[tokio::test]
async fn a_port_that_this_machine_uses_is_in_use_inside_too() {
    let taken = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let code = format!(
        "with raises(OSError) as it: socket.create_server(('', {0}))
assert 'in use' in str(it.exception)
socket.socket(type=socket.SOCK_DGRAM).bind(('', {0}))",
        taken.local_addr().unwrap().port()
    );
    Host::new(&["net.listen"]).python(&code).await;
}

#[tokio::test]
async fn a_port_is_given_up_with_its_socket() {
    let port = free_port().await;
    let host = Host::new(&["net.listen"]);
    let probe =
        format!("socket.create_server(('', {port})).close(); print(); threading.Event().wait()");
    let mut first = host.start(&probe);
    first.line().await;
    let second = serve(&host, "127.0.0.1", port, 1).await;
    greeted(port).await.unwrap();
    second.finish().await;

    let mut third = host.start(&probe);
    third.line().await;
    while TcpListener::bind(("127.0.0.1", port)).await.is_err() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
}
