use tenure_kernel::Context;

fn main() {
    let _ = Context::default();
    let _ = Context::new();
    let _ = Context;
}
