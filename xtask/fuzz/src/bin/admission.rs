//! The HTTP listener's checks of `Host`, `Origin` and the token.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| tenure_http::fuzz::check(input));
