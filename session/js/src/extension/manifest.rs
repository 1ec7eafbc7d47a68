//! `extension.json`. Every complaint names its field.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value};
use tenure::{Grant, Rule, Verdict};

use crate::wire::module_path;

const VERSION: u64 = 1;
const MAX_NAME_BYTES: usize = 64;
const MAX_ITEMS: usize = 256;

/// What an extension asks for, and what it contributes.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    #[serde(default, rename = "manifest_version")]
    _format: u64,
    /// The `ID` in `ext.ID.NAME`.
    pub id: String,
    /// The author's version of it, for people.
    #[serde(default)]
    pub version: String,
    /// What it is for.
    #[serde(default)]
    pub description: String,
    /// The module that exports a function for each tool and command.
    pub entry: String,
    /// The allow rules that it asks for. A call needs the caller's grant as well.
    #[serde(default)]
    pub rules: Vec<String>,
    /// Methods meant for a model.
    #[serde(default)]
    pub tools: Vec<Contribution>,
    /// Methods meant for a person to pick, as from a menu.
    #[serde(default)]
    pub commands: Vec<Contribution>,
    /// Descriptions for an embedder's interface.
    #[serde(default)]
    pub views: Vec<View>,
}

/// A tool or a command.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name")]
#[non_exhaustive]
pub struct Contribution {
    /// The `NAME` in `ext.ID.NAME`, and the name of its function.
    pub name: String,
    /// Its label in a menu.
    #[serde(default)]
    pub title: String,
    /// What it does, for a person or a model.
    #[serde(default)]
    pub description: String,
    /// The JSON Schema of its params, which are an object.
    #[serde(default)]
    pub params: Map<String, Value>,
    /// The JSON Schema of its result.
    #[serde(default)]
    pub result: Map<String, Value>,
}

/// Something for an embedder's interface to show. It is the author's text: escape it.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a name")]
#[non_exhaustive]
pub struct View {
    /// Its name among the extension's views.
    pub name: String,
    /// Its heading.
    #[serde(default)]
    pub title: String,
    /// The tool or command whose result it shows.
    #[serde(default)]
    pub source: Option<String>,
    /// Any JSON, in whatever form the embedder reads.
    #[serde(default)]
    pub content: Value,
}

impl Manifest {
    /// The manifest in `text`, and its id if that much can be had.
    pub(super) fn parse(text: &str) -> (Option<String>, Result<Self, String>) {
        let tree: Value = match serde_json::from_str(text) {
            Ok(tree @ Value::Object(_)) => tree,
            Ok(_) => return (None, Err("it must be an object with `id` and `entry`".to_owned())),
            Err(error) => return (None, Err(format!("it is not JSON: {error}"))),
        };
        let id = tree["id"].as_str().filter(|id| is_name(id)).map(str::to_owned);
        // First, since a later format may have fields that this one does not know.
        if tree.get("manifest_version").is_some_and(|version| *version != VERSION) {
            return (id, Err(format!("`manifest_version`: this host reads only {VERSION}")));
        }
        // From the text again, for line numbers and for fields that are given twice.
        let parsed =
            serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text));
        let parsed = parsed.map_err(|error| match error.path().iter().next() {
            Some(_) => format!("`{}`: {}", error.path(), error.inner()),
            None => error.inner().to_string(),
        });
        (id, parsed.and_then(Self::checked))
    }

    fn checked(mut self) -> Result<Self, String> {
        ensure_name("id", &self.id)?;
        let entry = module_path(&self.entry).filter(|_| !self.entry.starts_with('/'));
        self.entry = entry.ok_or("`entry`: it must be a path inside the extension's folder")?;
        let counts = [
            ("rules", self.rules.len()),
            ("tools", self.tools.len()),
            ("commands", self.commands.len()),
            ("views", self.views.len()),
        ];
        if let Some((field, _)) = counts.into_iter().find(|(_, count)| *count > MAX_ITEMS) {
            return Err(format!("`{field}`: there may be at most {MAX_ITEMS}"));
        }
        self.grant()?;

        for it in self.tools.iter_mut().chain(&mut self.commands) {
            it.params.entry("type").or_insert_with(|| "object".into());
        }
        let mut methods = HashSet::new();
        for (field, it) in self.contributions() {
            ensure_name(&format!("{field}.name"), &it.name)?;
            if !methods.insert(&it.name) {
                return Err(format!("`{field}.name`: another tool or command has this name"));
            }
            if it.params.get("type").is_some_and(|it| it != "object") {
                return Err(format!("`{field}.params.type`: it must be \"object\""));
            }
        }
        let mut views = HashSet::new();
        for (index, view) in self.views.iter().enumerate() {
            ensure_name(&format!("views[{index}].name"), &view.name)?;
            if !views.insert(&view.name) {
                return Err(format!("`views[{index}].name`: another view has this name"));
            }
            if view.source.as_ref().is_some_and(|source| !methods.contains(source)) {
                return Err(format!("`views[{index}].source`: no tool or command has this name"));
            }
        }
        Ok(self)
    }

    pub(super) fn grant(&self) -> Result<Grant, String> {
        let parse = |(index, rule): (usize, &String)| {
            Rule::new(Verdict::Allow, rule).map_err(|error| format!("`rules[{index}]`: {error}"))
        };
        self.rules.iter().enumerate().map(parse).collect()
    }

    /// Each tool and command, and its field.
    pub(super) fn contributions(&self) -> impl Iterator<Item = (String, &Contribution)> {
        [("tools", &self.tools), ("commands", &self.commands)].into_iter().flat_map(
            |(field, list)| {
                list.iter().enumerate().map(move |(index, it)| (format!("{field}[{index}]"), it))
            },
        )
    }
}

fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

fn ensure_name(field: &str, name: &str) -> Result<(), String> {
    if is_name(name) {
        return Ok(());
    }
    Err(format!("`{field}`: it must be 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_` or `-`"))
}
