use tenure_kernel::{Context, Handler};

fn bypass(handler: Handler, cx: Context) {
    handler(cx.clone(), ());
    let _ = handler.0;
}

fn main() {}
