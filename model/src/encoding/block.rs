//! A block: the encoded rows that a bulk load sends, logs and stores as one piece.
//!
//! Each row is its [key](super::key) and then its [body](super::stored), both after their length as
//! a varint. A block is cheapest to store if it is sorted by partition and then by key, and overlaps
//! no other.

use super::stored::{put_varint, take_varint};
use crate::{Error, Result};

/// Appends a row.
pub fn push(block: &mut Vec<u8>, key: &[u8], body: &[u8]) {
    for part in [key, body] {
        put_varint(part.len() as u128, block);
        block.extend_from_slice(part);
    }
}

/// The key and the body of each row. It ends after the first error.
pub fn rows(mut block: &[u8]) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
    std::iter::from_fn(move || {
        if block.is_empty() {
            return None;
        }
        let row = take_part(&mut block).zip(take_part(&mut block));
        if row.is_none() {
            block = &[];
        }
        Some(row.ok_or_else(|| Error::invalid("the block ends in the middle of a row")))
    })
}

fn take_part<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_varint(input)?).ok()?;
    input.split_off(..length)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_gives_its_rows_back_and_a_cut_one_ends_in_an_error() {
        let mut block = Vec::new();
        push(&mut block, b"k", b"");
        push(&mut block, b"ey", b"body");
        assert_eq!(block, b"\x01k\x00\x02ey\x04body");
        let whole: Vec<_> = rows(&block).map(Result::unwrap).collect();
        assert_eq!(whole, [(&b"k"[..], &b""[..]), (b"ey", b"body")]);
        for end in 4..block.len() {
            let cut: Vec<_> = rows(&block[..end]).map(|row| row.is_ok()).collect();
            assert_eq!(cut, [true, false]);
        }
    }
}
