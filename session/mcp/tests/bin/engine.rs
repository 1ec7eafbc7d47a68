//! The JavaScript engine for this crate's tests, whose own `main` is the test harness.

fn main() {
    tenure_js::init();
}
