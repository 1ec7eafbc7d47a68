//! Servers on loopback.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::sync::mpsc;

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

/// A port at which nothing listens.
pub async fn free_port() -> u16 {
    listen().await.1
}

/// Sends back the first byte of each read.
pub struct Echo {
    pub port: u16,
    ends: mpsc::UnboundedReceiver<io::Result<usize>>,
}

impl Echo {
    pub async fn start() -> Self {
        let ((listener, port), (ended, ends)) = (listen().await, mpsc::unbounded_channel());
        tokio::spawn(async move {
            loop {
                let ((mut stream, _), ended) = (listener.accept().await.unwrap(), ended.clone());
                let serve = async move {
                    let (mut buffer, mut total) = (vec![0; 1 << 16], 0);
                    while let count @ 1.. = stream.read(&mut buffer).await? {
                        total += count;
                        if buffer[0] != b'-' {
                            stream.write_all(&buffer[..1]).await?;
                        }
                    }
                    Ok(total)
                };
                tokio::spawn(async move { ended.send(serve.await) });
            }
        });
        Self { port, ends }
    }

    /// How the next connection to end did so, and how much it had brought. Dashes are not echoed.
    pub async fn end(&mut self) -> Result<usize, io::ErrorKind> {
        self.ends.recv().await.unwrap().map_err(|error| error.kind())
    }
}

pub struct Http {
    pub port: u16,
    seen: Arc<Mutex<Vec<Request<Bytes>>>>,
}

impl Http {
    pub async fn start(
        answer: impl Fn(&Request<Bytes>) -> Response<Vec<u8>> + Send + Sync + 'static,
    ) -> Self {
        let ((listener, port), seen) = (listen().await, Arc::<Mutex<Vec<_>>>::default());
        let shared = Arc::new((answer, seen.clone()));
        let service = service_fn(move |request: Request<Incoming>| {
            let shared = shared.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await.unwrap().to_bytes());
                let response = shared.0(&request).map(Full::<Bytes>::from);
                shared.1.lock().push(request);
                Ok::<_, Infallible>(response)
            }
        });
        tokio::spawn(async move {
            loop {
                let stream = TokioIo::new(listener.accept().await.unwrap().0);
                tokio::spawn(http1::Builder::new().serve_connection(stream, service.clone()));
            }
        });
        Self { port, seen }
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// The requests since the last call.
    pub fn seen(&self) -> Vec<Request<Bytes>> {
        std::mem::take(&mut self.seen.lock())
    }
}

pub fn response(
    status: u16,
    headers: &[(&str, &str)],
    body: impl Into<Vec<u8>>,
) -> Response<Vec<u8>> {
    let builder =
        headers.iter().fold(Response::builder(), |it, (name, value)| it.header(*name, *value));
    builder.status(status).body(body.into()).unwrap()
}
