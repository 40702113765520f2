//! Keys, and self-verifying values that show which key they belong to.
//!
//! A value is an 8-byte *stamp*, which its writer chooses, and then pseudo-random bytes that follow
//! from the stamp and the key. So any reader can check any writer's value, and no engine can
//! compress it.

use withy_model::{Error, Result};

pub(crate) const LEAST_BYTES: usize = 16;
pub(crate) const KEY_PREFIX: &str = "user";

/// A key as a number. Ids sort in the same order as their text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(u64);

/// The output function of SplitMix64. No two numbers give the same result.
fn scatter(number: u64) -> u64 {
    let number = (number ^ (number >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ (number >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ (number >> 31)
}

impl Id {
    /// The key with this number. Neighbouring numbers lie far apart, so neither popular keys nor
    /// new ones share a range.
    pub fn new(seed: u64, number: u64) -> Self {
        Self(scatter(scatter(seed).wrapping_add(number)))
    }

    pub fn parse(key: &str) -> Result<Self> {
        let id = key
            .strip_prefix(KEY_PREFIX)
            .and_then(|digits| u64::from_str_radix(digits, 16).ok());
        id.map(Self)
            .ok_or_else(|| Error::internal(format!("the key {key:?} was never written")))
    }

    pub fn key(self) -> String {
        format!("{KEY_PREFIX}{:016x}", self.0)
    }

    /// The value of this key with `stamp`, `bytes` long.
    pub fn value(self, stamp: u64, bytes: usize) -> Vec<u8> {
        let mut value = Vec::with_capacity(bytes + 8);
        value.extend(stamp.to_le_bytes());
        while value.len() < bytes {
            let state = (self.0 ^ scatter(stamp)).wrapping_add(value.len() as u64);
            value.extend(scatter(state).to_le_bytes());
        }
        value.truncate(bytes);
        value
    }

    /// The stamp of `value`, if it is a whole value of this key.
    pub fn check(self, value: &[u8], bytes: usize) -> Result<u64> {
        let stamp = value.first_chunk().map(|stamp| u64::from_le_bytes(*stamp));
        stamp
            .filter(|&stamp| self.value(stamp, bytes) == value)
            .ok_or_else(|| {
                Error::internal(format!(
                    "the key {} has a value that was never written to it",
                    self.key()
                ))
            })
    }

    /// The error for a store that has lost this key.
    pub fn missing(self) -> Error {
        Error::internal(format!("the key {} was written but is missing", self.key()))
    }
}
