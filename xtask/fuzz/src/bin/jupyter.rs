//! ZMTP frames, signed Jupyter messages, and the envelopes of host requests.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tenure_jupyter::fuzz::check(input));
