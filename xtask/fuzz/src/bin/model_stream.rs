//! Server-sent events, and the assembly of a model's reply from them.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tenure_llm::fuzz::check(input));
