//! An extension's imports. They come from the sources that the host sent, never from the disk.

use std::rc::Rc;

use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::module::Declared;
use rquickjs::{Ctx, Error, Module, Result};

use crate::wire::{Sources, module_path};

#[derive(Clone)]
pub(super) struct Modules(pub(super) Rc<Sources>);

impl Modules {
    pub(super) fn declare<'js>(&self, ctx: &Ctx<'js>, path: &str) -> Result<Module<'js, Declared>> {
        let problem = match self.0.get(path) {
            Some(Ok(source)) => return Module::declare(ctx.clone(), path, source.as_str()),
            Some(Err(problem)) => problem,
            None => "the extension's folder has no such .js or .mjs file",
        };
        Err(Error::new_loading_message(path, problem))
    }
}

impl Resolver for Modules {
    fn resolve<'js>(
        &mut self,
        _: &Ctx<'js>,
        base: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<String> {
        let refuse = |problem| Error::new_resolving_message(base, name, problem);
        if !name.starts_with("./") && !name.starts_with("../") {
            return Err(refuse("an extension imports only its own files, as in \"./util.js\""));
        }
        let folder = base.rsplit_once('/').map_or("", |(folder, _)| folder);
        module_path(&format!("{folder}/{name}"))
            .ok_or_else(|| refuse("it leads out of the extension's folder"))
    }
}

impl Loader for Modules {
    fn load<'js>(
        &mut self,
        ctx: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<Module<'js, Declared>> {
        self.declare(ctx, name)
    }
}
