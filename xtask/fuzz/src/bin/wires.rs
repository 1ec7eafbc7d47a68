//! What the host reads from its helpers: a policy engine and an extension's engine.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    tenure::fuzz::check_policy(input);
    tenure_js::fuzz::check_extension(input);
    str::from_utf8(input).into_iter().for_each(tenure_js::fuzz::check_module_path);
});
