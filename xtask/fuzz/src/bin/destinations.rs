//! Hosts and URLs, and the rules that name them. Nothing is connected to.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| tenure_net::fuzz::check(input));
