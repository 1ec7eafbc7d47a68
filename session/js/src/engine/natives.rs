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

/// Each is a function that gets the object of all that came before, and returns what it adds.
const PRELUDE: [&str; 5] = [
    include_str!("prelude/inspect.js"),
    include_str!("prelude/console.js"),
    include_str!("prelude/timers.js"),
    include_str!("prelude/abort.js"),
    include_str!("prelude/host.js"),
];

/// Defines the globals, and returns the prelude's inner functions, which no script can reach.
pub(super) fn install<'js>(
    ctx: &Ctx<'js>,
    door: UnixStream,
    timers: &Rc<RefCell<Timers>>,
) -> Result<Object<'js>> {
    let inner = Object::new_proto(ctx.clone(), None)?;
    inner.set("preludeName", PRELUDE_NAME)?;

    // A failed write needs no answer: the reader sees the same end, and fails every call.
    let send = move |line: String| drop((&door).write_all(line.as_bytes()));
    inner.set("send", Function::new(ctx.clone(), send)?)?;
    inner.set("print", Function::new(ctx.clone(), print)?)?;

    let (for_arm, for_disarm) = (Rc::clone(timers), Rc::clone(timers));
    let arm = move |id, ms: u32| for_arm.borrow_mut().arm(id, Duration::from_millis(ms.into()));
    inner.set("arm", Function::new(ctx.clone(), arm)?)?;
    let disarm = move |id| for_disarm.borrow_mut().disarm(id);
    inner.set("disarm", Function::new(ctx.clone(), disarm)?)?;

    for source in PRELUDE {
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
