//! Telling clients that a node has many reads under way, so that they send theirs to another replica.

use std::sync::atomic::{AtomicU32, Ordering};

use withy_proto::BUSY_HEADER;

use super::Reply;

/// With fewer, a reply says nothing, and a client goes by its own calls alone.
const MANY: u32 = 32;

#[derive(Default)]
pub(crate) struct ReadsUnderWay(AtomicU32);

pub(super) struct Read<'a>(&'a AtomicU32, u32);

impl ReadsUnderWay {
    pub(super) fn begin(&self) -> Read<'_> {
        Read(&self.0, self.0.fetch_add(1, Ordering::Relaxed))
    }
}

impl Read<'_> {
    pub fn end<T>(self, mut reply: Reply<T>) -> Reply<T> {
        let others = self.1;
        if others >= MANY
            && let Ok(response) = &mut reply
        {
            response.metadata_mut().insert(BUSY_HEADER, others.into());
        }
        reply
    }
}

impl Drop for Read<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}
