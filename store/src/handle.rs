//! [`Group`]: what other crates may ask of this node's replica of a group.
//!
//! It is a facade over the replica's state and the modules that read it. Nothing here changes a
//! group's rows, which only applying its log and installing a Raft snapshot do.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::watch;
use withy_model::{GroupId, KeyRange, RangePartition, ReplicaId, SnapshotId, Table, TableId};
use withy_proto::peer::{Found, Get, HistoryPage, HistoryRead, Lock, Page, Scan, Sums};
use withy_proto::store::Guards;
use withy_proto::store::{
    AgeHistory, Answer, Change, HistoryState, Operation, Progress, Request, TableKey, TxnRecord,
    TxnStatus, Usage,
};

use crate::engine::Engine;
use crate::error::GroupError;
use crate::group::{GroupMeta, ReplicaState, history, usage};
use crate::raft_types::{LogId, decode_id};
use crate::read;
use crate::txn;
use crate::write::dry_run;
use crate::write::obstacles::{self, Rivals};

/// This node's replica of one Raft group.
pub struct Group {
    pub id: GroupId,
    pub replica: ReplicaId,
    pub(crate) state: ReplicaState,
}

impl Group {
    pub(crate) fn open(
        engine: Arc<dyn Engine>,
        id: GroupId,
        replica: ReplicaId,
    ) -> io::Result<Arc<Self>> {
        let state = ReplicaState::open(engine, id, replica)?;
        Ok(Arc::new(Self { id, replica, state }))
    }

    /// Waits for the entry that is being applied, and lets no state machine that exists apply
    /// another. One that is made later may.
    pub fn stop_applying(&self) {
        self.state.machine_generation.fetch_add(1, Ordering::SeqCst);
        self.state.wait_for_current_entry();
    }

    pub fn meta(&self) -> Arc<GroupMeta> {
        self.state.meta()
    }

    pub fn watch_meta(&self) -> watch::Receiver<Arc<GroupMeta>> {
        self.state.watch_meta()
    }

    /// The last entry that reads see. `None` for a blank replica.
    pub fn applied(&self) -> Option<LogId> {
        self.state.progress.borrow().applied.map(decode_id)
    }

    /// Returns once reads see the entry at `index`.
    pub async fn wait_applied(&self, index: u64) {
        let is_there = |progress: &Progress| progress.applied.is_some_and(|id| id.index >= index);
        let mut progress = self.state.progress.subscribe();
        progress.wait_for(is_there).await.ok();
    }

    /// The last tick.
    pub fn clock(&self) -> u64 {
        self.state.clock()
    }

    /// Whether the group holds request ids. They age only as new entries are applied.
    pub fn remembers_requests(&self) -> bool {
        let progress = self.state.progress.borrow();
        progress.first_record < progress.next_record
    }

    /// Its age, and what that was when it gave the oldest answer that it remembers.
    pub fn ages_ms(&self) -> (u64, Option<u64>) {
        let applying = self.state.applying.lock();
        (applying.progress.age_ms, applying.requests.oldest_age_ms())
    }

    /// The answers that the group remembers of one request. It waits for the entry that is being applied.
    pub fn answers(&self, id: &Bytes, digest: u64) -> io::Result<Vec<Answer>> {
        let requests = self.state.applying.lock().answered(&self.state, id)?;
        let same = requests.into_iter().filter(|it| it.digest == digest);
        Ok(same.flat_map(|it| it.answers).collect())
    }

    /// Whether the lease of some read snapshot has run out.
    pub fn has_expired_pins(&self) -> bool {
        let age_ms = self.state.progress.borrow().age_ms;
        self.meta()
            .pins
            .open
            .iter()
            .any(|pin| pin.expires_ms < age_ms)
    }

    /// Whether a pin has gone since the old versions were last swept.
    pub fn has_stale_versions(&self) -> bool {
        self.state.has_stale_versions.load(Ordering::SeqCst)
    }

    /// What each partition holds of each table, where it holds any rows.
    pub fn usage(&self) -> Vec<Usage> {
        let totals = self.state.usage.lock();
        totals.values().filter(|it| it.rows > 0).copied().collect()
    }

