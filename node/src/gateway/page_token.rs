//! The tokens that a client holds between two pages.
//!
//! A token is a position among keys, so the node keeps no state for it, any node can go on from it,
//! and it outlives splits and moves. It also has a hash of its request, and opens for no other.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use prost::Message;
use withy_model::{Error, Result, limits};
use withy_proto::peer::{PageToken, Position};

const FORMAT: u32 = 1;
/// More than the longest key of an index entry, with its escapes.
const LONGEST_CUT_BYTES: usize = 12 * limits::KEY_BYTES;

/// `changed_at` is that of the table's lineage, so that the next page can keep to its shape.
pub(crate) fn seal(request_hash: u64, changed_at: u64, position: Position) -> String {
    let token = PageToken {
        format: FORMAT,
        scan: request_hash,
        position: Some(position),
        changed_at,
    };
    BASE64_URL_SAFE_NO_PAD.encode(token.encode_to_vec())
}

fn decode(token: &str) -> Option<PageToken> {
    PageToken::decode(&*BASE64_URL_SAFE_NO_PAD.decode(token).ok()?).ok()
}

/// What the token was sealed with. `None` at the start, and for one that will not open.
pub(super) fn changed_at(token: &str) -> Option<u64> {
    decode(token)
        .filter(|it| it.format == FORMAT)
        .map(|it| it.changed_at)
}

/// An empty token is the start, which has no position.
pub(crate) fn open(request_hash: u64, token: &str) -> Result<Option<Position>> {
    if token.is_empty() {
        return Ok(None);
    }
    match decode(token) {
        Some(PageToken {
            format: FORMAT,
            scan,
            position: Some(position),
            ..
        }) if scan == request_hash
            && position
                .cut
                .as_ref()
                .is_none_or(|cut| cut.len() <= LONGEST_CUT_BYTES) =>
        {
            Ok(Some(position))
        }
        _ => Err(Error::invalid(
            "the cursor or page token is not from this request, or its table was dropped since",
        )),
    }
}
