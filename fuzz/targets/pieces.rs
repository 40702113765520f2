#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| withy_transfer::fuzz::pieces(input));
