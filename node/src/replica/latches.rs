//! What a leader keeps in memory as the coordinator of transactions.
//!
//! *Latches* queue the coordinators of one key, so that the writers of a hot row take turns and do
//! not abort each other. They are only for speed: conflicts are decided when an entry is applied.
//!
//! The set of *running attempts* is for safety. Whoever asks for an attempt's status waits while it
//! may still propose its commit. An *open* attempt is a running one that another node is staging: it
//! has a lease, and no tick yet.

use std::collections::{BTreeSet, HashMap};
use std::sync::OnceLock;

use parking_lot::Mutex;
use tokio::time::Instant;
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
    /// By the attempt's id: the term in which it was opened, and the end of its lease.
    open: Mutex<HashMap<u64, (u64, Instant)>>,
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

    /// Opens an attempt, unless it runs already. Returns whether it did.
    pub fn open_attempt(&self, id: u64, term: u64, until: Instant) -> bool {
        let mut running = self.running.lock();
        let is_new = !running.contains_key(&id);
        if is_new {
            running.insert(id, CancellationToken::new());
            self.open.lock().insert(id, (term, until));
        }
        is_new
    }

    /// Returns false unless the attempt is open, and was opened in this term.
    pub fn renew_attempt(&self, id: u64, term: u64, until: Instant) -> bool {
        let mut open = self.open.lock();
        let own = open
            .get_mut(&id)
            .filter(|(opened_in, _)| *opened_in == term);
        own.map(|(_, end)| *end = until).is_some()
    }

    /// The end of an open attempt's lease.
    pub fn open_until(&self, id: u64) -> Option<Instant> {
        self.open.lock().get(&id).map(|(_, until)| *until)
    }

    /// Takes an open attempt over, and returns its term. It runs until the caller ends it.
    pub fn take_open(&self, id: u64) -> Option<u64> {
        self.open.lock().remove(&id).map(|(term, _)| term)
    }

    /// Returns at once if the attempt does not run here.
    pub async fn attempt_ended(&self, id: u64) {
        let running = self.running.lock().get(&id).cloned();
        if let Some(running) = running {
            running.cancelled().await;
        }
    }
}
