//! A large transaction's locks on whole tables, and sending its rows in blocks.
//!
//! Its attempt is *open* at a home while this node renews it. Meanwhile other writers of its tables
//! wait, and readers pass. If this node dies the lease runs out, and the attempt is aborted.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use withy_model::{
    Error, GroupId, PartitionId, Reason, Result, SnapshotId, Table, TableId, Value, block, limits,
};
use withy_proto::peer::txn_step::Kind;
use withy_proto::peer::{Lock, call, reply};
use withy_proto::store::request::Step;
use withy_proto::store::{Attempt, Commit, Guard, Request, Stage, TableKey, TxnStatus};
use withy_store::GroupError;

use super::reads::ReadSet;
use super::writes::{TableWrites, WriteSet};
use super::{conflict, rows, unique};
use crate::cluster::Extent;
use crate::handle::{HandleParts, Lease};
use crate::routing::{AttemptError, RetryState, mismatched, retry};
use crate::txn::steps::OPEN_LEASE;
use crate::txn::{UNSTAGE_TIME, holders};

/// Applying a block holds its group's other writes up, so it is no larger than this.
const BLOCK_BYTES: usize = 512 << 10;
const BLOCK_ROWS: usize = 4_096;
/// How long a transaction waits for the tables that another has locked.
const LOCK_TIME: Duration = Duration::from_secs(60);

/// Dropping it aborts the attempt, unless its commit has begun.
pub(super) struct TableLocks {
    attempt: Attempt,
    /// The tables and global indexes that it has asked for.
    tables: Arc<parking_lot::Mutex<BTreeSet<TableId>>>,
    _open: DropGuard,
}

/// A key and a body, which is empty for a delete.
type Row = (Bytes, Bytes);

fn soon() -> Instant {
    Instant::now() + limits::CALL_TIME
}

fn lost(error: GroupError) -> Error {
    match error {
        GroupError::Failed(error) if error.reason != Reason::SerializationFailure => error,
        GroupError::Locked(_) => conflict("another large transaction has locked a table"),
        GroupError::OtherDefinition => conflict("a table's definition has changed"),
        _ => conflict("the locks on the transaction's tables were lost"),
    }
}

impl TableLocks {
    async fn open(node: &Arc<HandleParts>, home: TableKey, start_micros: u64) -> Result<Self> {
        let attempt = Attempt {
            id: rand::random(),
            // By wait-die it is older than any attempt that locks single keys.
            start_micros: start_micros / 2,
            home: Some(home.clone()),
        };
        let opening = holders::call_home(&node.router, &home, Kind::Open(attempt.clone()), soon());
        opening.await.map_err(lost)?;
        let tables = Arc::<parking_lot::Mutex<BTreeSet<TableId>>>::default();
        let open = CancellationToken::new();
        node.context.spawn(keep_open(
            node.clone(),
            attempt.clone(),
            tables.clone(),
            open.clone(),
        ));
        Ok(Self {
            attempt,
            tables,
            _open: open.drop_guard(),
        })
    }

    /// Locks a transaction's first tables. It holds none while it waits for another's.
    pub async fn take(
        node: &Arc<HandleParts>,
        home: &TableKey,
        start_micros: u64,
        tables: &[TableId],
    ) -> Result<Self> {
        let until = Instant::now() + LOCK_TIME;
        loop {
            let locks = Self::open(node, home.clone(), start_micros).await?;
            match locks.try_add(node, tables).await {
                Err(GroupError::Locked(_)) if Instant::now() < until => drop(locks),
                outcome => return outcome.map(|()| locks).map_err(lost),
            }
            sleep(Duration::from_millis(rand::random_range(20..100))).await;
        }
    }

    pub async fn add(&self, node: &HandleParts, tables: &[TableId]) -> Result<()> {
        self.try_add(node, tables).await.map_err(lost)
    }

    async fn try_add(&self, node: &HandleParts, tables: &[TableId]) -> Result<(), GroupError> {
        self.tables.lock().extend(tables);
        let extents: Vec<_> = tables.iter().copied().map(Extent::whole).collect();
        let step = Kind::Lock(Stage {
            attempt: Some(self.attempt.clone()),
            tables: tables.iter().map(|it| it.0).collect(),
            rows: Bytes::new(),
        });
        holders::call(&node.router, &extents, step, soon())
            .await
            .map(drop)
    }

    pub fn has(&self, table: TableId) -> bool {
        self.tables.lock().contains(&table)
    }

