use std::fmt;
use std::str::FromStr;

use subtle::ConstantTimeEq;

const MIN_CHARS: usize = 32;
const MAX_CHARS: usize = 1024;

/// The secret that stands for a [`Job`](crate::Job). It cannot be serialized, and prints as `..`.
///
/// Parse a string to use a token that someone else chose.
#[derive(Clone)]
pub struct Token(Box<str>);

/// Why a string is not fit to be a [`Token`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It has this many characters.
    #[error("a token needs {MIN_CHARS} to {MAX_CHARS} characters, and this one has {0}")]
    Length(usize),
    /// It could not be sent in a header.
    #[error("a token must be printable ASCII, with no spaces")]
    Characters,
}

impl Token {
    /// 256 bits from the operating system, in hex.
    pub(crate) fn generate() -> Result<Self, getrandom::Error> {
        let mut bits = [0_u8; 32];
        getrandom::fill(&mut bits)?;
        Ok(Self(hex::encode(bits).into()))
    }

    /// The secret itself, to hand to the job's guest.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Takes a time that depends on the lengths alone.
    pub(crate) fn is(&self, offered: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(offered).into()
    }
}

impl FromStr for Token {
    type Err = TokenError;

    /// Ignores white space at either end, as left by the file that the token was kept in.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text = tenure_support::text::lossy(text.as_bytes());
        let text = text.trim_ascii();
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TokenError::Characters);
        }
        if !(MIN_CHARS..=MAX_CHARS).contains(&text.len()) {
            return Err(TokenError::Length(text.len()));
        }
        Ok(Self(text.into()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}
