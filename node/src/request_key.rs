//! What tells a repeat of a request from another request: its id, and a digest of what it asks.

use bytes::Bytes;
use prost::{Message, Name};
use withy_model::{Error, RequestId, Result, levels};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::host::random_uuid;

#[derive(Clone, Copy)]
pub(crate) struct RequestKey {
    pub id: RequestId,
    digest: u64,
}

impl RequestKey {
    /// A request with no id gets one, so that the node's own retries are safe.
    pub fn new<M: Message + Name>(id: &str, request: &M) -> Result<Self> {
        if id.is_empty() {
            return Ok(Self { id: RequestId(random_uuid()), digest: 0 });
        }
        let id = id.parse().map(RequestId).map_err(|_| Error::invalid("request_id must be a UUID"))?;
        // prost encodes equal messages alike, whatever the client's encoder did.
        Ok(Self { id, digest: xxh3_64_with_seed(&request.encode_to_vec(), xxh3_64(M::NAME.as_bytes())) })
    }

    pub fn id_bytes(self) -> Bytes {
        Bytes::copy_from_slice(self.id.0.as_bytes())
    }

    /// The digest to log in a cluster of this level; 0 is none.
    pub fn digest_at(self, level: u32) -> u64 {
        if level >= levels::REQUEST_DIGESTS.level { self.digest } else { 0 }
    }

    /// As the meta group remembers it.
    pub fn to_record(self, level: u32) -> Bytes {
        match self.digest_at(level) {
            0 => self.id_bytes(),
            digest => [&self.id.0.as_bytes()[..], &digest.to_be_bytes()].concat().into(),
        }
    }

    /// Whether the meta group's records hold this request. Fails if they hold another under its id.
    pub fn is_among(self, records: &[Bytes]) -> Result<bool> {
        match records.iter().find_map(|record| record.strip_prefix(self.id.0.as_bytes())) {
            Some(digest) if !digest.is_empty() && digest != self.digest.to_be_bytes() => Err(RequestId::reused()),
            found => Ok(found.is_some()),
        }
    }
}
