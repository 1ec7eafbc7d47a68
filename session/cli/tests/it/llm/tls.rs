//! A provider behind TLS.

use std::path::PathBuf;
use std::process::Command;

use super::{guest, says, section};
use crate::support::{Finished, Project, Running};
use crate::upstream::{GREETING, KEY, Upstream};

/// Prints its port, and relays TLS connections to the upstream.
const TLS_RELAY: &str = r#"
import asyncio, ssl, sys
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(sys.argv[1], sys.argv[2])
async def copy(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()
async def relay(reader, writer):
    inner_reader, inner_writer = await asyncio.open_connection("127.0.0.1", int(sys.argv[3]))
    await asyncio.gather(copy(reader, inner_writer), copy(inner_reader, writer))
async def main():
    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()
asyncio.run(main())
"#;

#[test]
fn the_key_goes_over_tls_only_to_a_trusted_certificate_of_the_right_name() {
    let (project, upstream) = (Project::new(), Upstream::start());
    let [[served, key], [other, _]] = ["a", "b"].map(|it| project.certificate(it, "DNS:localhost"));
    let url = upstream.url();
    let port = url.trim_end_matches("/v1").rsplit(':').next().unwrap();
    let mut python = Command::new("python3");
    python.args(["-c", TLS_RELAY]).args([&served, &key]).arg(port);
    let mut relay = Running::start(python);
    let port: u16 = relay.line().parse().unwrap();
    let ask = |host: &str, roots: &PathBuf| {
        let mut command = guest(&project, &section(&format!("https://{host}:{port}")));
        command.env("MODEL_KEY", KEY).env("SSL_CERT_FILE", roots).env_remove("SSL_CERT_DIR");
        Finished::of(&mut command).json_lines()
    };
    for lines in [ask("localhost", &other), ask("127.0.0.1", &served)] {
        assert!(says(&lines[0], "certificate"), "{lines:?}");
    }
    assert!(upstream.seen().is_empty());
    assert_eq!(ask("localhost", &served), [GREETING, GREETING]);
}
