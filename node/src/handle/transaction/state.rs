//! [`Transaction`], which a session drives one statement after another.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use withy_model::{Error, Index, KeyRange, Reason, RequestId, Result, SnapshotId, Table, TableId};
use withy_proto::store::{Commit, TableKey};
use withy_store::faults;

use super::claims::Claims;
use super::commit::{self, Receipt};
use super::queue::Places;
use super::reads::{ReadSet, Seen, StatementReads};
use super::staged::TableLocks;
use super::writes::{Delta, NewRow, Pending, WriteSet};
use super::{Setback, conflict, rows, stale_read, unique, validation};
use crate::context::{now_micros, random_uuid};
use crate::handle::lease::{self, Lease};
use crate::handle::{HandleParts, NodeHandle};

type Step<'a, T> = BoxFuture<'a, Result<T, Setback>>;

/// What to do about a row that another transaction holds.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    Queue,
    Fail,
}

/// The write that a key had before a later one.
struct Replaced {
    table: Arc<Table>,
    key: Bytes,
    pending: Option<Pending>,
}

/// Dropping it rolls it back.
pub struct Transaction {
    node: Arc<HandleParts>,
    start_micros: u64,
    /// For a transaction of one statement: the id of its request, or one in its place.
    single: Option<RequestId>,
    /// Opened at the first read that needs it. Every read so far holds at it.
    lease: Option<Arc<Lease>>,
    reads: ReadSet,
    statement_reads: StatementReads,
    writes: WriteSet,
    /// What each write since the first savepoint has replaced.
    undo: Option<Vec<Replaced>>,
    places: Option<Places>,
    locks: Option<TableLocks>,
    /// Whether some reads, or some unique terms of its rows, are not known to hold at the snapshot.
    is_in_doubt: bool,
}

impl Transaction {
    /// A transaction of many statements, whose snapshot covers all tables.
    pub fn begin(node: &NodeHandle) -> Self {
        Self {
            node: node.parts().clone(),
            start_micros: now_micros(),
            single: None,
            lease: None,
            reads: ReadSet::default(),
            statement_reads: StatementReads::default(),
            writes: WriteSet::default(),
            undo: None,
            places: None,
            locks: None,
            is_in_doubt: false,
        }
    }

    /// A transaction of one statement. `id` is that of its [`Receipt`], if it has one.
    pub fn single(node: &NodeHandle, id: Option<RequestId>) -> Self {
        Self {
            single: Some(id.unwrap_or_else(|| RequestId(random_uuid()))),
            ..Self::begin(node)
        }
    }

    /// Forgets all reads and writes, and keeps its age and its places in queues.
    pub fn restart(&mut self) {
        self.lease = None;
        self.locks = None;
        self.is_in_doubt = false;
        self.reads = ReadSet::default();
        self.statement_reads = StatementReads::default();
        self.writes = WriteSet::default();
    }

    pub fn writes(&self) -> &WriteSet {
        &self.writes
    }

    /// Where the queries of the statement at hand note their scans.
    pub fn statement_reads(&self) -> &StatementReads {
        &self.statement_reads
    }

    /// Makes the reads of the statement at hand count, whether it has failed or not.
    pub fn end_statement(&mut self) {
        let reads = std::mem::take(&mut *self.statement_reads.0.lock());
        self.reads.merge(reads);
        if self.lease.is_some() && !self.is_in_doubt && self.reads.has_many_keys() {
            self.reads.widen_keys();
        }
    }

    /// Whether a statement that has ended read rows of the table.
    pub fn has_read(&self, table: TableId) -> bool {
        self.reads.tables().any(|it| it == table)
    }

    /// Whether a read of this key needs no snapshot. The transaction writes the row, so it fails anyway if
    /// the row changes after the read, and it has read no other that the row must agree with.
    pub fn reads_only_own_row(&self, table: TableId, key: &[u8]) -> bool {
        self.writes.get(table, key).is_some() && self.reads.has_none_but(table, key)
    }

    /// Makes the deltas on a key a whole row, as they gave it when they were made, so that reading it takes no
    /// call. A transaction with a snapshot or a savepoint may be a long one, and reads the row afresh.
    pub fn settle_as_tried(&mut self, table: &Arc<Table>, key: &Bytes) {
        if self.lease.is_none()
            && self.undo.is_none()
            && let Some(own) = self.writes.get(table.id(), key)
            && let Some(base) = own.base
        {
            let row = own.row.clone();
            self.reads.add_key(table.id(), key.clone(), base);
            self.write(table, key.clone(), row);
        }
    }

