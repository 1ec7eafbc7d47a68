//! What background tasks read from Git: listings, blobs and patches. Git is never started.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| tenure_tasks::fuzz::check(input));
