//! Handlers as tools.

mod names;
mod shape;

use std::collections::BTreeMap;
use std::sync::Arc;

use rmcp::model::{Tool, ToolAnnotations};
use tenure::{Handler, Scope};

pub(crate) use names::Names;
pub(crate) use shape::{Input, Output};

/// The tools of one scope, at one revision of its kernel.
#[derive(Default)]
pub(crate) struct Catalog {
    pub(crate) revision: Option<u64>,
    entries: BTreeMap<String, Entry>,
    /// The prefixes of the kernel's providers, each with its dot.
    prefixes: Vec<String>,
}

pub(crate) struct Entry {
    pub(crate) tool: Tool,
    pub(crate) target: Target,
}

/// What a tool call comes to.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) method: String,
    pub(crate) input: Input,
    pub(crate) output: Output,
}

impl Target {
    /// A method whose schemas are not known.
    pub(crate) fn unlisted(method: String) -> Self {
        Self { method, input: Input::Object, output: Output::Open }
    }
}

impl Catalog {
    pub(crate) fn of(scope: &Scope, names: &mut Names) -> Self {
        let revision = Some(scope.revision());
        let handlers = scope.capabilities();
        // Denied methods get names too, so that no name depends on the grant.
        let (mut prefixes, methods): (Vec<_>, Vec<_>) =
            scope.method_names().into_iter().partition(|name| name.ends_with('*'));
        prefixes.iter_mut().for_each(|wildcard| _ = wildcard.pop());
        names.assign(&methods);
        let entries = handlers.iter().filter_map(|handler| {
            let name = names.name(handler.name())?;
            Some((name.to_owned(), Entry::new(name, handler)))
        });
        Self { revision, entries: entries.collect(), prefixes }
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = &Tool> {
        self.entries.values().map(|entry| &entry.tool)
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub(crate) fn lists_the_same_as(&self, other: &Self) -> bool {
        self.tools().eq(other.tools())
    }

    /// The method that `name` would be, if only one provider could have it. Its provider can then
    /// say why it has none, such as a server that does not start.
    pub(crate) fn provided(&self, name: &str) -> Option<String> {
        let mut methods = self.prefixes.iter().filter_map(|prefix| {
            Some(format!("{prefix}{}", name.strip_prefix(&names::plain(prefix))?))
        });
        methods.next().filter(|_| methods.next().is_none())
    }
}

impl Entry {
    fn new(name: &str, handler: &Handler) -> Self {
        let method = handler.name().to_owned();
        let description = match handler.description().trim() {
            "" => format!("Call the method {method}"),
            description => description.to_owned(),
        };
        let (input, input_schema) = Input::of(handler.params_schema());
        let (output, output_schema) = Output::of(handler.result_schema());
        let hints = ToolAnnotations::new()
            .read_only(handler.is_read_only())
            .destructive(handler.is_destructive());
        let mut tool = Tool::new(name.to_owned(), description, Arc::new(input_schema))
            .with_title(&method)
            .with_annotations(hints);
        tool.output_schema = output_schema.map(Arc::new);
        Self { tool, target: Target { method, input, output } }
    }
}