    /// What the whole group holds of each table.
    pub fn table_sizes(&self) -> Vec<Usage> {
        usage::by_table(&self.state.usage.lock())
    }

    /// The size of all rows and local index entries.
    pub fn bytes(&self) -> u64 {
        self.state.bytes()
    }

    /// Reads the rows with the given keys. The caller has passed the group's read barrier, and has
    /// waited for the [intents](Self::pending_writes) on them.
    pub fn get(&self, call: &Get) -> Result<Found, GroupError> {
        read::get(&self.state, call)
    }

    /// Reads this group's part of one page of a scan. The caller prepares as for
    /// [`get`](Self::get).
    pub fn scan(&self, call: &Scan) -> Result<Page, GroupError> {
        read::scan(&self.state, call, None).map(|(page, _)| page)
    }

    /// As [`scan`](Self::scan), but the page ends before the first row that is *due*: it expires at
    /// or before `now`. Also returns the keys of that row and of some more.
    pub fn scan_until_due(&self, call: &Scan, now: i64) -> Result<(Page, Vec<Bytes>), GroupError> {
        read::scan(&self.state, call, Some(now))
    }

    /// False if surely no row of the table is due. It reads only memory.
    pub fn may_have_due(&self, table: TableId, now: i64) -> bool {
        self.state.dues.may_have(table, now)
    }

    /// The keys of up to [`DUE_ROWS`](crate::DUE_ROWS) rows that are due.
    pub fn find_due(&self, table: &Table, now: i64) -> io::Result<Vec<Bytes>> {
        let partitions = || self.meta().partitions_of(table);
        let ReplicaState { dues, engine, .. } = &self.state;
        dues.find(&**engine, table.id(), partitions, now, read::DUE_ROWS)
    }

    /// Those of `keys` that the group owns, and whose rows are due.
    pub fn due_among(&self, table: &Table, keys: Vec<Bytes>, now: i64) -> io::Result<Vec<Bytes>> {
        obstacles::due_among(&self.state, table, keys, now)
    }

    /// The rows that hold the unique terms which operations on a table would take now.
    pub fn rivals(
        &self,
        table: &Table,
        operations: Vec<Operation>,
        atomic: bool,
    ) -> io::Result<Rivals> {
        obstacles::rivals(&self.state, table, operations, atomic)
    }

    /// Reads a page of a table's history. The caller has made the call's promise.
    pub fn history(&self, call: &HistoryRead) -> Result<HistoryPage, GroupError> {
        read::history(&self.state, call)
    }

    pub fn history_state(&self, table: TableId) -> io::Result<HistoryState> {
        self.state.history_state(table)
    }

    /// Whether logging the command would change anything.
    pub fn would_age(&self, command: &AgeHistory) -> io::Result<bool> {
        Ok(history::aging(&self.state, command)?.is_some())
    }

    /// Changes with each entry that reads see.
    pub fn watch_progress(&self) -> watch::Receiver<Progress> {
        self.state.progress.subscribe()
    }

    /// Notes that this replica has applied all that a snapshot at `tick` reads.
    pub fn close_tick(&self, tick: u64) {
        self.state.closed_tick.fetch_max(tick, Ordering::SeqCst);
    }

    /// The snapshot's tick, if every write that it sees is here, in a row or an intent.
    pub fn complete_tick(&self, snapshot: SnapshotId) -> Option<u64> {
        let pinned = || Some(self.meta().pins.keeping(snapshot).first()?.tick);
        let tick = snapshot.tick.or_else(pinned)?;
        let closed_tick = self.state.closed_tick.load(Ordering::SeqCst);
        (tick <= closed_tick.max(self.clock())).then_some(tick)
    }

    /// The homes of the attempts that have intents on these tables.
    pub fn homes_of_intents(&self, tables: &[u32]) -> Vec<TableKey> {
        let every_key =
            |&id: &u32| self.pending_writes(TableId(id), [KeyRange::default()], u64::MAX);
        let locks = tables.iter().flat_map(every_key);
        locks.filter_map(|lock| lock.attempt?.home).collect()
    }