    pub fn tables(&self) -> Vec<u32> {
        self.tables.lock().iter().map(|it| it.0).collect()
    }

    /// Stages all writes, of which none is a delta. Returns the commit that makes them count.
    pub async fn stage(
        &self,
        node: &HandleParts,
        reads: &mut ReadSet,
        writes: &WriteSet,
        lease: &Lease,
    ) -> Result<Commit> {
        let snapshot = lease.snapshot.id;
        let mut same_definitions = Vec::new();
        for table in writes.tables.values().map(|it| &it.table) {
            unique::check_ready(table, lease)?;
            same_definitions.push(Guard {
                table: table.id().0,
                table_version: table.version(),
                ..Guard::default()
            });
        }
        reads.guard_keys();
        let mut tick = snapshot.tick.unwrap_or(0);
        for of_table in writes.tables.values() {
            tick = tick.max(self.stage_table(node, of_table, snapshot).await?);
        }
        Ok(Commit {
            atomic: true,
            guards: reads.guards(Some(snapshot), same_definitions),
            tick,
            attempt: Some(self.attempt.clone()),
            tables: self.tables(),
            ..Commit::default()
        })
    }

    /// Readers wait while staged rows are applied, so the client's next read might else time out.
    pub async fn wait_until_applied(self, node: &HandleParts) {
        let lock = Lock {
            attempt: Some(self.attempt.clone()),
            keys: Vec::new(),
            tables: self.tables(),
        };
        drop(self);
        let until = Instant::now() + UNSTAGE_TIME;
        while node.resolver.resolve_lock(&lock, until).await.is_err() && Instant::now() < until {
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// Stages a table's writes and what they do to its global indexes. Returns the highest tick.
    async fn stage_table(
        &self,
        node: &HandleParts,
        writes: &TableWrites,
        snapshot: SnapshotId,
    ) -> Result<u64> {
        let table = &*writes.table;
        let has_ttl = writes.rows.values().any(|it| it.row.has_ttl);
        let expiry = match table
            .spec()
            .ttl
            .zip(table.expiry_position())
            .filter(|_| has_ttl)
        {
            Some((ttl, position)) => {
                Some((position, self.now(node).await? + ttl.as_micros() as i64))
            }
            None => None,
        };
        let mut rows = Vec::with_capacity(writes.rows.len());
        for (key, pending) in &writes.rows {
            let mut body = pending.row.body.clone().unwrap_or_default();
            if let Some((position, micros)) = expiry.filter(|_| pending.row.has_ttl) {
                let mut row = table.decode_row(key, &body)?;
                row[position] = Value::Timestamp(micros);
                body = table.reencode_body(&row).into();
            }
            rows.push((key.clone(), body));
        }
        let mut tick = 0;
        for (index, entries) in index_entries(node, table, &rows, snapshot).await? {
            if let Some(index) = table.index(index).filter(|_| self.has(index)) {
                let entries = entries.into_iter().collect();
                tick = tick.max(self.send(node, index.entries(), entries).await?);
            }
        }
        Ok(tick.max(self.send(node, table, rows).await?))
    }

    /// A time that most of the home's voters have not passed.
    async fn now(&self, node: &HandleParts) -> Result<i64> {
        let home = self.attempt.home.clone().unwrap_or_default();
        let reply = holders::call_home(&node.router, &home, Kind::Renew(self.attempt.id), soon());
        let now = reply.await.map_err(lost)?.map(|it| it.now_micros);
        now.filter(|&it| it != 0)
            .ok_or_else(|| lost(GroupError::Blocked))
    }

    /// Sends rows in the order in which they are stored, which makes their blocks cheap to apply.
    async fn send(&self, node: &HandleParts, table: &Table, rows: Vec<Row>) -> Result<u64> {
        let view = node.router.view();
        let mut by_group =
            BTreeMap::<Option<GroupId>, BTreeMap<Option<PartitionId>, Vec<Row>>>::new();
        for row in rows {
            let route = view.lookup.route(table, &row.0);
            let partitions = by_group.entry(route.map(|it| it.group)).or_default();
            partitions
                .entry(route.map(|it| it.partition))
                .or_default()
                .push(row);
        }
        let mut sends = Vec::new();
        for partitions in by_group.into_values() {
            sends.push(self.send_in_blocks(
                node,
                table,
                partitions.into_values().flatten().collect(),
            ));
        }
        Ok(try_join_all(sends).await?.into_iter().max().unwrap_or(0))
    }

    async fn send_in_blocks(
        &self,
        node: &HandleParts,
        table: &Table,
        rows: Vec<Row>,
    ) -> Result<u64> {
        let mut rest = &rows[..];
        let mut tick = 0;
        while !rest.is_empty() {
            let mut state = RetryState::new(limits::CALL_TIME);
            let (count, staged_at) =
                retry!(state, self.send_first(node, table, rest, state.deadline))?;
            rest = &rest[count..];
            tick = tick.max(staged_at);
        }
        Ok(tick)
    }

    /// Stages as many of the first rows as lie in one group and fit in a block. Returns their number,
    /// and the block's tick.
    async fn send_first(
        &self,
        node: &HandleParts,
        table: &Table,
        rows: &[Row],
        deadline: Instant,
    ) -> Result<(usize, u64), AttemptError> {
        let view = node.router.view();
        let group_of = |row: &Row| view.lookup.route(table, &row.0).map(|it| it.group);
        let group = group_of(&rows[0]).ok_or_else(AttemptError::unrouted)?;
        let mut block = Vec::new();
        let mut count = 0;
        for row in rows.iter().take(BLOCK_ROWS) {
            if block.len() >= BLOCK_BYTES || group_of(row) != Some(group) {
                break;
            }
            block::push(&mut block, &row.0, &row.1);
            count += 1;
        }
        let request = call::Kind::Write(Request {
            table: table.id().0,
            table_version: table.version(),
            step: Some(Step::Stage(Stage {
                attempt: Some(self.attempt.clone()),
                tables: Vec::new(),
                rows: block.into(),
            })),
            ..Request::default()
        });
        match node.router.call_leader(group, request, deadline).await {
            Ok(reply::Kind::Done(done)) => Ok((count, done.tick)),
            Ok(_) => Err(mismatched().into()),
            Err(error @ (GroupError::OtherDefinition | GroupError::Failed(_))) => {
                Err(lost(error).into())
            }
            Err(error) => Err(AttemptError::Group(group, error)),
        }
    }
}

/// What writing `rows` does to the entries of each global index.
async fn index_entries(
    node: &HandleParts,
    table: &Table,
    rows: &[Row],
    snapshot: SnapshotId,
) -> Result<BTreeMap<TableId, BTreeMap<Bytes, Bytes>>> {
    let mut entries = BTreeMap::<TableId, BTreeMap<Bytes, Bytes>>::new();
    if table.indexes().iter().all(|index| index.is_local()) {
        return Ok(entries);
    }
    for some in rows.chunks(BLOCK_ROWS) {
        let keys: Vec<_> = some.iter().map(|(key, _)| key.clone()).collect();
        let stored = rows::fetch(node, table.id(), &keys, Some(snapshot)).await?;
        for ((key, body), old) in some.iter().zip(&stored.rows) {
            let old = rows::body_of(old)
                .map(|old| stored.table.decode_row(key, &old))
                .transpose()?;
            let new = (!body.is_empty())
                .then(|| table.decode_row(key, body))
                .transpose()?;
            let changes = withy_indexer::changes(table, key, old.as_deref(), new.as_deref());
            for change in changes.into_iter().filter(|it| !it.index.is_local()) {
                // A unique entry that one row gives up may go to another.
                let entry = entries
                    .entry(change.index.id())
                    .or_default()
                    .entry(change.key.into());
                let entry = entry.or_default();
                if let Some(body) = change.body {
                    *entry = body.into();
                }
            }
        }
    }
    Ok(entries)
}

async fn keep_open(
    node: Arc<HandleParts>,
    attempt: Attempt,
    tables: Arc<parking_lot::Mutex<BTreeSet<TableId>>>,
    until: CancellationToken,
) {
    let home = attempt.home.unwrap_or_default();
    let tell =
        |kind| holders::call_home(&node.router, &home, kind, Instant::now() + OPEN_LEASE / 2);
    let renewing = async {
        loop {
            sleep(OPEN_LEASE / 5).await;
            tell(Kind::Renew(attempt.id)).await.ok();
        }
    };
    until.run_until_cancelled(renewing).await;
    // If the home does not say that it was in time, the janitors find out how the attempt ended.
    if let Ok(Some(_)) = tell(Kind::Abandon(attempt.id)).await {
        let aborted = TxnStatus {
            attempt: attempt.id,
            ..TxnStatus::default()
        };
        let tables: Vec<_> = tables.lock().iter().map(|it| it.0).collect();
        holders::unlock(&node.router, &tables, aborted, soon())
            .await
            .ok();
    }
}
