//! One plain blocking client for every server. It sends bytes that were prepared beforehand, so no
//! contestant is held back by its own client library.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use memchr::memmem::Finder;
use serde_json::{Value, json};

use crate::Result;
use crate::work::{Echo, MARK};

#[derive(Clone, Copy, PartialEq)]
enum Wire {
    JsonRpcLines,
    McpLines,
    JsonRpcWebSocket,
    TarpcLengthPrefixed,
}

pub(crate) struct Client {
    socket: UnixStream,
    wire: Wire,
    buffer: Vec<u8>,
    filled: usize,
    mark: Finder<'static>,
}

/// Requests with distinct ids, ready to send.
pub(crate) struct Script {
    bytes: Vec<u8>,
    starts: Vec<usize>,
    next: usize,
}

impl Client {
    pub(crate) fn connect(contestant: &str, socket: UnixStream) -> Result<Self> {
        socket.set_read_timeout(Some(Duration::from_secs(60)))?;
        let wire = match contestant {
            "rmcp" => Wire::McpLines,
            "jsonrpsee" => Wire::JsonRpcWebSocket,
            "tarpc" => Wire::TarpcLengthPrefixed,
            _ => Wire::JsonRpcLines,
        };
        let mut client =
            Self { socket, wire, buffer: vec![0; 256 << 10], filled: 0, mark: Finder::new(MARK) };
        if wire == Wire::McpLines {
            let us = json!({"name": "bench", "version": "1"});
            let params =
                json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": us});
            let hello =
                json!({"jsonrpc": "2.0", "id": "hello", "method": "initialize", "params": params});
            client.greet(&format!("{hello}\n"), b"\n")?;
            let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
            client.socket.write_all(format!("{ready}\n").as_bytes())?;
        } else if wire == Wire::JsonRpcWebSocket {
            let upgrade = "GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n\
                           Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
                           Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
            client.greet(upgrade, b"\r\n\r\n")?;
        }
        Ok(client)
    }

    fn greet(&mut self, greeting: &str, end_of_answer: &[u8]) -> Result {
        self.socket.write_all(greeting.as_bytes())?;
        while !self.buffer[..self.filled].ends_with(end_of_answer) {
            self.fill()?;
        }
        self.filled = 0;
        Ok(())
    }

    /// `count` requests for `bench.echo`, or else for `bench.park`.
    pub(crate) fn script(&self, parks: bool, echo: &Echo, count: usize) -> Script {
        let (method, variant) = if parks { ("bench.park", "Park") } else { ("bench.echo", "Echo") };
        let (mut bytes, mut starts, params) = (Vec::new(), vec![0], json!(echo));
        for id in 1..=count {
            let rpc = |method: &str, params: &Value| {
                format!(r#"{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#)
            };
            match self.wire {
                Wire::JsonRpcLines => bytes.extend((rpc(method, &params) + "\n").bytes()),
                Wire::McpLines => {
                    let call = rpc("tools/call", &json!({"name": method, "arguments": params}));
                    bytes.extend((call + "\n").bytes());
                }
                Wire::JsonRpcWebSocket => websocket_frame(&mut bytes, &rpc(method, &params)),
                Wire::TarpcLengthPrefixed => {
                    let trace = json!({"trace_id": vec![0; 16], "span_id": 0, "sampling_decision": "Unsampled"});
                    let context =
                        json!({"deadline": {"secs": 10, "nanos": 0}, "trace_context": trace});
                    let message = json!({variant: {"echo": params}});
                    let request =
                        json!({"Request": {"context": context, "id": id, "message": message}})
                            .to_string();
                    bytes.extend(
                        (request.len() as u32).to_be_bytes().into_iter().chain(request.bytes()),
                    );
                }
            }
            starts.push(bytes.len());
        }
        Script { bytes, starts, next: 0 }
    }

    /// Sends the script's next `count` requests in one write, starting over at its end.
    pub(crate) fn send(&mut self, script: &mut Script, count: usize) -> Result {
        if script.next + count >= script.starts.len() {
            script.next = 0;
        }
        let range = script.starts[script.next]..script.starts[script.next + count];
        script.next += count;
        Ok(self.socket.write_all(&script.bytes[range])?)
    }

    /// Waits for at least one reply, and counts those that have come. Each must be an echo.
    pub(crate) fn receive(&mut self) -> Result<usize> {
        let (mut start, mut count) = (0, 0);
        while count == 0 {
            let mut searched = self.filled;
            self.fill()?;
            while let Some(length) = self.frame_length(&self.buffer[start..self.filled], searched) {
                let reply = &self.buffer[start..][..length];
                if self.mark.find(reply).is_none() {
                    return Err(
                        format!("this is no echo: {}", String::from_utf8_lossy(reply)).into()
                    );
                }
                (start, count, searched) = (start + length, count + 1, 0);
            }
        }
        self.buffer.copy_within(start..self.filled, 0);
        self.filled -= start;
        Ok(count)
    }

    fn fill(&mut self) -> Result {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        match self.socket.read(&mut self.buffer[self.filled..])? {
            0 => return Err("the server hung up".into()),
            read => self.filled += read,
        }
        Ok(())
    }

    /// The length of the whole frame that `bytes` starts with. No line ends before `searched`.
    fn frame_length(&self, bytes: &[u8], searched: usize) -> Option<usize> {
        let number =
            |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum << 8 | usize::from(*digit));
        let length = match self.wire {
            Wire::JsonRpcLines | Wire::McpLines => {
                searched + memchr::memchr(b'\n', &bytes[searched..])? + 1
            }
            Wire::TarpcLengthPrefixed => 4 + number(bytes.get(..4)?),
            Wire::JsonRpcWebSocket => match *bytes.get(1)? {
                126 => 4 + number(bytes.get(2..4)?),
                127 => 10 + number(bytes.get(2..10)?),
                short => 2 + usize::from(short),
            },
        };
        (length <= bytes.len()).then_some(length)
    }
}

/// One text frame. A client must mask it, and a mask of zeros is one.
fn websocket_frame(bytes: &mut Vec<u8>, text: &str) {
    const MASKED: u8 = 0x80;
    bytes.push(0x81);
    match text.len() {
        short @ ..126 => bytes.push(MASKED | short as u8),
        medium @ ..65_536 => {
            bytes.extend([MASKED | 126].into_iter().chain((medium as u16).to_be_bytes()))
        }
        long => bytes.extend([MASKED | 127].into_iter().chain((long as u64).to_be_bytes())),
    }
    bytes.extend([0; 4].into_iter().chain(text.bytes()));
}
