use tenure_kernel::Handler;

fn main() {
    let _ = Handler::define("math.double").build(|number: i32| async move { Ok(number * 2) });
}
