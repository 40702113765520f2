//! Values as bytes: order-preserving for keys ([`key`]), compact for stored rows ([`stored`]), and
//! self-describing for batches in requests ([`packed`]). A bulk load sends whole encoded rows in a
//! [`block`].
//!
//! These work on single values and need no table. `Table` has the methods for whole keys and rows.
//! The bytes are part of the stored format and of the API, and golden tests pin them.

pub mod block;
pub mod key;
pub mod packed;
pub mod stored;

/// Takes `LEN` bytes off the front of `input`.
fn take<const LEN: usize>(input: &mut &[u8]) -> Option<[u8; LEN]> {
    let (head, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*head)
}
