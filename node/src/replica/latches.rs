//! What a leader keeps in memory as the coordinator of transactions.
//!
//! *Latches* queue the coordinators of one key, so that the writers of a hot row take turns and do
//! not abort each other. They are only for speed: conflicts are decided when an entry is applied.
//!
//! The set of *running attempts* is for safety. Whoever asks for an attempt's status waits while it
//! may still propose its commit.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::xxh3_64;

use super::waiting_txns::WaitingTxns;

/// Keys share this many latches, by hash.
const LATCHES: usize = 1_024;

#[derive(Default)]
pub(crate) struct Latches {
    /// Made at first use, since most groups never coordinate.
    by_hash: OnceLock<Vec<tokio::sync::Mutex<()>>>,
    /// By the attempt's id. A token is cancelled when its attempt stops running.
    running: Mutex<HashMap<u64, CancellationToken>>,
    pub waiting: WaitingTxns,
}

impl Latches {
    /// The numbers of the latches of these keys, each once, in the one order in which all must take
    /// them.
    pub fn of_keys<'k>(keys: impl Iterator<Item = &'k [u8]>) -> Vec<usize> {
        let numbers: BTreeSet<_> = keys.map(|key| xxh3_64(key) as usize % LATCHES).collect();
        numbers.into_iter().collect()
    }

    pub fn get(&self, number: usize) -> &tokio::sync::Mutex<()> {
        let all = self.by_hash.get_or_init(|| {
            std::iter::repeat_with(Default::default)
                .take(LATCHES)
                .collect()
        });
        &all[number]
    }

    pub fn begin_attempt(&self, id: u64) {
        self.running.lock().insert(id, CancellationToken::new());
    }

    pub fn end_attempt(&self, id: u64) {
        if let Some(running) = self.running.lock().remove(&id) {
            running.cancel();
        }
    }

    /// Returns at once if the attempt does not run here.
    pub async fn attempt_ended(&self, id: u64) {
        let running = self.running.lock().get(&id).cloned();
        if let Some(running) = running {
            running.cancelled().await;
        }
    }
}
