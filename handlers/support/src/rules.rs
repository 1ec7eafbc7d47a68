//! Rules for the methods of a provider, which cannot be checked before those are known.

use tenure_kernel::{Authority, Error};

/// How many of the known methods an error names.
const MAX_NAMED: usize = 50;

/// Fails if a deny or ask rule of `authority` names something beneath `prefix` that is none of
/// `methods`. It may be a misspelling of any of them, so none may be called.
pub fn ensure_bound<'a>(
    authority: &Authority,
    prefix: &str,
    methods: impl Iterator<Item = &'a str> + Clone,
) -> Result<(), Error> {
    let is_beneath = |name: &str| name.strip_prefix(prefix).is_some_and(|it| it.starts_with('.'));
    let mut rules = authority.restrictions().filter(|rule| is_beneath(rule.method()));
    let Some(rule) = rules.find(|rule| !methods.clone().any(|method| rule.names(method))) else {
        return Ok(());
    };
    let mut known: Vec<_> = methods.filter_map(|method| method.get(prefix.len() + 1..)).collect();
    known.sort_unstable();
    if known.len() > MAX_NAMED {
        known.splice(MAX_NAMED.., ["…"]);
    }
    let message = format!(
        "the {} rule `{}` names no tool of `{prefix}`, so none is called until the rule is \
         corrected; the tools are: {}",
        rule.verdict().as_str(),
        rule.method(),
        known.join(", "),
    );
    Err(Error::failed("unbound_rule", message))
}
