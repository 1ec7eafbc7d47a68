//! The config file's `[mcp]` section.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Deserializer, de};
use tenure::SessionBuilder;
use tenure_mcp_proxy::{Local, Remote, Revision, Secret, Server, Settings, Transport};

use crate::Failure;
use crate::config::{PositiveDuration, VariableName};
use crate::host::Plan;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Section {
    servers: BTreeMap<Name, Entry>,
}

pub(super) fn add(plan: &Plan<'_>, mut builder: SessionBuilder) -> Result<SessionBuilder, Failure> {
    let root = &plan.flags.root;
    for (Name(name), entry) in &plan.config.mcp.servers {
        builder = builder.provider(Server::new(name, entry.settings(root)).map_err(Failure::own)?);
        // Elsewhere they are out of reach already, and may be programs that commands need.
        for file in entry.program(root).iter().flat_map(|program| program.files_in(root)) {
            builder = builder.protect(file);
        }
    }
    Ok(builder)
}

/// The files that servers run, each with its server's name. Whoever writes one leaves the sandbox.
pub(crate) fn files<'a>(plan: &Plan<'a>) -> impl Iterator<Item = (&'a str, PathBuf)> + use<'a> {
    let root = &plan.flags.root;
    plan.config.mcp.servers.iter().flat_map(move |(Name(name), entry)| {
        let files = entry.program(root).map(|it| it.files().collect::<Vec<_>>());
        files.into_iter().flatten().map(move |file| (name.as_str(), file))
    })
}

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(try_from = "String")]
struct Name(String);

impl TryFrom<String> for Name {
    type Error = tenure_mcp_proxy::SettingsError;

    fn try_from(name: String) -> Result<Self, Self::Error> {
        Server::check_name(&name).map(|()| Self(name))
    }
}

#[derive(Deserialize)]
#[serde(try_from = "Keys")]
struct Entry {
    settings: Settings,
    /// The working folder, from the root.
    folder: Option<PathBuf>,
}

impl Entry {
    /// Its program, as the config file spells it.
    fn program(&self, root: &Path) -> Option<Local> {
        let Transport::Stdio(program) = &self.settings.transport else { return None };
        let folder = self.folder.iter().map(|folder| root.join(folder));
        let folder = folder.map(|folder| path::absolute(&folder).unwrap_or(folder));
        Some(folder.fold(program.clone(), Local::current_dir))
    }

    fn settings(&self, root: &Path) -> Settings {
        let mut settings = self.settings.clone();
        if let Some(program) = self.program(root) {
            settings.transport = program.trim_path(root).into();
        }
        settings
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(default, deserialize_with = "command")]
    command: Option<(String, Vec<String>)>,
    cwd: Option<PathBuf>,
    #[serde(default)]
    env: Vec<VariableName>,
    #[serde(default)]
    set: BTreeMap<VariableName, String>,
    #[serde(default, deserialize_with = "url")]
    url: Option<String>,
    token_env: Option<VariableName>,
    #[serde(default)]
    header_env: BTreeMap<String, VariableName>,
    #[serde(default, deserialize_with = "revision")]
    revision: Option<Revision>,
    timeout: Option<PositiveDuration>,
    start_timeout: Option<PositiveDuration>,
    max_message_bytes: Option<NonZeroUsize>,
    max_tools: Option<NonZeroUsize>,
}

impl TryFrom<Keys> for Entry {
    type Error = Box<dyn std::error::Error>;

    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let is_for_program = keys.cwd.is_some() || !keys.env.is_empty() || !keys.set.is_empty();
        let is_for_remote = keys.token_env.is_some() || !keys.header_env.is_empty();
        let mut folder = keys.cwd;
        let mut settings = match (keys.command, keys.url) {
            (Some(_), None) if is_for_remote => {
                return Err(
                    "`token_env` and `header_env` go with `url`; a command has `env`".into()
                );
            }
            (None, Some(_)) if is_for_program => {
                return Err(
                    "`cwd`, `env` and `set` go with `command`; a URL has `token_env`".into()
                );
            }
            (Some((name, args)), None) => {
                folder = folder.or_else(|| runs_in_root(&name, &args).then(|| ".".into()));
                let mut program = Local::new(name).args(args);
                program = keys.set.into_iter().fold(program, |it, (name, to)| it.env(name.0, to));
                for VariableName(name) in keys.env {
                    program = program.secret(&name, Secret::from_env(&name));
                }
                Settings::new(program)
            }
            (None, Some(url)) => {
                let token = keys.token_env.map(|name| Secret::from_env(name.0));
                let mut remote = token.into_iter().fold(Remote::new(&url)?, Remote::bearer);
                for (header, VariableName(name)) in keys.header_env {
                    remote = remote.header(&header, Secret::from_env(name))?;
                }
                Settings::new(remote)
            }
            _ => return Err("give the server either a `command` or a `url`".into()),
        };
        settings.revision = keys.revision;
        settings.timeout = keys.timeout.map(|time| time.0);
        settings.start_timeout = keys.start_timeout.map_or(settings.start_timeout, |time| time.0);
        settings.max_tools = keys.max_tools.map_or(settings.max_tools, Into::into);
        settings.max_message_bytes =
            keys.max_message_bytes.map_or(settings.max_message_bytes, Into::into);
        Ok(Self { settings, folder })
    }
}

/// Judged by spelling alone: what the root holds must not decide where a server runs.
///
/// A program with arguments may be a launcher, such as `npx` or `python -m`, which runs what it
/// finds in its working folder. So it gets the root only if it names something there.
fn runs_in_root(program: &str, args: &[String]) -> bool {
    let is_path = |word: &str| word == "." || word.starts_with("./") || word.starts_with("../");
    let is_relative = |word: &str| Path::new(word).is_relative();
    args.is_empty()
        || program.contains('/') && is_relative(program)
        || args.iter().any(|arg| is_path(arg) || Local::is_script(arg) && is_relative(arg))
}

fn command<'de, D: Deserializer<'de>>(value: D) -> Result<Option<(String, Vec<String>)>, D::Error> {
    let mut words = Vec::<String>::deserialize(value)?.into_iter();
    match words.next().filter(|program| !program.is_empty()) {
        Some(program) => Ok(Some((program, words.collect()))),
        None => Err(de::Error::custom("the command must start with a program")),
    }
}

fn url<'de, D: Deserializer<'de>>(value: D) -> Result<Option<String>, D::Error> {
    let url = String::deserialize(value)?;
    match Remote::new(&url) {
        // An error quotes its line. One that may hold a credential is reported at the table's head.
        Err(error) if !url.contains(['@', '?']) => Err(de::Error::custom(error)),
        _ => Ok(Some(url)),
    }
}

fn revision<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Revision>, D::Error> {
    String::deserialize(value)?.parse().map(Some).map_err(de::Error::custom)
}
