//! A replica as openraft's state machine.
//!
//! Applying is synchronous and may block on the disk, so it runs on tokio's blocking threads. Only
//! a small entry of writes is applied inline, on the async worker.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};

use super::Snapshot;
use crate::apply::DecodedEntry;
use crate::faults;
use crate::group::ApplyState;
use crate::handle::Group;
use crate::raft_types::{
    Entry, LogId, Outcome, SnapshotMeta, StoredMembership, Types, entry_bytes,
};
use crate::snapshot::SnapshotData;
use crate::store::Store;

/// An entry of writes up to this size takes less time to apply than to hand to another thread.
const INLINE_BYTES: usize = 32 << 10;
/// How long building a snapshot waits for another's sync of the rows. The logs of evenly loaded
/// groups fill at about the same time, and can then share one.
const SHARED_SYNC_WAIT: Duration = Duration::from_millis(250);

/// Applies a group's committed entries to the store, until [`Group::stop_applying`].
#[derive(Clone)]
pub struct StateMachine {
    store: Arc<Store>,
    group: Arc<Group>,
    /// The group's fencing number when this was made.
    generation: u64,
    synced_end: Arc<AtomicU64>,
    applying_micros: Arc<AtomicU64>,
}

impl StateMachine {
    pub fn new(store: Arc<Store>, group: Arc<Group>) -> Self {
        let synced_end = Arc::new(group.applied().next_index().into());
        Self {
            generation: group.state.machine_generation.load(Ordering::SeqCst),
            synced_end,
            applying_micros: Arc::default(),
            store,
            group,
        }
    }

    /// The entries below this index are in the synced rows, so only they may be cut from the log.
    ///
    /// openraft's own figure can be too high: at a start, it counts the entries that it applies
    /// again as synced.
    pub fn synced_end(&self) -> u64 {
        self.synced_end.load(Ordering::SeqCst)
    }

    /// The time spent applying entries so far. A group applies one at a time, so once that takes
    /// nearly all of the time, the group can go no faster. Bulk loads are left out: they fill one
    /// partition after another, so more groups would not help them.
    pub fn applying_micros(&self) -> u64 {
        self.applying_micros.load(Ordering::Relaxed)
    }

    /// Applies an entry inline if it is quick and no lock is contended, and otherwise on a blocking
    /// thread.
    async fn apply_entry(&self, entry: Entry) -> io::Result<Outcome> {
        let id = entry.log_id;
        let is_small = entry_bytes(&entry) <= INLINE_BYTES;
        let entry = DecodedEntry::decode(entry)?;
        // This comes before any lock, since a snapshot's check for overlap waits for the entry that
        // is being applied.
        while faults::is_enabled() && self.is_held_by_test(&entry) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        let is_quick = is_small && matches!(entry, DecodedEntry::Writes(_));
        // The engine can block on the disk, so at most one async worker is ever inside it.
        if is_quick
            && let Some(_inline) = self.store.inline_apply.try_lock()
            && let Some(mut applying) = self.group.state.applying.try_lock()
        {
            return self.apply_locked(&mut applying, id, entry);
        }
        self.blocking(move |it| it.apply_locked(&mut it.group.state.applying.lock(), id, entry))
            .await
    }

    fn apply_locked(
        &self,
        applying: &mut ApplyState,
        id: LogId,
        entry: DecodedEntry,
    ) -> io::Result<Outcome> {
        let state = &self.group.state;
        if self.generation != state.machine_generation.load(Ordering::SeqCst) {
            return Err(io::Error::other("the replica has stopped"));
        }
        if entry.loads_block() {
            return self.store.applier.apply(state, applying, id, entry);
        }
        let began = Instant::now();
        let outcome = self.store.applier.apply(state, applying, id, entry);
        let micros = began.elapsed().as_micros() as u64;
        self.applying_micros.fetch_add(micros, Ordering::Relaxed);
        outcome
    }

    /// Whether fault injection keeps this entry from being applied for the present.
    fn is_held_by_test(&self, entry: &DecodedEntry) -> bool {
        let point = match entry {
            DecodedEntry::Writes(writes) if !writes.requests.is_empty() => "apply-writes",
            _ if entry.splits_group() => "apply-split",
            _ => return false,
        };
        faults::holds(&self.store.disk.folder, point, self.group.id)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let machine = self.clone();
        tokio::task::spawn_blocking(move || work(&machine)).await?
    }

    fn snapshot(&self) -> Snapshot {
        // The progress and the membership are published together, under this lock.
        let _usage = self.group.state.usage.lock();
        let meta = SnapshotMeta {
            last_log_id: self.group.applied(),
            last_membership: self.group.meta().membership.clone(),
        };
        Snapshot {
            meta,
            snapshot: SnapshotData::Live(self.group.clone()),
        }
    }
}

impl RaftSnapshotBuilder<Types> for StateMachine {
    type SnapshotData = SnapshotData;

    /// The rows are the snapshot, so building one is syncing them. Then the log may be cut.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot();
        self.blocking(|it| it.store.engine.sync_within(SHARED_SYNC_WAIT))
            .await?;
        self.synced_end
            .fetch_max(snapshot.meta.last_log_id.next_index(), Ordering::SeqCst);
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta {
            last_log_id,
            last_membership,
        } = self.snapshot().meta;
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let outcome = self.apply_entry(entry).await?;
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        _meta: &SnapshotMeta,
        data: SnapshotData,
    ) -> io::Result<()> {
        self.blocking(|it| it.store.snapshots.install(&it.group.state, data))
            .await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
