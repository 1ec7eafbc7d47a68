//! How rules name models.
//!
//! The resource is `ALIAS`, or `MODEL@ALIAS` where the guest chooses the model. The mark is not a
//! slash or a colon, since the names of models are full of those.

use tenure_kernel::{Matcher, Pattern};

pub(crate) const AT: char = '@';

/// `*` stands for any text. A pattern without `@` names an alias, or a model at any alias.
pub(crate) struct ModelPatterns;

impl Matcher for ModelPatterns {
    fn compile(&self, pattern: &str) -> Result<Pattern, String> {
        let pattern = pattern.to_owned();
        // Some servers ignore the case of a model's name, so a deny rule must too.
        let names_model =
            |pattern: &str, model: &str| matches(&pattern.to_lowercase(), &model.to_lowercase());
        Ok(Box::new(move |resource| match (pattern.rsplit_once(AT), resource.rsplit_once(AT)) {
            (_, None) => matches(&pattern, resource),
            // `o*` is meant for some models, and not for all of those at `openai`.
            (None, Some((model, alias))) => pattern == alias || names_model(&pattern, model),
            (Some((models, aliases)), Some((model, alias))) => {
                matches(aliases, alias) && names_model(models, model)
            }
        }))
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let mut pieces = pattern.split('*');
    let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
    let Some(last) = pieces.next_back() else { return rest.is_empty() };
    let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}