    /// The mark for [`Self::roll_back_to`].
    pub fn savepoint(&mut self) -> usize {
        self.undo.get_or_insert_default().len()
    }

    /// Undoes the writes since a savepoint. What was read since still counts.
    pub fn roll_back_to(&mut self, mark: usize) {
        let undone = self.undo.as_mut().map(|undo| undo.split_off(mark));
        for old in undone.into_iter().flatten().rev() {
            let undone = self.replace(&old.table, old.key.clone(), old.pending);
            // Its statement has told that the row was there, and passed its filters.
            if let Some(base) = undone.and_then(|it| it.base) {
                self.reads.add_key(old.table.id(), old.key, base);
                self.is_in_doubt = true;
            }
        }
    }

    /// Once no savepoint is left.
    pub fn forget_savepoints(&mut self) {
        self.undo = None;
    }

    /// The writes that are kept for savepoints.
    pub fn undo_rows(&self) -> usize {
        self.undo.as_ref().map_or(0, Vec::len)
    }

    pub fn write(&mut self, table: &Arc<Table>, key: Bytes, row: NewRow) {
        self.set(
            table,
            key,
            Pending {
                row,
                ..Pending::default()
            },
        );
    }

    /// Whether the row that it puts under a key is to get its table's time to live.
    pub fn has_ttl(&self, table: TableId, key: &[u8]) -> bool {
        self.writes.get(table, key).is_some_and(|it| it.row.has_ttl)
    }

    /// Replaces or withdraws the write of a key, and returns the one before.
    fn replace(
        &mut self,
        table: &Arc<Table>,
        key: Bytes,
        pending: Option<Pending>,
    ) -> Option<Pending> {
        let old = self.writes.set(table, key.clone(), pending)?;
        if !self.is_locked(table.id()) {
            for filters in unique::given_up(table, &key, &old, self.writes.get(table.id(), &key)) {
                self.reads.add_matches(table.id(), filters);
            }
        }
        Some(old)
    }

    fn set(&mut self, table: &Arc<Table>, key: Bytes, pending: Pending) {
        let old = self.replace(table, key.clone(), Some(pending));
        if let Some(undo) = &mut self.undo {
            let table = table.clone();
            undo.push(Replaced {
                table,
                key,
                pending: old,
            });
        }
    }

    /// Notes a table that a statement is about to write without reading it.
    pub fn use_table(&mut self, table: &Arc<Table>) -> Result<()> {
        self.reads.add_shape(table)
    }

    /// Leaves the unique terms of the statement at hand to the commit, as when their index is not ready.
    pub fn leave_terms_unchecked(&mut self) {
        self.is_in_doubt = true;
    }

    /// Has the commit check that a key has no row, in place of reading it now. Nothing may have been read
    /// before, unless the key was drawn at random.
    pub fn assume_absent(&mut self, table: TableId, key: Bytes) {
        self.statement_reads
            .0
            .lock()
            .add_key(table, key, Seen::Absent);
    }

    /// Has the commit apply a delta, in place of reading its row now. Nothing may be read afterwards.
    pub fn assume_delta(&mut self, table: &Arc<Table>, key: Bytes, delta: Delta) {
        let deltas = vec![delta];
        self.set(
            table,
            key,
            Pending {
                deltas,
                ..Pending::default()
            },
        );
    }

