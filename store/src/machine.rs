//! A group as openraft's state machine.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::{LogIdOptionExt, RaftSnapshotBuilder};

use crate::apply::Work;
use crate::group::Ledger;
use crate::raft::{self, LogId, Outcome, Snapshot, SnapshotMeta, StoredMembership, Types};
use crate::{Group, SnapshotData, Store};

/// An entry of writes up to this size takes less time to apply than to hand to another thread.
const INLINE_BYTES: usize = 32 << 10;
/// The logs of evenly loaded groups fill at about the same time, and can then share one sync of the rows.
const SYNC_PATIENCE: std::time::Duration = std::time::Duration::from_millis(250);

#[derive(Clone)]
pub struct Machine {
    store: Arc<Store>,
    group: Arc<Group>,
    generation: u64,
    synced_end: Arc<AtomicU64>,
}

impl Machine {
    pub fn new(store: Arc<Store>, group: Arc<Group>) -> Self {
        let synced_end = Arc::new(group.applied().next_index().into());
        Self { generation: group.generation.load(Ordering::SeqCst), synced_end, store, group }
    }

    /// The entries below this index are in the synced rows, so only they may be cut from the log.
    ///
    /// Raft's own figure can be too high: it takes all that it applies again at a start for synced.
    pub fn synced_end(&self) -> u64 {
        self.synced_end.load(Ordering::SeqCst)
    }

    fn apply_one(&self, ledger: &mut Ledger, id: LogId, work: Work) -> io::Result<Outcome> {
        if self.generation != self.group.generation.load(Ordering::SeqCst) {
            return Err(io::Error::other("the replica has stopped"));
        }
        self.store.apply(&self.group, ledger, id, work)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let machine = self.clone();
        tokio::task::spawn_blocking(move || work(&machine)).await?
    }

    fn snapshot(&self) -> Snapshot {
        // The two are published together, under this lock.
        let _usage = self.group.usage.lock();
        let meta =
            SnapshotMeta { last_log_id: self.group.applied(), last_membership: self.group.shape().membership.clone() };
        Snapshot { meta, snapshot: SnapshotData::Live(self.group.clone()) }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = SnapshotData;

    /// The rows are the snapshot, so building one is syncing them. Then the log may be cut.
    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let snapshot = self.snapshot();
        self.blocking(|it| it.store.engine.sync_within(SYNC_PATIENCE)).await?;
        self.synced_end.fetch_max(snapshot.meta.last_log_id.next_index(), Ordering::SeqCst);
        Ok(snapshot)
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let SnapshotMeta { last_log_id, last_membership } = self.snapshot().meta;
        Ok((last_log_id, last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let (id, is_small) = (entry.log_id, raft::size_of(&entry) <= INLINE_BYTES);
            let work = Work::decode(entry)?;
            // Before any lock, since a snapshot's check for overlap waits for the entry that is being applied.
            #[cfg(feature = "faults")]
            while crate::faults::holds_apply(&self.store.folder, &work, self.group.id) {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            let is_quick = is_small && matches!(work, Work::Writes(_));
            // The engine can block on the disk, so at most one async worker is ever inside it.
            let inline =
                match is_quick.then(|| self.store.inline.try_lock().zip(self.group.ledger.try_lock())).flatten() {
                    Some((_inline, mut ledger)) => Ok(self.apply_one(&mut ledger, id, work)),
                    None => Err(work),
                };
            let outcome = match inline {
                Ok(outcome) => outcome?,
                Err(work) => self.blocking(move |it| it.apply_one(&mut it.group.ledger.lock(), id, work)).await?,
            };
            if let Some(responder) = responder {
                responder.send(outcome);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _meta: &SnapshotMeta, data: SnapshotData) -> io::Result<()> {
        self.blocking(|it| it.store.install(&it.group, data)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(Some(self.snapshot()).filter(|snapshot| snapshot.meta.last_log_id.is_some()))
    }
}
