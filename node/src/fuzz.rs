//! What must hold of page tokens whatever a client sends. `fuzz/` drives this, and so does a test.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};

use crate::gateway::page_token;

/// A token that opens does so for one request alone, and its position survives being sealed again.
pub fn page_tokens(input: &[u8]) {
    for token in [
        String::from_utf8_lossy(input).into_owned(),
        BASE64_URL_SAFE_NO_PAD.encode(input),
    ] {
        let Ok(Some(position)) = page_token::open(0, &token) else {
            continue;
        };
        assert!(page_token::open(1, &token).is_err());
        assert_eq!(
            page_token::open(0, &page_token::seal(0, 0, position.clone())),
            Ok(Some(position))
        );
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn they_hold_of_random_input(rest in proptest::collection::vec(0..28u8, 0..6)) {
        page_tokens(&[&[8, 1, 26, rest.len() as u8], &rest[..]].concat());
    }
}
