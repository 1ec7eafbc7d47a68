//! `allow`, `read` and `write` in the section of an MCP server.

use serde::Deserialize;
use tenure::{Grant, Rule, Verdict};
use tenure_exec::{Settings, Workspace};
use tenure_mcp_proxy::{Local, Transport};

use crate::section::{Result, Section};

pub(super) struct Confinement {
    grant: Grant,
    paths: Settings,
}

/// A rule that a sandbox can honour.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct SandboxRule(Rule);

impl TryFrom<String> for SandboxRule {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        let rule = Rule::new(Verdict::Allow, &text).map_err(|error| error.to_string())?;
        let permissions = ["fs.read", "fs.write", "net.connect", "net.listen"];
        match permissions.iter().any(|name| rule.names(name)) {
            true => Ok(Self(rule)),
            false => Err(format!("a server's rules are for {}", permissions.join(", "))),
        }
    }
}

impl Confinement {
    pub(super) fn read(section: &mut Section<'_>, transport: &Transport) -> Result<Option<Self>> {
        let (rules, read, write) =
            (section.take("allow")?, section.take("read")?, section.take("write")?);
        let rules: Vec<SandboxRule> = match (rules, transport) {
            (None, _) if read.is_none() && write.is_none() => return Ok(None),
            (Some(rules), Transport::Stdio(_)) => rules,
            (None, Transport::Stdio(_)) => {
                return Err(section
                    .mistake("`read` and `write` are for a confined server; add `allow = []`"));
            }
            _ => return Err(section.mistake("only a server with a `command` can be confined")),
        };
        let mut paths = Settings::default();
        (paths.read, paths.write) = (read.unwrap_or_default(), write.unwrap_or_default());
        Ok(Some(Self { grant: rules.into_iter().map(|rule| rule.0).collect(), paths }))
    }

    pub(super) fn apply_to(&self, program: Local) -> Local {
        program.confined(self.grant.clone(), Workspace::new(self.paths.clone()))
    }
}
