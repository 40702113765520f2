//! The idempotency key of a request: its id, and a digest of what it asks.
//!
//! A group remembers both for a time. The same id with the same digest is a retry, and gets the
//! first answer again. The same id with another digest is refused.

use bytes::Bytes;
use withy_model::{RequestId, Result, levels};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::context::random_uuid;

#[derive(Clone, Copy)]
pub(crate) struct RequestKey {
    pub id: RequestId,
    /// `None` if the node drew the id, which no other request can then have.
    digest: Option<u64>,
}

impl RequestKey {
    /// `content` must give equal bytes for equal requests of that `kind`. A request with no id gets
    /// one, so that the node's own retries are safe.
    pub fn new(id: Option<RequestId>, kind: &str, content: impl FnOnce() -> Vec<u8>) -> Self {
        let digest = id.map(|_| xxh3_64_with_seed(&content(), xxh3_64(kind.as_bytes())));
        let id = id.unwrap_or_else(|| RequestId(random_uuid()));
        Self { id, digest }
    }

    /// Whether a client gave the id, and so may have sent the request before.
    pub fn is_clients(self) -> bool {
        self.digest.is_some()
    }

    pub fn id_bytes(self) -> Bytes {
        Bytes::copy_from_slice(self.id.0.as_bytes())
    }

    /// The digest to log, if a cluster of this level logs one.
    pub fn digest_at(self, level: u32) -> Option<u64> {
        self.digest
            .filter(|_| level >= levels::REQUEST_DIGESTS.level)
    }

    /// The form in which the meta group remembers the request.
    pub fn to_record(self, level: u32) -> Bytes {
        match self.digest_at(level) {
            None => self.id_bytes(),
            Some(digest) => [&self.id.0.as_bytes()[..], &digest.to_be_bytes()]
                .concat()
                .into(),
        }
    }

    /// Whether the meta group's records hold this request. Fails if they hold another under its id.
    pub fn is_among(self, records: &[Bytes]) -> Result<bool> {
        let id = self.id.0.as_bytes();
        let Some(recorded) = records.iter().find_map(|record| record.strip_prefix(id)) else {
            return Ok(false);
        };
        if recorded.is_empty()
            || self
                .digest
                .is_some_and(|digest| recorded == digest.to_be_bytes())
        {
            Ok(true)
        } else {
            Err(RequestId::reused())
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn key(id: u128, content: &str) -> RequestKey {
        RequestKey::new(Some(RequestId(Uuid::from_u128(id))), "drop", || {
            content.into()
        })
    }

    #[test]
    fn a_retry_is_known_and_another_request_under_its_id_is_refused() {
        let records = [key(1, "orders").to_record(levels::OWN)];
        assert_eq!(key(1, "orders").is_among(&records), Ok(true));
        assert_eq!(key(2, "orders").is_among(&records), Ok(false));
        assert_eq!(key(1, "towns").is_among(&records), Err(RequestId::reused()));
    }

    #[test]
    fn the_first_level_records_the_id_alone() {
        assert_eq!(
            key(1, "orders").to_record(levels::FIRST),
            key(1, "orders").id_bytes()
        );
    }
}
