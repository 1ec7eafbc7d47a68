//! Bounds on what a schema given at run time can cost. Values are checked against it on the host's
//! threads, where nothing could interrupt a check or survive the overflow of a stack.
//!
//! The cost of a check follows from which subschemas apply to each part of the value. There are
//! only so many such lists, unless the cost grows with each level of the value, so all are visited.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ptr;

use serde_json::Value;

/// The subschemas that may apply to one part of a value, repeats included.
const MAX_APPLIED: usize = 1024;
/// How deep `$ref`, `allOf` and the like may nest over one part of a value.
const MAX_CHAIN: usize = 8;
const MAX_REFS: usize = 256;
/// The work of this analysis itself.
const MAX_STEPS: usize = 1 << 17;

/// One step from a value to a part of it. `None` is any name or index that no schema lists.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Property(Option<&'a str>),
    Item(Option<usize>),
}

pub(super) fn ensure_cheap(root: &Value) -> Result<(), String> {
    let mut analysis = Analysis::default();
    analysis.find_targets(root, &mut vec![root])?;
    analysis.visit(root)
}

#[derive(Default)]
struct Analysis<'a> {
    /// Where each subschema's `$ref` could lead.
    targets: HashMap<*const Value, Vec<&'a Value>>,
    steps: usize,
}

impl<'a> Analysis<'a> {
    /// Drafts differ on which ids a pointer starts from, so it is followed from all of `bases`.
    fn find_targets(&mut self, value: &'a Value, bases: &mut Vec<&'a Value>) -> Result<(), String> {
        let known = bases.len();
        if (value["$id"].is_string() || value["id"].is_string()) && !ptr::eq(value, bases[0]) {
            bases.push(value);
        }
        if let Some(reference) = value["$ref"].as_str() {
            if self.targets.len() == MAX_REFS {
                return Err(format!("it may have at most {MAX_REFS} `$ref`s"));
            }
            let pointer = reference.strip_prefix('#').filter(|it| !it.contains('%'));
            let targets = bases.iter().filter_map(|base| base.pointer(pointer?));
            self.targets.insert(value, targets.collect());
        }
        members(value).try_for_each(|member| self.find_targets(member, bases))?;
        bases.truncate(known);
        Ok(())
    }

    fn visit(&mut self, root: &'a Value) -> Result<(), String> {
        let (mut seen, mut waiting) = (HashSet::new(), vec![vec![root]]);
        while let Some(schemas) = waiting.pop() {
            let mut applied = Vec::new();
            schemas.into_iter().try_for_each(|it| self.apply(it, 0, &mut applied))?;
            let mut addresses: Vec<_> = applied.iter().copied().map(ptr::from_ref).collect();
            addresses.sort_unstable();
            self.spend(addresses.len())?;
            if !seen.insert(addresses) {
                continue;
            }
            let mut parts = BTreeSet::from([Part::Property(None), Part::Item(None)]);
            for part in applied.iter().copied().flat_map(listed_parts) {
                self.spend(1)?;
                parts.insert(part);
            }
            for part in parts {
                let next: Vec<_> = applied.iter().flat_map(|it| schemas_of(it, part)).collect();
                self.spend(applied.len() + next.len())?;
                waiting.push(next);
            }
        }
        Ok(())
    }

    fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            return Err("it is too intricate; simplify it".to_owned());
        }
        Ok(())
    }

    /// Adds `schema` to `applied`, with all that it applies to the same value.
    fn apply(
        &self,
        schema: &'a Value,
        chain: usize,
        applied: &mut Vec<&'a Value>,
    ) -> Result<(), String> {
        if chain > MAX_CHAIN {
            return Err(format!(
                "`$ref`, `allOf` and the like nest over {MAX_CHAIN} deep, or in a ring; flatten them"
            ));
        }
        // To learn what was left unevaluated, the validator goes over the rest again.
        let has = |keyword| schema.get(keyword).is_some();
        for _ in 0..=usize::from(has("unevaluatedProperties") || has("unevaluatedItems")) {
            if applied.len() == MAX_APPLIED {
                return Err(format!(
                    "over {MAX_APPLIED} subschemas could apply to one value; where it recurses, let \
                 only one branch lead to each property or item"
                ));
            }
            applied.push(schema);
            let lists = ["allOf", "anyOf", "oneOf", "dependentSchemas", "dependencies"];
            (lists.into_iter().flat_map(|keyword| members(&schema[keyword])))
                .chain(["not", "if", "then", "else"].into_iter().filter_map(|it| schema.get(it)))
                .chain(self.targets_of(schema)?.iter().copied())
                .try_for_each(|it| self.apply(it, chain + 1, applied))?;
        }
        Ok(())
    }

    fn targets_of(&self, schema: &Value) -> Result<&[&'a Value], String> {
        if let Some(keyword) =
            ["$dynamicRef", "$recursiveRef"].iter().find(|it| !schema[it].is_null())
        {
            return Err(format!("use `$ref` in place of `{keyword}`"));
        }
        match self.targets.get(&ptr::from_ref(schema)).map(Vec::as_slice) {
            Some([]) => Err(format!(
                "the `$ref` {} must point into this schema, as \"#/$defs/NAME\" does",
                schema["$ref"]
            )),
            targets => Ok(targets.unwrap_or_default()),
        }
    }
}

fn listed_parts(schema: &Value) -> impl Iterator<Item = Part<'_>> {
    let names = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
    let length = |keyword| schema[keyword].as_array().map_or(0, Vec::len);
    let indices = 0..length("prefixItems").max(length("items"));
    names.map(|it| Part::Property(Some(it))).chain(indices.map(|it| Part::Item(Some(it))))
}

/// What `schema` could apply to that part of its value, under any draft.
fn schemas_of<'a>(schema: &'a Value, part: Part<'_>) -> Vec<&'a Value> {
    let all = |keywords: &'static [&str]| keywords.iter().filter_map(|it| schema.get(it));
    match part {
        Part::Property(name) => {
            let listed = name.and_then(|name| schema["properties"].get(name));
            (all(&["additionalProperties", "unevaluatedProperties"]).filter(|_| listed.is_none()))
                .chain(listed)
                .chain(members(&schema["patternProperties"]))
                .chain(all(&["propertyNames"]))
                .collect()
        }
        Part::Item(index) => (all(&["prefixItems", "items"]).filter_map(|it| it.get(index?)))
            .chain(all(&["items", "additionalItems", "unevaluatedItems", "contains"]))
            .collect(),
    }
}

/// The items of an array, or the values of an object.
fn members(value: &Value) -> impl Iterator<Item = &Value> {
    let values = value.as_object().into_iter().flat_map(|it| it.values());
    values.chain(value.as_array().into_iter().flatten())
}
