//! The state in memory of one replica, and how it is read from the engine.
//!
//! Applying an entry holds the lock on the [`ApplyState`] from start to end. Reads
//! do without it, by optimistic validation: they check that the [`GroupMeta`] is the same before
//! and after. For that, new metadata is published before any row that the old one owned is cleared
//! or handed on.
//!
//! Whoever needs the apply lock takes it before any other lock of the same replica.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::watch;
use withy_model::{GroupId, KeyRange, ReplicaId, TableId};
use withy_proto::store::Stage;
use withy_proto::store::record::Answered;
use withy_proto::store::{GroupState, HistoryState, Progress, Record, Usage};

use super::GroupMeta;
use super::audit::Audits;
use super::dues::Dues;
use super::feed::Feeds;
use super::locks::LockTable;
use super::locks::TableIntent;
use super::recent::RecentWrites;
use super::request_index::RequestIndex;
use super::usage::{Slot, Usages, slot_of};
use crate::engine::{Batch, Engine, delete, put};
use crate::error::{damaged, decode};
use crate::keys::{self, Part};

/// This node's replica of one group.
pub(crate) struct ReplicaState {
    pub id: GroupId,
    pub replica: ReplicaId,
    pub engine: Arc<dyn Engine>,
    /// The apply lock.
    pub applying: Mutex<ApplyState>,
    /// The totals. New metadata is published under this lock, so that the two change together.
    pub usage: Mutex<Usages>,
    meta: watch::Sender<Arc<GroupMeta>>,
    /// The progress that readers see, which is published after the rest of an entry.
    pub progress: watch::Sender<Progress>,
    /// The clock, raised before an entry's rows are in the engine. So no view has a later tick.
    pub stamped: AtomicU64,
    /// Every write up to this tick is known to be here, in a row or an intent. So is every one up
    /// to the clock.
    pub closed_tick: AtomicU64,
    /// Whether some old versions may be of use to no pin.
    pub has_stale_versions: AtomicBool,
    pub feeds: Feeds,
    pub dues: Dues,
    pub recent: Mutex<RecentWrites>,
    pub locks: Mutex<LockTable>,
    pub audits: Audits,
    /// A fencing number: only a state machine that was made under the present one may apply
    /// entries.
    pub machine_generation: AtomicU64,
}

/// The state that only applying needs.
#[derive(Default)]
pub(crate) struct ApplyState {
    /// It includes the entry that is being applied.
    pub progress: Progress,
    pub requests: RequestIndex,
    /// The slots whose totals have changed since their last checkpoint.
    pub dirty_slots: BTreeSet<Slot>,
}

impl ApplyState {
    /// What the applied entries have answered under a request id.
    pub fn answered(&self, group: &ReplicaState, id: &Bytes) -> io::Result<Vec<Answered>> {
        let mut requests = Vec::new();
        for number in self.requests.candidates(id, self.progress.first_record) {
            let stored = group.engine.get(&keys::write_record(group.id, number))?;
            let stored = stored.ok_or_else(|| damaged("a record of request ids is missing"))?;
            let record: Record = decode(&*stored)?;
            requests.extend(record.requests.into_iter().filter(|it| it.id == id));
        }
        Ok(requests)
    }

    /// Marks the slots whose totals differ between `old` and `new` for the next checkpoint.
    pub fn mark_dirty(&mut self, old: &Usages, new: &Usages) {
        if old == new {
            return;
        }
        for slot in old.keys().chain(new.keys()) {
            if old.get(slot) != new.get(slot) {
                self.dirty_slots.insert(*slot);
            }
        }
    }

    /// Writes the totals of the dirty slots under their own keys. One that `usage` lacks is
    /// removed.
    pub fn checkpoint_usage(&mut self, group: GroupId, usage: &Usages, batch: &mut Batch) {
        for (table, partition) in std::mem::take(&mut self.dirty_slots) {
            let key = keys::usage(group, table, partition);
            match usage.get(&(table, partition)) {
                Some(total) => put(batch, key, total),
                None => delete(batch, key),
            }
        }
        self.progress.first_uncounted_record = self.progress.next_record;
    }
}

impl ReplicaState {
    pub fn open(engine: Arc<dyn Engine>, id: GroupId, replica: ReplicaId) -> io::Result<Self> {
        let state = Self {
            id,
            replica,
            engine,
            applying: Mutex::default(),
            usage: Mutex::default(),
            meta: watch::Sender::default(),
            progress: watch::Sender::default(),
            stamped: AtomicU64::new(0),
            closed_tick: AtomicU64::new(0),
            has_stale_versions: AtomicBool::new(false),
            feeds: Feeds::default(),
            dues: Dues::default(),
            recent: Mutex::default(),
            locks: Mutex::default(),
            audits: Audits::default(),
            machine_generation: AtomicU64::new(0),
        };
        state.load(&mut state.applying.lock())?;
        Ok(state)
    }

