//! The few functions that Rust lends to the prelude, and the prelude's assembly.

use std::cell::RefCell;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;

use rquickjs::context::EvalOptions;
use rquickjs::{Ctx, Exception, Function, Object, Result};

use super::timers::Timers;

/// The file name in the prelude's stack frames, which traces leave out.
const PRELUDE_NAME: &str = "<tenure>";

/// Which globals and inner functions a machine has.
#[derive(Clone, Copy)]
pub(super) enum Prelude {
    Script,
    Extension { max_frame_bytes: usize },
}

impl Prelude {
    /// Each is a function that gets the object of all that came before, and returns what it adds.
    fn parts(self) -> [&'static str; 6] {
        [
            include_str!("prelude/inspect.js"),
            include_str!("prelude/timers.js"),
            include_str!("prelude/abort.js"),
            include_str!("prelude/calls.js"),
            match self {
                Self::Script => include_str!("prelude/host.js"),
                Self::Extension { .. } => include_str!("prelude/extension.js"),
            },
            include_str!("prelude/console.js"),
        ]
    }
}

/// Defines the globals, and returns the prelude's inner functions, which no script can reach.
pub(super) fn install<'js>(
    ctx: &Ctx<'js>,
    door: UnixStream,
    timers: &Rc<RefCell<Timers>>,
    prelude: Prelude,
) -> Result<Object<'js>> {
    let inner = Object::new_proto(ctx.clone(), None)?;
    inner.set("preludeName", PRELUDE_NAME)?;
    let (advice, max_frame_bytes) = match prelude {
        Prelude::Script => {
            ("a script has no modules or system of its own, so use host.call", usize::MAX)
        }
        Prelude::Extension { max_frame_bytes } => {
            ("an extension has no system of its own, so use context.call", max_frame_bytes)
        }
    };
    inner.set("advice", advice)?;
    inner.set("maxFrameBytes", max_frame_bytes as f64)?;

    let send = move |line: String| {
        let fits = line.len() <= max_frame_bytes;
        if fits {
            // A failed write needs no answer: the reader sees the same end, and fails every call.
            drop((&door).write_all(line.as_bytes()));
        }
        fits
    };
    inner.set("send", Function::new(ctx.clone(), send)?)?;
    inner.set("print", Function::new(ctx.clone(), print)?)?;

    let (for_arm, for_disarm) = (Rc::clone(timers), Rc::clone(timers));
    let arm = move |id, ms: u32| for_arm.borrow_mut().arm(id, Duration::from_millis(ms.into()));
    inner.set("arm", Function::new(ctx.clone(), arm)?)?;
    let disarm = move |id| for_disarm.borrow_mut().disarm(id);
    inner.set("disarm", Function::new(ctx.clone(), disarm)?)?;

    for source in prelude.parts() {
        let mut options = EvalOptions::default();
        options.filename = Some(PRELUDE_NAME.to_owned());
        let part: Function<'_> = ctx.eval_with_options(source, options)?;
        let added: Option<Object<'_>> = part.call((inner.clone(),))?;
        for entry in added.iter().flat_map(Object::props::<String, Function<'_>>) {
            let (name, function) = entry?;
            inner.set(name, function)?;
        }
    }
    Ok(inner)
}

fn print(ctx: Ctx<'_>, is_error: bool, text: String) -> Result<()> {
    let bytes = text.as_bytes();
    let written =
        if is_error { io::stderr().write_all(bytes) } else { io::stdout().write_all(bytes) };
    written.map_err(|error| Exception::throw_message(&ctx, &format!("cannot print: {error}")))
}
