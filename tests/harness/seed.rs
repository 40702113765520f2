//! Randomness that can be repeated.

use rand::SeedableRng;
use rand::rngs::StdRng;

/// Seeded from `WITHY_SEED`, or else at random. A failing test shows the seed in its output.
pub fn seeded_rng() -> StdRng {
    let seed: u64 = match std::env::var("WITHY_SEED") {
        Ok(text) => text.parse().expect("WITHY_SEED is a whole number"),
        Err(_) => rand::random(),
    };
    println!("repeat with WITHY_SEED={seed}");
    StdRng::seed_from_u64(seed)
}