    /// Applies a delta to the row with a key. Returns whether there is one that passes its filters.
    pub fn change<'a>(
        &'a mut self,
        table: &'a Arc<Table>,
        key: Bytes,
        delta: Delta,
    ) -> Step<'a, bool> {
        Box::pin(async move {
            self.reads.add_shape(table)?;
            let own = self.writes.get(table.id(), &key).cloned();
            let is_known = self.reads.keys.contains_key(&(table.id(), key.clone()));
            let is_blind = own.as_ref().map_or(!is_known, |it| !it.deltas.is_empty());
            let keys = std::slice::from_ref(&key);
            if is_blind && self.locks.is_none() {
                let mut pending = match own {
                    Some(own) => own,
                    None => {
                        let stored = self.fetch(table, keys).await?;
                        let mut pending = Pending::default();
                        pending.row.body = rows::body_of(&stored[0]);
                        pending.base = Some(rows::seen(&stored[0]));
                        pending
                    }
                };
                let before = pending.row.body.as_ref();
                // Any other outcome rests on the whole row, so that is read below.
                if let Some(Ok(Some(body))) = before.map(|it| delta.apply(table, &key, it)) {
                    pending.row.body = Some(body);
                    pending.deltas.push(delta);
                    self.set(table, key, pending);
                    return Ok(true);
                }
            }
            let before = self.get(table, keys).await?.pop().flatten();
            let Some(body) = before
                .map(|it| delta.apply(table, &key, &it))
                .transpose()?
                .flatten()
            else {
                return Ok(false);
            };
            let has_ttl = self.has_ttl(table.id(), &key);
            self.write(
                table,
                key,
                NewRow {
                    body: Some(body),
                    has_ttl,
                },
            );
            Ok(true)
        })
    }

    /// The bodies of the rows with these keys, as this transaction sees them. Until it has a
    /// [snapshot](Self::snapshot), each is read as it is now.
    pub fn get<'a>(
        &'a mut self,
        table: &'a Arc<Table>,
        keys: &'a [Bytes],
    ) -> Step<'a, Vec<Option<Bytes>>> {
        Box::pin(async move {
            self.reads.add_shape(table)?;
            let id = table.id();
            if self.reads.has_many_keys() {
                self.snapshot(std::slice::from_ref(table)).await?;
            }
            let is_delta = |key: &&Bytes| {
                self.writes
                    .get(id, key)
                    .is_some_and(|it| !it.deltas.is_empty())
            };
            let blind = keys.iter().filter(is_delta).cloned().collect();
            self.settle(table, blind).await?;
            let is_stored = |key: &&Bytes| self.writes.get(id, key).is_none();
            let wanted: Vec<_> = keys.iter().filter(is_stored).cloned().collect();
            let mut stored = self.fetch(table, &wanted).await?.into_iter();
            let mut bodies = Vec::with_capacity(keys.len());
            for key in keys {
                bodies.push(match self.writes.get(id, key) {
                    Some(own) => own.row.body.clone(),
                    None => {
                        let row = stored.next().unwrap_or_default();
                        self.note(id, key, &row)?;
                        rows::body_of(&row)
                    }
                });
            }
            Ok(bodies)
        })
    }

    /// Adds a stored row to the read set. A locked table's rows cannot change.
    fn note(&self, table: TableId, key: &Bytes, row: &[u8]) -> Result<()> {
        let seen = rows::seen(row);
        let before = self.reads.keys.get(&(table, key.clone()));
        if before.is_some_and(|&it| it != seen && it != Seen::AtSnapshot) {
            return Err(stale_read());
        }
        if !self.is_locked(table) {
            self.statement_reads
                .0
                .lock()
                .add_key(table, key.clone(), seen);
        }
        Ok(())
    }

    fn snapshot_id(&self) -> Option<SnapshotId> {
        self.lease.as_ref().map(|lease| lease.snapshot.id)
    }

    async fn fetch(&mut self, table: &Arc<Table>, keys: &[Bytes]) -> Result<Vec<Bytes>, Setback> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        if self.lease.is_some() {
            self.snapshot(std::slice::from_ref(table)).await?;
        }
        match rows::fetch(&self.node, table.id(), keys, self.snapshot_id()).await {
            Ok(fetched) if fetched.table.version() == table.version() => Ok(fetched.rows),
            Err(error) if error.reason != Reason::TableNotFound => Err(error.into()),
            _ => Err(Setback::Again),
        }
    }

    /// Turns the deltas on some keys into whole rows, since those are about to be read.
    async fn settle(&mut self, table: &Arc<Table>, keys: Vec<Bytes>) -> Result<(), Setback> {
        let stored = self.fetch(table, &keys).await?;
        for (key, row) in keys.into_iter().zip(stored) {
            let deltas = self
                .writes
                .get(table.id(), &key)
                .map(|it| it.deltas.clone());
            let mut body = rows::body_of(&row);
            for delta in deltas.into_iter().flatten() {
                body = body.and_then(|it| delta.apply(table, &key, &it).ok().flatten());
            }
            if body.is_none() {
                return Err(conflict(
                    "another transaction has changed a row that this one updated",
                )
                .into());
            }
            self.reads
                .add_key(table.id(), key.clone(), rows::seen(&row));
            self.write(
                table,
                key,
                NewRow {
                    body,
                    has_ttl: false,
                },
            );
        }
        Ok(())
    }

    /// Gets ready for a query of these tables: returns the snapshot, and makes its writes there whole.
    pub fn before_query<'a>(&'a mut self, tables: &'a [Arc<Table>]) -> Step<'a, Arc<Lease>> {
        Box::pin(async move {
            let lease = self.snapshot(tables).await?;
            for table in tables {
                let own = self
                    .writes
                    .of(table.id())
                    .into_iter()
                    .flat_map(|it| &it.rows);
                let blind = own.filter(|(_, it)| !it.deltas.is_empty());
                let blind = blind.map(|(key, _)| key.clone()).collect();
                self.settle(table, blind).await?;
            }
            Ok(lease)
        })
    }

    /// The snapshot, if it has been opened.
    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.lease.as_ref()
    }

    /// The snapshot, which is opened or moved forward unless it covers these tables.
    pub fn snapshot<'a>(&'a mut self, tables: &'a [Arc<Table>]) -> Step<'a, Arc<Lease>> {
        Box::pin(async move {
            for table in tables {
                self.reads.add_shape(table)?;
            }
            match &self.lease {
                Some(lease) if tables.iter().all(|it| lease.has(it.id())) => Ok(lease.clone()),
                _ => Ok(self.widen(tables).await?),
            }
        })
    }

    async fn widen(&mut self, tables: &[Arc<Table>]) -> Result<Arc<Lease>> {
        // What this statement has read so far must hold at the new snapshot too.
        self.statement_reads.add_free_terms();
        self.end_statement();
        let ids = lease::readable_ids(&self.node.meta.view(), tables.iter());
        self.advance(ids).await
    }

    /// Moves to a new snapshot that covers `ids`, provided that all reads hold there.
    async fn advance(&mut self, mut ids: BTreeSet<TableId>) -> Result<Arc<Lease>> {
        let written = self.writes.tables.values().map(|it| &it.table);
        ids.extend(lease::readable_ids(&self.node.meta.view(), written));
        let locked = self
            .locks
            .as_ref()
            .map(TableLocks::tables)
            .unwrap_or_default();
        let is_whole = self.single.is_none();
        ids.extend(self.reads.tables());
        let kept = self.lease.iter().flat_map(|lease| lease.ids()).collect();
        let opening = lease::open_for_transaction(&self.node, ids, kept, is_whole, locked);
        let lease = Arc::new(opening.await.map_err(|error| match error.reason {
            Reason::TableChanged => conflict(error),
            _ => error,
        })?);
        let earlier = self.snapshot_id();
        validation::check(&self.node, &mut self.reads, earlier, lease.snapshot.id).await?;
        for writes in self.writes.tables.values() {
            unique::check(&self.node, writes, &lease).await?;
        }
        self.is_in_doubt = false;
        self.lease = Some(lease.clone());
        Ok(lease)
    }

    /// Drops what the statement at hand has read, and moves to the present.
    pub fn start_over(&mut self) -> BoxFuture<'_, Setback> {
        Box::pin(async move {
            self.statement_reads = StatementReads::default();
            if self.reads.is_empty() && self.writes.rows() == 0 {
                self.lease = None;
                return Setback::Again;
            }
            let read = self.reads.tables().collect();
            self.advance(read)
                .await
                .map_or_else(Setback::Failed, |_| Setback::Again)
        })
    }

    /// The key of the row that has each term of a unique index, as this transaction sees it.
    pub fn holders<'a>(
        &'a mut self,
        table: &'a Arc<Table>,
        index: &'a Index,
        terms: &'a [KeyRange],
    ) -> Step<'a, Vec<Option<Bytes>>> {
        Box::pin(async move {
            let mut found = self.stored_holders(table, index, terms).await?;
            if let Some(own) = self.writes.of(table.id()) {
                for (holder, term) in found.iter_mut().zip(terms) {
                    *holder = own.holder(index, term).or(holder.take());
                }
            }
            if !self.is_locked(table.id()) {
                let free = terms.iter().zip(&found).filter(|it| it.1.is_none());
                let free = free.map(|(term, _)| (table.id(), unique::rows_with(index, term)));
                self.statement_reads.0.lock().free_terms.extend(free);
            }
            Ok(found)
        })
    }

    /// As [`Self::holders`], of only the stored rows that this transaction does not replace.
    fn stored_holders<'a>(
        &'a mut self,
        table: &'a Arc<Table>,
        index: &'a Index,
        terms: &'a [KeyRange],
    ) -> Step<'a, Vec<Option<Bytes>>> {
        Box::pin(async move {
            if terms.is_empty() {
                return Ok(Vec::new());
            }
            let snapshot = match &self.lease {
                Some(lease) if lease.has(index.id()) => lease.snapshot.id,
                _ => self.widen(std::slice::from_ref(table)).await?.snapshot.id,
            };
            let mut found = rows::holders(&self.node, table.id(), index, terms, snapshot).await?;
            let own = self.writes.of(table.id());
            for holder in &mut found {
                holder.take_if(|key| own.is_some_and(|it| it.replaces(key)));
                if let Some(key) = holder.clone().filter(|_| !self.is_locked(table.id())) {
                    self.statement_reads
                        .0
                        .lock()
                        .add_key(table.id(), key, Seen::AtSnapshot);
                }
            }
            Ok(found)
        })
    }

    /// Takes the rows that a statement is about to change or to lock, and sees that they are still as
    /// it read them. `found` says for each key whether it had a row.
    pub fn claim<'a>(
        &'a mut self,
        table: &'a Arc<Table>,
        keys: &'a [Bytes],
        found: &'a [bool],
        wait: Wait,
    ) -> Step<'a, ()> {
        Box::pin(async move {
            let is_locked = self.is_locked(table.id());
            // A statement that is about to commit has no need to show that it holds rows.
            if keys.is_empty() || (is_locked && self.single.is_some()) {
                return Ok(());
            }
            // Whoever has locked tables must not wait for one that may be waiting for those.
            let may_wait = wait == Wait::Queue && self.locks.is_none();
            let claims = self.claims();
            if may_wait {
                claims.wait_for(table.id(), keys).await?;
            } else if !claims.take_at_once(table.id(), keys).await && wait == Wait::Fail {
                let message = format!("another transaction holds a row of {}", table.name());
                return Err(Error::new(Reason::LockHeld, message).into());
            }
            if !is_locked
                && claims
                    .are_current(table.id(), keys, found)
                    .await?
                    .contains(&false)
            {
                return Err(self.start_over().await);
            }
            Ok(())
        })
    }

    /// Takes the first `most` of some rows that no other transaction holds, and that are still as the
    /// snapshot has them. Returns their places among `keys`, and whether it met one that has changed.
    pub fn claim_free<'a>(
        &'a mut self,
        table: TableId,
        keys: &'a [Bytes],
        most: usize,
    ) -> BoxFuture<'a, Result<(Vec<usize>, bool)>> {
        Box::pin(self.claims().take_free(table, keys, most))
    }

    fn claims(&mut self) -> Claims<'_> {
        Claims {
            tick: self.snapshot_id().and_then(|it| it.tick),
            places: self.places.get_or_insert_with(|| Places::new(&self.node)),
            node: &self.node,
            reads: &self.statement_reads,
            writes: &self.writes,
        }
    }

    pub fn has_locks(&self) -> bool {
        self.locks.is_some()
    }

    pub fn is_locked(&self, table: TableId) -> bool {
        self.locks.as_ref().is_some_and(|locks| locks.has(table))
    }

    /// Locks tables, and all that it writes, against other writers. Then it moves to the present, so
    /// the statement at hand must start again.
    pub fn lock(&mut self, mut tables: Vec<Arc<Table>>) -> Step<'_, ()> {
        Box::pin(async move {
            tables.extend(self.writes.tables.values().map(|it| it.table.clone()));
            let view = self.node.meta.view();
            let mut ids = BTreeSet::new();
            for table in &tables {
                let global = table.indexes().iter().filter(|it| !it.is_local());
                ids.extend(global.map(Index::id).filter(|&id| !view.was_dropped(id)));
                ids.insert(table.id());
            }
            let ids = Vec::from_iter(ids);

            match &self.locks {
                Some(locks) => locks.add(&self.node, &ids).await?,
                None => {
                    let home =
                        commit::anchor(self.single.unwrap_or_else(|| RequestId(random_uuid())))?;
                    self.locks =
                        Some(TableLocks::take(&self.node, &home, self.start_micros, &ids).await?);
                }
            }
            self.statement_reads = StatementReads::default();
            self.advance(lease::readable_ids(&view, tables.iter()))
                .await?;
            self.before_query(&tables).await.map(drop)
        })
    }

    /// Commits, and returns the receipt that counts. After an error it is as good as
    /// [restarted](Self::restart), and only `OUTCOME_UNKNOWN` may have written anything.
    pub fn commit(&mut self, receipt: Option<Receipt>) -> BoxFuture<'_, Result<Option<Bytes>>> {
        Box::pin(async move {
            self.end_statement();
            let outcome = self.try_commit(receipt).await;
            self.restart();
            outcome
        })
    }

    /// The result that was remembered under a receipt's id before the table `name` got a new shape,
    /// which may have given the receipt another home.
    pub fn recall<'a>(
        &'a self,
        name: &'a str,
        receipt: &'a Receipt,
    ) -> BoxFuture<'a, Result<Option<Bytes>>> {
        Box::pin(commit::recall(&self.node, name, receipt))
    }

    /// The result that is remembered under a receipt's id, if one is. It records nothing.
    pub fn look_up(&self, receipt: Receipt) -> BoxFuture<'_, Result<Option<Bytes>>> {
        Box::pin(async move {
            let home = commit::anchor(self.single.unwrap_or(receipt.id))?;
            commit::look_up(&self.node, home, receipt, self.start_micros).await
        })
    }

    async fn try_commit(&mut self, receipt: Option<Receipt>) -> Result<Option<Bytes>> {
        if self.reads.is_torn {
            return Err(stale_read());
        }
        // Only an ordinary commit has a condition for each key, and checks unique terms.
        let is_ordinary =
            self.writes.rows() > 0 && self.locks.is_none() && !self.reads.has_many_keys();
        if self.is_in_doubt && !is_ordinary && self.lease.is_some() {
            self.advance(self.reads.tables().collect()).await?;
            self.end_statement();
        }
        let mut commit = Commit {
            atomic: true,
            ..Commit::default()
        };
        let mut home = match receipt.as_ref().map(|it| (&it.home, it.id)) {
            Some((Some((table, key)), _)) => Some(TableKey {
                table: table.0,
                key: key.clone(),
            }),
            Some((None, id)) => Some(commit::anchor(self.single.unwrap_or(id))?),
            None => None,
        };
        let mut operations = Vec::new();
        if self.writes.rows() == 0 {
            // Its place in the serial order is its snapshot's, so there is nothing to check.
            if self.lease.is_none() && self.reads.keys.len() > 1 {
                self.advance(self.reads.tables().collect()).await?;
            }
            self.locks = None;
        } else if let Some(staged) = self.stage().await? {
            commit = staged;
            home = commit.attempt.as_ref().and_then(|it| it.home.clone());
        } else {
            let snapshot = self.snapshot_id();
            validation::learn_versions(&self.node, &mut self.reads, snapshot).await?;
            commit.guards = self
                .reads
                .guards(snapshot, Vec::new())
                .filter(|_| !faults::is_planted("unchecked-span"));
            commit.tick = commit.guards.as_ref().map_or(0, |it| it.snapshot_tick);
            operations = commit::operations(std::mem::take(&mut self.reads), &self.writes);
        }
        let first = operations.first().map(|it| (it.table, &it.key));
        if let Some(home) = home.filter(|it| first != Some((it.table, &it.key))) {
            operations.insert(0, commit::check(home, None));
        }
        if operations.is_empty() {
            return Ok(None);
        }
        let receipt =
            commit::send(&self.node, operations, commit, receipt, self.start_micros).await?;
        if let Some(locks) = self.locks.take() {
            self.restart();
            locks.wait_until_applied(&self.node).await;
        }
        Ok(receipt)
    }

    /// The commit of its staged rows, if it has locked their tables.
    async fn stage(&mut self) -> Result<Option<Commit>> {
        if self.locks.is_none() {
            return Ok(None);
        }
        // A savepoint may have brought deltas back.
        let tables: Vec<_> = self
            .writes
            .tables
            .values()
            .map(|it| it.table.clone())
            .collect();
        let lease = match self.before_query(&tables).await {
            Ok(lease) => lease,
            Err(Setback::Failed(error)) => return Err(error),
            Err(Setback::Again) => return Err(conflict("a table's definition has changed")),
        };
        let Some(locks) = &self.locks else {
            return Ok(None);
        };
        locks
            .stage(&self.node, &mut self.reads, &self.writes, &lease)
            .await
            .map(Some)
    }
}
