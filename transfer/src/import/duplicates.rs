//! Finds duplicate keys among any number of rows, by sorting their hashes.
//!
//! Hashes have 128 bits, so the chance that two of a billion keys share one is under 10^-20.

use std::io;

use xxhash_rust::xxh3::xxh3_128;

use withy_client::sort::Sorter;

const HASH_BYTES: usize = 16;

/// The first line whose key is an earlier line's.
#[derive(Debug, PartialEq)]
pub(super) struct Duplicate {
    pub line: u64,
    pub earlier_line: u64,
    /// How many lines repeat a key in all.
    pub count: u64,
}

/// It sorts each key's hash followed by its line number in big-endian, which groups equal keys and
/// orders their lines.
#[derive(Default)]
pub(super) struct DuplicateFinder(Sorter);

fn big_endian(bytes: &[u8]) -> u128 {
    bytes
        .iter()
        .fold(0, |number, &byte| number << 8 | u128::from(byte))
}

impl DuplicateFinder {
    pub fn add(&mut self, key: &[u8], line: u64) -> io::Result<()> {
        self.0
            .push([&xxh3_128(key).to_be_bytes(), &line.to_be_bytes()], &[])
    }

    /// Calls `found` with each line that repeats a key, and the first line that has that, in no order.
    pub fn each(self, mut found: impl FnMut(u64, u64)) -> io::Result<()> {
        let mut first = None;
        self.0.finish()?.merge(|entry, _| {
            let (hash, line) = entry.split_at(HASH_BYTES);
            let (hash, line) = (big_endian(hash), big_endian(line) as u64);
            match first {
                Some((earlier_hash, earlier_line)) if earlier_hash == hash => {
                    found(line, earlier_line)
                }
                _ => first = Some((hash, line)),
            }
            true
        })
    }

    /// Returns the first duplicate in the order of lines.
    pub fn first(self) -> io::Result<Option<Duplicate>> {
        let mut earliest: Option<(u64, u64)> = None;
        let mut count = 0;
        self.each(|line, earlier_line| {
            let lines = (line, earlier_line);
            earliest = Some(earliest.map_or(lines, |known| known.min(lines)));
            count += 1;
        })?;
        Ok(earliest.map(|(line, earlier_line)| Duplicate {
            line,
            earlier_line,
            count,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_among(keys: impl Iterator<Item = u32>) -> Option<Duplicate> {
        let mut finder = DuplicateFinder(Sorter::new(std::env::temp_dir(), 4_096));
        for (key, line) in keys.zip(1..) {
            finder.add(&key.to_be_bytes(), line).unwrap();
        }
        finder.first().unwrap()
    }

    #[test]
    fn finds_the_first_repeat_across_spilled_runs() {
        assert_eq!(first_among(0..1_000), None);
        let keys = (0..500).chain([300, 7, 300]).chain(500..1_000).chain([999]);
        assert_eq!(
            first_among(keys),
            Some(Duplicate {
                line: 501,
                earlier_line: 301,
                count: 4
            })
        );
    }
}
