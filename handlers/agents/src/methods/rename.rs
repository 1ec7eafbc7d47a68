//! `agent.rename`.

use schemars::JsonSchema;
use serde::Deserialize;
use tenure_kernel::Error;

use super::observe::View;
use super::{Call, Short};
use crate::Id;
use crate::catalog::{Catalog, Relationship};
use crate::shared::Shared;
use crate::store::Records;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Params {
    /// A child's id or name. Default: yourself.
    target: Option<Short>,
    /// Unique among its siblings.
    name: String,
}

pub(super) async fn rename(Call { shared, cx, me }: Call, params: Params) -> Result<View, Error> {
    let Params { target, name } = params;
    shared.open(&cx).await?;
    let relationship = target.as_ref().map(|_| Relationship::Child);
    let id = match target {
        Some(target) => shared.catalog().select(&me.id, &target.0, relationship)?.1.id.clone(),
        None => me.id.clone(),
    };
    check(&shared.catalog(), &id, &name)?;
    let records = shared.store.lock().await;
    let effect = move || {
        write(&shared, records, &id, name)?;
        Ok(View::of(&shared, relationship, shared.catalog().live(&id)?))
    };
    cx.blocking_effect(effect).await?
}

/// The agent's parent and its present name, if it may take `name`.
fn check(catalog: &Catalog, id: &Id, name: &str) -> Result<(Id, String), Error> {
    let agent = catalog.caller(id)?;
    let Some(parent) = agent.parent() else {
        let message = "only a subagent of this host can be renamed; name one as `target`";
        return Err(Error::failed("not_renamable", message));
    };
    if agent.name != name {
        catalog.check_name(catalog.caller(parent)?, name)?;
    }
    Ok((parent.clone(), agent.name.clone()))
}

/// The agent holds both names while its record is written, so that neither outcome can collide.
fn write(shared: &Shared, mut records: Records, id: &Id, name: String) -> Result<(), Error> {
    let mut catalog = shared.catalog();
    let (parent, old) = check(&catalog, id, &name)?;
    if old == name {
        return Ok(());
    }
    catalog.live(&parent)?.children.by_name.insert(name.clone(), id.clone());
    let leftover = catalog.leftover_named(&parent, &name);
    drop(catalog);

    let written = records.run(|it| it.rename(id, &name, leftover.as_ref()));

    let mut catalog = shared.catalog();
    let is_renamed = written.is_ok() && catalog.get(id).is_some();
    if let Some(parent) = catalog.get_mut(&parent) {
        parent.children.release(if is_renamed { &old } else { &name }, id);
    }
    written?;
    leftover.iter().for_each(|leftover| drop(catalog.remove(leftover, shared.limits())));
    catalog.get_mut(id).into_iter().for_each(|agent| agent.name.clone_from(&name));
    Ok(())
}
