#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| withy_store::fuzz::log_entries(input));