    /// Reads the state from the engine and publishes it. With no stored `GroupState` the replica is
    /// blank, whatever other keys of it are still to be cleared.
    pub fn load(&self, applying: &mut ApplyState) -> io::Result<()> {
        *applying = ApplyState::default();
        self.feeds.end_all();
        self.closed_tick.store(0, Ordering::SeqCst);
        self.has_stale_versions.store(true, Ordering::SeqCst);
        let Some(stored) = self.read_one::<GroupState>(Part::State)? else {
            self.publish(applying, GroupMeta::default(), Usages::new());
            return Ok(());
        };
        let mut meta = GroupMeta::decode(stored, self.read_all(Part::Tables)?)?;
        meta.cluster = self.read_one(Part::Cluster)?.map(Arc::new);
        applying.progress = self
            .read_one::<Progress>(Part::Progress)?
            .unwrap_or_default();
        let mut usage = Usages::new();
        for total in self.read_all::<Usage>(Part::Usage)? {
            usage.insert(slot_of(&total), total);
        }
        self.replay_write_records(applying, &mut usage)?;
        self.load_locks()?;
        *self.recent.lock() = RecentWrites::starting_at(applying.progress.clock);
        self.publish(applying, meta, usage);
        self.dues.forget();
        Ok(())
    }

    /// Indexes the request ids of the write records, and brings the checkpointed totals up to date
    /// from them.
    fn replay_write_records(
        &self,
        applying: &mut ApplyState,
        usage: &mut Usages,
    ) -> io::Result<()> {
        let span = KeyRange::prefix(&keys::part(self.id, Part::WriteRecords));
        for pair in self.engine.view().range(&span, false) {
            let (key, value) = pair?;
            let number = keys::last_number(&key);
            let record = decode::<Record>(&*value)?;
            applying.requests.remember(number, &record);
            if number >= applying.progress.first_uncounted_record {
                for total in record.usage {
                    applying.dirty_slots.insert(slot_of(&total));
                    usage.insert(slot_of(&total), total);
                }
            }
        }
        Ok(())
    }

    /// Replaces the lock table with what the engine holds.
    pub fn load_locks(&self) -> io::Result<()> {
        let intents = self.read_all(Part::Intents)?;
        let records = self.read_all(Part::TxnRecords)?;
        let mut locks = LockTable::new(intents, records);
        let staged = KeyRange::prefix(&keys::part(self.id, Part::Staged));
        for pair in self.engine.view().range(&staged, false) {
            let (key, value) = pair?;
            let table = keys::table_of_staged(&key);
            // A table's lock comes before its blocks.
            if let Some(held) = locks.tables.get_mut(&table) {
                held.add_block(keys::last_number(&key));
            } else {
                let attempt = decode::<Stage>(&*value)?.attempt.unwrap_or_default();
                locks.tables.insert(table, TableIntent::new(attempt));
            }
        }
        *self.locks.lock() = locks;
        Ok(())
    }

    fn read_all<M: prost::Message + Default>(&self, part: Part) -> io::Result<Vec<M>> {
        let span = KeyRange::prefix(&keys::part(self.id, part));
        let mut messages = Vec::new();
        for pair in self.engine.view().range(&span, false) {
            let (_, value) = pair?;
            messages.push(decode(&*value)?);
        }
        Ok(messages)
    }

    fn read_one<M: prost::Message + Default>(&self, part: Part) -> io::Result<Option<M>> {
        Ok(self.read_all(part)?.into_iter().next())
    }

    /// Shows readers new totals, metadata and progress, in that order and under the totals' lock.
    pub fn publish(&self, applying: &ApplyState, mut meta: GroupMeta, usage: Usages) {
        let mut totals = self.usage.lock();
        *totals = usage;
        meta.layout = Arc::default();
        self.stamped
            .store(applying.progress.clock, Ordering::SeqCst);
        self.meta.send_replace(Arc::new(meta));
        self.progress.send_replace(applying.progress);
    }

    /// Shows readers metadata that differs from the present one only in its pins.
    pub fn publish_pins(&self, meta: GroupMeta) {
        self.meta.send_replace(Arc::new(meta));
    }

    pub fn meta(&self) -> Arc<GroupMeta> {
        self.meta.borrow().clone()
    }

    pub fn watch_meta(&self) -> watch::Receiver<Arc<GroupMeta>> {
        self.meta.subscribe()
    }

    /// Runs `read` again until the metadata, but for its pins, stays the same from its start to its
    /// end.
    pub fn with_stable_meta<T>(&self, read: impl Fn(&GroupMeta) -> T) -> T {
        loop {
            let meta = self.meta();
            let result = read(&meta);
            if Arc::ptr_eq(&meta.layout, &self.meta.borrow().layout) {
                return result;
            }
        }
    }

    /// Returns once the entry that is being applied, if there is one, is published.
    pub fn wait_for_current_entry(&self) {
        let _applying = self.applying.lock();
    }

    /// The new half of a split has none stored, and has every change that it made.
    pub fn history_state(&self, table: TableId) -> io::Result<HistoryState> {
        let stored = self.engine.get(&keys::history_state(self.id, table))?;
        decode(stored.as_deref().unwrap_or_default())
    }

    /// The last tick that readers see.
    pub fn clock(&self) -> u64 {
        self.progress.borrow().clock
    }

    /// The size of all rows and local index entries.
    pub fn bytes(&self) -> u64 {
        self.usage.lock().values().map(|total| total.bytes).sum()
    }
}
