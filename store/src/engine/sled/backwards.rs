//! A reverse scan, made of reads that only go forward.
//!
//! In a reverse scan sled 0.34 guesses the key before a leaf's first, and panics if the guess is
//! too low, as it is among negative integers. So the range is bisected until its top part is small
//! enough to be read whole and reversed in memory.

use std::io;

use withy_model::KeyRange;

use crate::engine::{Pairs, Slice, View};

const CHUNK_PAIRS: usize = 16;
/// A chunk is larger than this only if it is one pair.
const CHUNK_BYTES: usize = 64 << 10;

pub(super) fn range<'a>(view: &'a dyn View, keys: &KeyRange) -> Pairs<'a> {
    let mut reader = Reader {
        view,
        unread: vec![keys.clone()],
        chunk: Vec::new(),
    };
    Box::new(std::iter::from_fn(move || reader.next().transpose()))
}

/// Both lists ascend, and are taken from their ends.
struct Reader<'a> {
    view: &'a dyn View,
    unread: Vec<KeyRange>,
    chunk: Vec<(Slice, Slice)>,
}

impl Reader<'_> {
    fn next(&mut self) -> io::Result<Option<(Slice, Slice)>> {
        while self.chunk.is_empty()
            && let Some(keys) = self.unread.pop()
        {
            if let Some(reached) = self.fill_chunk(&keys)? {
                let upper = self.upper_part(&reached, keys.end)?;
                self.unread.extend([
                    KeyRange {
                        start: keys.start,
                        end: Some(upper.start.clone()),
                    },
                    upper,
                ]);
            }
        }
        Ok(self.chunk.pop())
    }

    /// Reads all of `keys` into the chunk. If they do not fit, it takes none and returns the first
    /// key that did not.
    fn fill_chunk(&mut self, keys: &KeyRange) -> io::Result<Option<Slice>> {
        let mut pairs = Vec::new();
        let mut bytes = 0;
        for pair in self.view.range(keys, false) {
            let (key, value) = pair?;
            bytes += key.len() + value.len();
            if pairs.len() == CHUNK_PAIRS || bytes > CHUNK_BYTES && !pairs.is_empty() {
                return Ok(Some(key));
            }
            pairs.push((key, value));
        }
        self.chunk = pairs;
        Ok(None)
    }

    /// A range that starts at `reached` or above, and holds the last key before `end`.
    fn upper_part(&self, reached: &[u8], mut end: Option<Vec<u8>>) -> io::Result<KeyRange> {
        loop {
            let upper = KeyRange {
                start: middle(reached, end.as_deref()),
                end,
            };
            if upper.start.as_slice() <= reached || upper.is_empty() {
                return Ok(KeyRange {
                    start: reached.to_vec(),
                    ..upper
                });
            }
            if self.view.range(&upper, false).next().transpose()?.is_some() {
                return Ok(upper);
            }
            end = Some(upper.start);
        }
    }
}

/// The mean of two keys that are read as fractions, to as many bytes as `low` has.
fn middle(low: &[u8], high: Option<&[u8]>) -> Vec<u8> {
    let mut sum = low.to_vec();
    let mut carry = 0;
    for (position, byte) in sum.iter_mut().enumerate().rev() {
        let other = high.map_or(u8::MAX, |high| high.get(position).copied().unwrap_or(0));
        [carry, *byte] = (u16::from(*byte) + u16::from(other) + u16::from(carry)).to_be_bytes();
    }
    for byte in &mut sum {
        let lowest_bit = *byte & 1;
        *byte = (carry << 7) | (*byte >> 1);
        carry = lowest_bit;
    }
    sum
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sled_reads_back_through_negative_integers_and_keys_that_only_grow_longer() {
        let database = sled::Config::new().temporary(true).open().unwrap();
        let integer =
            |table: u8, int: i64| [&[table][..], &(int ^ i64::MIN).to_be_bytes()].concat();
        let mut keys: Vec<_> = (0..40)
            .flat_map(|it| (-30..31).map(move |int| integer(it, int)))
            .collect();
        keys.extend(
            [0, 255]
                .into_iter()
                .flat_map(|byte| (1..60).map(move |length| vec![byte; length])),
        );
        keys.sort();
        for key in &keys {
            database.insert(key, &key[..]).unwrap();
        }
        let ends = keys.iter().step_by(97).cloned().map(Some).chain([None]);
        for (end, start) in ends.zip([Vec::new(), integer(3, -1)].into_iter().cycle()) {
            let is_within =
                |key: &&Vec<u8>| **key >= start && end.as_ref().is_none_or(|end| *key < end);
            let expected: Vec<_> = keys.iter().filter(is_within).rev().cloned().collect();
            let found = View::range(&database, &KeyRange { start, end }, true)
                .map(|pair| pair.unwrap().0.to_vec());
            assert_eq!(found.collect::<Vec<_>>(), expected);
        }
    }

    #[test]
    fn a_reader_holds_no_large_row_beside_the_one_that_it_returns() {
        let database = sled::Config::new().temporary(true).open().unwrap();
        for key in 0..20 {
            database.insert([key], vec![key; CHUNK_BYTES]).unwrap();
        }
        let mut reader = Reader {
            view: &database,
            unread: vec![KeyRange::default()],
            chunk: Vec::new(),
        };
        for key in (0..20).rev() {
            assert_eq!(
                (
                    reader.next().unwrap().unwrap().0.to_vec(),
                    reader.chunk.len()
                ),
                (vec![key], 0)
            );
        }
        assert!(reader.next().unwrap().is_none());
    }
}
