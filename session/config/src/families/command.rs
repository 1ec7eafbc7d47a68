//! The `command` of a section.

use serde::Deserialize;

/// A program and its arguments.
#[derive(Deserialize)]
#[serde(try_from = "Vec<String>")]
pub(super) struct Command(pub(super) Vec<String>);

impl TryFrom<Vec<String>> for Command {
    type Error = &'static str;

    fn try_from(argv: Vec<String>) -> Result<Self, Self::Error> {
        if argv.first().is_none_or(String::is_empty) || argv.iter().any(|it| it.contains('\0')) {
            return Err(r#"the command must start with a program, as in ["python3", "agent.py"]"#);
        }
        Ok(Self(argv))
    }
}
