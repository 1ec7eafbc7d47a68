//! The JSON-RPC door's scanner and messages.

#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [_, limit, bytes @ ..] = input else { return };
    tenure::fuzz::check_line(bytes, usize::from(limit % 8));
});
