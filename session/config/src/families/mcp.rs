//! `[mcp.servers.NAME]`.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};

use serde::Deserialize;
use serde::de::Error as _;
use tenure::SessionBuilder;
use tenure_mcp_proxy::{Local, Remote, Secret, Server, Settings, Transport};
use tenure_support::setting::{self, VariableName};
use toml::de::{Error, ValueDeserializer};

use super::command::Command;
#[cfg(feature = "exec")]
use super::confinement::Confinement;
use crate::section::{self, Section};
use crate::{Config, ConfigError};

pub(super) struct ServerSection {
    name: String,
    settings: Settings,
    /// The working folder, from the root.
    folder: Option<PathBuf>,
    #[cfg(feature = "exec")]
    confinement: Option<Confinement>,
}

pub(super) fn read(mut section: Section<'_>, config: &mut Config) -> section::Result<()> {
    let servers = section.section("servers")?;
    section.finish()?;
    for entry in servers.sections() {
        config.families.servers.push(server(entry?)?);
    }
    Ok(())
}

fn server((name, mut section): (String, Section<'_>)) -> section::Result<ServerSection> {
    Server::check_name(&name).map_err(|error| section.mistake(error))?;
    let url =
        |url: ValueDeserializer<'_>| Remote::new(&String::deserialize(url)?).map_err(Error::custom);
    let (mut settings, folder) = match (section.take("command")?, section.take_with("url", url)?) {
        (Some(command), None) => local(command, &mut section)?,
        (None, Some(url)) => (remote(url, &mut section)?, None),
        _ => return Err(section.mistake("give the server either a `command` or a `url`")),
    };
    settings.revision = section.take_with("revision", setting::parsed)?;
    settings.timeout = section.take_with("timeout", setting::duration)?;
    section.set("start_timeout", &mut settings.start_timeout, setting::duration)?;
    section.set("max_message_bytes", &mut settings.max_message_bytes, setting::nonzero)?;
    section.set("max_tools", &mut settings.max_tools, setting::nonzero)?;
    let server = ServerSection {
        #[cfg(feature = "exec")]
        confinement: Confinement::read(&mut section, &settings.transport)?,
        name,
        settings,
        folder,
    };
    section.finish().map(|()| server)
}

fn local(
    Command(mut args): Command,
    section: &mut Section<'_>,
) -> section::Result<(Settings, Option<PathBuf>)> {
    if section.has("token_env") || section.has("header_env") {
        return Err(
            section.mistake("`token_env` and `header_env` go with `url`; a command has `env`")
        );
    }
    let name = args.remove(0);
    let folder = section.take("cwd")?.or_else(|| runs_in_root(&name, &args).then(|| ".".into()));
    let set: BTreeMap<VariableName, String> = section.take("set")?.unwrap_or_default();
    let program =
        set.into_iter().fold(Local::new(name).args(args), |it, (name, to)| it.env(name.0, to));
    let secrets = section.take_with("env", setting::variable_names)?.unwrap_or_default();
    let program = secrets.iter().fold(program, |it, name| it.secret(name, Secret::from_env(name)));
    Ok((Settings::new(program), folder))
}

fn remote(mut remote: Remote, section: &mut Section<'_>) -> section::Result<Settings> {
    if ["cwd", "env", "set"].iter().any(|key| section.has(key)) {
        return Err(
            section.mistake("`cwd`, `env` and `set` go with `command`; a URL has `token_env`")
        );
    }
    if let Some(VariableName(name)) = section.take("token_env")? {
        remote = remote.bearer(Secret::from_env(name));
    }
    let headers: BTreeMap<String, VariableName> = section.take("header_env")?.unwrap_or_default();
    for (header, VariableName(name)) in headers {
        remote =
            remote.header(&header, Secret::from_env(name)).map_err(|it| section.mistake(it))?;
    }
    Ok(Settings::new(remote))
}

/// Only the spelling counts, since what the root holds must not decide where a server runs.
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

pub(super) fn install(
    config: &Config,
    mut builder: SessionBuilder,
) -> Result<SessionBuilder, ConfigError> {
    for section in &config.families.servers {
        let mut settings = section.settings.clone();
        if let Transport::Stdio(program) = &mut settings.transport {
            if let Some(folder) = &section.folder {
                let folder =
                    path::absolute(config.root.join(folder)).map_err(ConfigError::invalid)?;
                *program = program.clone().current_dir(folder);
            }
            #[cfg(feature = "exec")]
            if let Some(confinement) = section.confinement.as_ref().filter(|_| config.is_sandboxed)
            {
                *program = confinement.apply_to(program.clone());
            }
        }
        let server = Server::new(&section.name, settings).map_err(ConfigError::invalid)?;
        builder = builder.grant(&server.rules().collect()).provider(server);
    }
    Ok(builder)
}
