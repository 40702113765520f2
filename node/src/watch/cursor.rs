//! Cursors: places in a table's changes, as clients hold them.
//!
//! In URL-safe base64: whether initial rows are left (1), the table (4), the tick (8), the key, and a
//! checksum (4) that is seeded with the cluster's id.

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::{Buf, Bytes};
use withy_model::{ClusterId, Error, Result, TableId};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Place;

const HEAD_BYTES: usize = 13;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Cursor {
    pub table: TableId,
    /// What comes next is the row at `place.key`, or above, of the snapshot at `place.tick`.
    pub is_initial: bool,
    pub place: Place,
}

fn checksum(cluster: ClusterId, bytes: &[u8]) -> [u8; 4] {
    (xxh3_64_with_seed(bytes, cluster.0.as_u64_pair().1) as u32).to_be_bytes()
}

impl Cursor {
    pub fn to_text(&self, cluster: ClusterId) -> String {
        let mut bytes = Vec::with_capacity(HEAD_BYTES + self.place.key.len() + 4);
        bytes.push(self.is_initial.into());
        bytes.extend(self.table.0.to_be_bytes());
        bytes.extend(self.place.tick.to_be_bytes());
        bytes.extend(&self.place.key);
        bytes.extend(checksum(cluster, &bytes));
        BASE64_URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn from_text(text: &str, cluster: ClusterId) -> Result<Self> {
        let malformed = || Error::invalid("that is not a cursor of a watch on this cluster");
        let bytes = BASE64_URL_SAFE_NO_PAD
            .decode(text)
            .map_err(|_| malformed())?;
        let (mut body, sum) = bytes.split_last_chunk().ok_or_else(malformed)?;
        if body.len() < HEAD_BYTES || body.len() > 1 << 15 || *sum != checksum(cluster, body) {
            return Err(malformed());
        }
        let is_initial = body.get_u8() != 0;
        let table = TableId(body.get_u32());
        let tick = u64::try_from(body.get_i64()).map_err(|_| malformed())?;
        let key = Bytes::copy_from_slice(body);
        Ok(Self {
            table,
            is_initial,
            place: Place { tick, key },
        })
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_cursor_reads_back_whole_and_on_its_own_cluster_only() {
        let cluster = ClusterId(Uuid::from_u128(7));
        let cursor = Cursor {
            table: TableId(3),
            is_initial: true,
            place: Place {
                tick: 99,
                key: "some key".into(),
            },
        };
        let text = cursor.to_text(cluster);
        assert_eq!(Cursor::from_text(&text, cluster), Ok(cursor));
        assert!(Cursor::from_text(&text, ClusterId(Uuid::from_u128(8))).is_err());
        for length in 0..text.len() {
            assert!(Cursor::from_text(&text[..length], cluster).is_err());
        }
    }
}
