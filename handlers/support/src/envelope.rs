//! Finds the id of a JSON-RPC message that cannot be parsed, so that nobody waits for it.

use serde_json::Value;

/// An id is echoed in the reply, so a longer one is of no use.
const MAX_ID_BYTES: usize = 1024;

/// What the top level of a JSON-RPC message says, however long, deep or broken the rest is.
///
/// ```
/// use tenure_support::lines::Envelope;
///
/// let envelope = Envelope::of(br#"{"params":{"id":8,"a":NaN},"id":"seven","method"#);
/// assert_eq!(envelope.id(), Some(r#""seven""#));
/// ```
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    id: Option<String>,
    has_version: bool,
    has_method: bool,
    /// The start of the name or value that is being read.
    token: Vec<u8>,
    is_in_id: bool,
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
    /// The object has ended, or the message is not an object.
    is_over: bool,
}

impl Envelope {
    /// The envelope of `message`.
    pub fn of(message: &[u8]) -> Self {
        let mut envelope = Self::default();
        envelope.read(message);
        envelope
    }

    /// The id as it was written, if it is a JSON string or number.
    pub fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    /// Whether it has `jsonrpc` and no `method`, unlike a request or a stray log record.
    pub fn is_response(&self) -> bool {
        self.has_version && !self.has_method
    }

    pub(crate) fn read(&mut self, mut bytes: &[u8]) {
        while !self.is_over
            && let Some(&byte) = bytes.split_off_first()
        {
            match byte {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = self.is_in_string,
                b'"' if self.depth > 0 => self.is_in_string = !self.is_in_string,
                _ if self.is_in_string => {}
                _ if self.depth == 0 => {
                    self.depth = usize::from(byte == b'{');
                    self.is_over = byte != b'{' && !byte.is_ascii_whitespace();
                    continue;
                }
                b':' | b',' | b'}' if self.depth == 1 => {
                    self.end_token(byte);
                    continue;
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth > 1 => self.depth -= 1,
                _ => {}
            }
            if self.token.len() <= MAX_ID_BYTES {
                self.token.push(byte);
            } else if self.is_in_string && !self.is_escaped {
                bytes = &bytes[memchr::memchr2(b'"', b'\\', bytes).unwrap_or(bytes.len())..];
            }
        }
    }

    fn end_token(&mut self, separator: u8) {
        let token = self.token.trim_ascii();
        if separator == b':' {
            self.has_version |= token == br#""jsonrpc""#;
            self.has_method |= token == br#""method""#;
        } else if self.is_in_id
            && self.token.len() <= MAX_ID_BYTES
            && let Ok(Value::String(_) | Value::Number(_)) = serde_json::from_slice(token)
            && !token.starts_with(b"{")
        {
            self.id = String::from_utf8(token.to_vec()).ok();
        }
        self.is_in_id = separator == b':' && token == br#""id""# && self.id.is_none();
        self.is_over = separator == b'}';
        self.token.clear();
    }
}