    /// The key at which to split a range so that about `lower_bytes` lie below it. `None` if it has
    /// one row at most.
    pub fn split_point(
        &self,
        range: &RangePartition,
        lower_bytes: u64,
    ) -> io::Result<Option<Vec<u8>>> {
        read::split_point(&*self.state.engine, range, lower_bytes)
    }

    /// Waits for the checksums of an audit. `None` if this replica did not apply that audit itself,
    /// or did so long ago.
    pub async fn sums(&self, audit: u64) -> Option<Sums> {
        self.state.audits.sums(audit).await
    }

    /// What operations would do to global indexes if they were applied together now.
    ///
    /// It may be wrong by the time that they are. Applying checks it by its
    /// [`digest`](crate::digest).
    pub fn dry_run(
        &self,
        request: &Request,
        operations: &[Operation],
    ) -> Result<Vec<Change>, GroupError> {
        dry_run::global_changes(&self.state, request, operations)
    }

    /// The size of the rows that operations would return if they were applied together now.
    pub fn dry_run_returned_bytes(
        &self,
        request: &Request,
        operations: &[Operation],
    ) -> Result<usize, GroupError> {
        dry_run::returned_bytes(&self.state, request, operations)
    }

    /// A [dry run](Self::dry_run) of each of the first operations by itself, for as long as none
    /// depends on how another ends: they share no row and no unique entry. It takes at least one.
    pub fn dry_run_independent(
        &self,
        request: &Request,
        operations: &[Operation],
    ) -> Result<Vec<Vec<Change>>, GroupError> {
        dry_run::independent(&self.state, request, operations)
    }

    /// The intents that would change rows within `spans`, and that may commit at or below `tick`.
    pub fn pending_writes(
        &self,
        table: TableId,
        spans: impl IntoIterator<Item = KeyRange>,
        tick: u64,
    ) -> Vec<Lock> {
        self.state.locks.lock().pending_writes(table, spans, tick)
    }

    /// The intents on single keys of a table, also those that only read.
    pub fn key_locks(&self, table: TableId) -> Vec<Lock> {
        self.state.locks.lock().key_locks(table)
    }

    /// The lock of the large transaction that holds a table whole.
    pub fn table_lock(&self, table: TableId) -> Option<Lock> {
        let locks = self.state.locks.lock();
        locks.tables.get(&table).map(|held| held.lock(table))
    }

    /// The intents of attempts other than `own` that would change what is within the guards.
    pub fn intents_in_guards(
        &self,
        guards: &Guards,
        own: Option<u64>,
    ) -> Result<Vec<Lock>, GroupError> {
        txn::intents_in_guards(&self.state, guards, own)
    }

    /// Whether what is within the guards is as it was at their snapshot. The caller has passed the
    /// read barrier, and has waited for the [intents](Self::intents_in_guards).
    pub fn guards_hold(&self, guards: &Guards) -> Result<bool, GroupError> {
        txn::guards_hold(&self.state, guards)
    }

    /// Returns once the lock's attempt holds none of the lock's keys.
    pub async fn released(&self, lock: &Lock) {
        let mut progress = self.state.progress.subscribe();
        let is_held = || self.state.locks.lock().is_held(lock);
        while is_held() && progress.changed().await.is_ok() {}
    }

    /// `None` unless the attempt has committed, and its transaction record is still here.
    pub fn txn_status(&self, attempt: u64) -> Option<TxnStatus> {
        self.state.locks.lock().status(attempt)
    }

    /// The intents and the transaction records that are older than `age`.
    pub fn lingering(&self, age: Duration) -> (Vec<Lock>, Vec<TxnRecord>) {
        self.state.locks.lock().older_than(age)
    }

    /// How many intents and transaction records there are.
    pub fn unresolved(&self) -> usize {
        let locks = self.state.locks.lock();
        locks.intents.len() + locks.tables.len() + locks.records.len()
    }
}
