//! The client of the doors on HTTP: the bridge, and MCP with and without a session.
//!
//! It cancels a request by closing that request's socket.

use std::cell::{OnceCell, RefCell};
use std::net::SocketAddr;

use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper::client::conn::http1::{self, SendRequest};
use hyper::http::request::Builder;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tenure::ScopeSpec;
use tokio::net::TcpStream;

use super::{Door, Transport, messages, work};
use crate::Result;
use crate::client::{Client, REFUSED_BY_DOOR};

const SESSION: &str = "mcp-session-id";

struct Http<'a> {
    client: &'a Client<'a>,
    door: Door,
    address: SocketAddr,
    token: &'a str,
    session: OnceCell<String>,
    idle: RefCell<Vec<SendRequest<Full<Bytes>>>>,
}

pub(super) async fn run(door: Door, client: &Client<'_>) -> Result {
    let host = client.host;
    let job = host.jobs.start(&client.scope, ScopeSpec::new())?;
    let address = if door == Door::Bridge { host.bridge } else { host.mcp_http };
    let (token, (session, idle)) = (job.token().expose(), Default::default());
    let transport = Http { client, door, address, token, session, idle };
    let talked = tokio::select! {
        biased;
        _disconnect = client.fault() => Ok(()),
        talked = transport.talk() => talked,
    };
    drop(transport);
    client.await_idle().await;
    talked
}

impl Http<'_> {
    async fn talk(&self) -> Result {
        if self.door != Door::McpHttpSession {
            return work(self.client, self).await;
        }
        let opened = self.send(self.head("POST", "/mcp"), messages::initialize()).await?;
        let session =
            opened.headers().get(SESSION).ok_or_else(|| opened.body().clone())?.to_str()?;
        self.session.get_or_init(|| session.to_owned());
        self.send(self.head("POST", "/mcp"), messages::INITIALIZED.to_owned()).await?;
        work(self.client, self).await?;
        self.client.await_idle().await;
        self.send(self.head("DELETE", "/mcp"), String::new()).await.map(drop)
    }

    fn head(&self, method: &str, path: &str) -> Builder {
        let head = Request::builder().method(method).uri(path);
        let head = head.header("host", self.address.to_string());
        let head = head.header("authorization", format!("Bearer {}", self.token));
        let head = head.header("content-type", "application/json");
        let head = self.session.get().into_iter().fold(head, |head, id| head.header(SESSION, id));
        match self.door {
            Door::Bridge => head,
            _ => head
                .header("accept", "application/json, text/event-stream")
                .header("mcp-protocol-version", self.revision()),
        }
    }

    fn revision(&self) -> &'static str {
        match self.door {
            Door::McpHttpStateless => messages::STATELESS,
            _ => messages::WITH_SESSIONS,
        }
    }

    async fn send(&self, head: Builder, body: String) -> Result<Response<String>> {
        let idle = self.idle.borrow_mut().pop();
        let mut sender = match idle {
            Some(sender) => sender,
            None => self.connect().await?,
        };
        if sender.ready().await.is_err() {
            sender = self.connect().await?;
        }
        let (head, body) = sender.send_request(head.body(body.into())?).await?.into_parts();
        let body = String::from_utf8(body.collect().await?.to_bytes().into())?;
        self.idle.borrow_mut().push(sender);
        Ok(Response::from_parts(head, body))
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>> {
        let socket = TcpStream::connect(self.address).await?;
        let (sender, driver) = http1::handshake(TokioIo::new(socket)).await?;
        tokio::task::spawn_local(driver);
        Ok(sender)
    }

    async fn call_bridge(&self, step: usize, params: &str) -> Result<Option<String>> {
        let path = match self.client.plan[step].method {
            "llm.chat" => "/v1/chat/completions".to_owned(),
            "llm.responses" => "/v1/responses".to_owned(),
            "llm.messages" => "/v1/messages".to_owned(),
            method => format!("/v1/call/{method}"),
        };
        let body = match self.send(self.head("POST", &path), params.to_owned()).await {
            // The bridge breaks off where the provider did.
            Err(error) if params.contains(r#""content":"break""#) && error.is::<hyper::Error>() => {
                self.client.hear(step, "failed", "the response was cut off");
                return Ok(None);
            }
            response => response?.into_body(),
        };
        // An error is the whole body, or a stream's last event.
        let last = match events(&body).last() {
            Some("[DONE]") => Value::Null,
            last => serde_json::from_str(last.unwrap_or(&body))?,
        };
        let error = &last["error"];
        let outcome = match (error["data"]["kind"].as_str(), error["code"].as_str()) {
            _ if error["data"]["code"] == "invalid_token" => REFUSED_BY_DOOR,
            (_, Some("invalid_token")) => REFUSED_BY_DOOR,
            (Some(kind), _) => kind,
            (_, code) => code.unwrap_or("ok"),
        };
        self.client.hear(step, outcome, &body);
        Ok((outcome == "ok").then_some(body))
    }

    async fn call_tool(&self, step: usize, params: &str) -> Result<Option<String>> {
        let method = self.client.plan[step].method;
        let head = self.head("POST", "/mcp").header("mcp-method", "tools/call");
        let head = head.header("mcp-name", messages::tool(method));
        let reply =
            self.send(head, messages::tool_call(step, method, params, self.revision())).await?;
        let (status, body, mut result) = (reply.status(), reply.body(), None);
        if status != StatusCode::OK {
            self.client.hear(step, REFUSED_BY_DOOR, &format!("{status} {body}"));
            return Ok(None);
        }
        for message in events(body).chain(body.starts_with('{').then_some(body.as_str())) {
            let heard = messages::hear(self.client, message, true)?;
            result = result.or(heard.and_then(|heard| heard.result));
        }
        Ok(result.map(str::to_owned))
    }
}

impl Transport for Http<'_> {
    async fn call(&self, step: usize, params: &str) -> Result<Option<String>> {
        match self.door {
            Door::Bridge => self.call_bridge(step, params).await,
            _ => self.call_tool(step, params).await,
        }
    }

    async fn cancel(&self, _: usize) -> Result {
        Ok(())
    }
}

/// The data of each event in a stream.
fn events(body: &str) -> impl Iterator<Item = &str> {
    let data = body.lines().filter_map(|line| line.strip_prefix("data:"));
    data.map(str::trim).filter(|data| !data.is_empty())
}
