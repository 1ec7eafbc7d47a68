//! Connections of a confined command, beside the same client with no sandbox.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::thread;

use serde_json::json;
use tenure::{Backend, SandboxSettings, Session};
use tokio::runtime::Runtime;

use crate::Result;
use crate::report::{Figure, Measure, Target};
use crate::rounds::{entry, interleave};

const DOWNLOAD_BYTES: usize = 1 << 30;
const DIRECT: &str = "direct, with no sandbox";

/// Prints the median milliseconds from a `connect` to the first answer, for `WAY HOST PORT`.
const CONNECTING: &str = r"
import os, socket, statistics, sys, time
way, host, port = sys.argv[1:]
target = (host, int(port if way == 'service' else os.environ['http_proxy'].rsplit(':', 1)[1]))
origin = f'http://{host}:{port}' if way == 'plain' else ''
def once():
    start = time.perf_counter()
    with socket.socket() as link:
        link.connect(target)
        if way == 'tunnel':
            link.send(f'CONNECT {host}:{port} HTTP/1.1\r\n\r\n'.encode())
            assert b' 200 ' in link.recv(999)
        link.send(f'GET {origin}/empty HTTP/1.1\r\n\r\n'.encode())
        assert b' 200 ' in link.recv(999)
        return time.perf_counter() - start
print(1000 * statistics.median(once() for _ in range(200)))
";

/// Serves one request on each connection, one connection at a time.
fn serve() -> io::Result<SocketAddr> {
    let (listener, block) = (TcpListener::bind("127.0.0.1:0")?, vec![0; 1 << 20]);
    let address = listener.local_addr()?;
    let answer = move |mut stream: TcpStream| {
        let mut request = [0; 1024];
        let is_empty = stream.read(&mut request).map(|_| request.starts_with(b"GET /empty"))?;
        let length = if is_empty { 0 } else { DOWNLOAD_BYTES };
        stream
            .write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n").as_bytes())?;
        (0..length / block.len()).try_for_each(|_| stream.write_all(&block))
    };
    thread::spawn(move || listener.incoming().for_each(|stream| drop(stream.and_then(&answer))));
    Ok(address)
}

pub(super) fn connections() -> Result<Vec<Measure>> {
    let (runtime, root, server) = (Runtime::new()?, tempfile::tempdir()?, serve()?);
    let host = |backend: Option<Backend>| {
        let (mut settings, mut sandbox) =
            (tenure_exec::Settings::default(), SandboxSettings::default());
        (settings.sandbox, sandbox.backend) = (backend.is_some(), backend);
        let builder =
            Session::builder().root(root.path()).data(sandbox).handlers(tenure_net::handlers());
        let builder = builder.handlers(tenure_exec::handlers_with(settings)).allow("exec.run");
        builder.allow(&format!("net.connect:{server}")).build()
    };
    let number_from = |session: &Session, argv: &[&str]| -> Result<f64> {
        let result = runtime.block_on(session.call("exec.run", json!({"argv": argv})))?;
        let number = result["stdout"]
            .as_str()
            .filter(|_| result["code"] == 0)
            .and_then(|it| it.trim().parse().ok());
        number.ok_or_else(|| format!("{argv:?} failed: {result}").into())
    };
    let (url, port) = (format!("http://{server}/"), server.port().to_string());
    let figures = |session: &Session, way: &str| {
        let options: &[_] = match way {
            "tunnel" => &["--noproxy", "", "--proxytunnel"],
            "plain" => &["--noproxy", ""],
            _ => &[],
        };
        let curl = [&["curl", "-fsS", "-o", "/dev/null", "-w", "%{speed_download}", &url], options]
            .concat();
        let python = ["python3", "-c", CONNECTING, way, "127.0.0.1", &port];
        Ok([number_from(session, &curl)? / 1e6, number_from(session, &python)?])
    };

    let (direct, mut measures) = (host(None)?, Vec::new());
    for backend in [Backend::Namespaces, Backend::Landlock] {
        let confined = host(Some(backend))?;
        let ways = ["tunnel", "plain", "service"].map(|way| {
            entry(way, {
                let confined = &confined;
                move || figures(confined, way)
            })
        });
        let entries = ways.into_iter().chain([entry(DIRECT, || figures(&direct, "service"))]);
        let [mut rates, mut times] = interleave(7, entries.collect())?;
        let (direct_rate, direct_time) =
            rates.pop().zip(times.pop()).ok_or("there is no figure")?;
        for (rate, time) in rates.into_iter().zip(times) {
            let name = format!("a download of 1 GiB as {}, with {backend}", rate.contestant);
            let measure = Measure::new(name, "MB/s", vec![rate, direct_rate.clone()]);
            measures.push(measure.target(Target::HigherThan(&[DIRECT], 0.5)));

            let [median, min, max] =
                [time.median, time.min, time.max].map(|it| it - direct_time.median);
            let name = format!("a connection as {}, with {backend}", time.contestant);
            let added = Figure { contestant: "added".to_owned(), median, min, max };
            measures.push(
                Measure::new(name, "ms", vec![added, direct_time.clone()])
                    .target(Target::AtMost(1.0)),
            );
        }
        runtime.block_on(confined.close())?;
    }
    Ok(measures)
}
