//! What a leader does before it logs writes to a table whose rows may expire: it turns each time to
//! live into a time, and expires the due rows that the writes would meet.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, timeout};
use withy_indexer::owner_of;
use withy_model::{GroupId, Table, TableId, Value, stored};
use withy_proto::peer::{Get, call, reply};
use withy_proto::store::operation::Action;
use withy_proto::store::request::Step;
use withy_proto::store::{Operation, Request, update};
use withy_store::is_bare;
use withy_store::{GroupError, GroupMeta, Rivals};

use crate::context::blocking;
use crate::replica::Replica;
use crate::routing::{Router, mismatched};
use crate::txn::Writer;
use crate::txn::conflicts::{CONTENDED, wait_for_rows};

/// A prepare's attempt may hold a lock that an expiry needs. It gives its locks up after this long.
const PREPARE_TIME: Duration = Duration::from_secs(1);

pub(in crate::txn) async fn prepare(
    writer: &Writer,
    replica: &Replica,
    request: &mut Request,
    deadline: Instant,
) -> Result<(), GroupError> {
    let meta = replica.group.meta();
    let tables = expiring_tables(&meta, request);
    if request.operations.iter().any(|it| it.ttl_micros != 0) {
        let now = writer.expirer.clocks.now(&meta.descriptor).await?.latest;
        stamp_all(&meta, request, now)?;
    }
    for table in tables {
        let clearing = Box::pin(clear_the_way(writer, replica, request, table, deadline));
        match request.step {
            Some(Step::Prepare(_)) => {
                timeout(PREPARE_TIME, clearing).await.or(Err(CONTENDED))??
            }
            _ => clearing.await?,
        }
    }
    Ok(())
}

/// The id and the version of an operation's table.
fn table_of(request: (u32, u32), operation: &Operation) -> (TableId, u32) {
    match operation.table {
        0 => (TableId(request.0), request.1),
        own => (TableId(own), operation.table_version),
    }
}

/// The tables of the operations that could see a row which is due.
fn expiring_tables<'a>(meta: &'a GroupMeta, request: &Request) -> Vec<&'a Arc<Table>> {
    let sees_row =
        |it: &&Operation| !matches!(it.action, None | Some(Action::Expire(_))) && !is_bare(it);
    let mut tables: Vec<&Arc<Table>> = Vec::new();
    for operation in request.operations.iter().filter(sees_row) {
        let (id, _) = table_of((request.table, request.table_version), operation);
        if let Some(table) = meta.tables.get(&id)
            && table.expiry_position().is_some()
            && table.stage().has_name()
            && !tables.iter().any(|known| known.id() == id)
        {
            tables.push(table);
        }
    }
    tables
}

/// All rows of a request count their time from one `now`, in whichever group they lie.
fn stamp_all(meta: &GroupMeta, request: &mut Request, now: i64) -> Result<(), GroupError> {
    let shared = (request.table, request.table_version);
    for operation in request
        .operations
        .iter_mut()
        .filter(|it| it.ttl_micros != 0)
    {
        let (id, version) = table_of(shared, operation);
        let table = meta.tables.get(&id).filter(|it| it.version() == version);
        let table = table.ok_or(GroupError::OtherDefinition)?;
        let position = table.expiry_position().ok_or(GroupError::OtherDefinition)?;
        let expiry = Value::Timestamp(now + std::mem::take(&mut operation.ttl_micros) as i64);
        match &mut operation.action {
            Some(Action::Put(body)) => {
                let mut row = table.decode_row(&operation.key, body)?;
                row[position] = expiry;
                *body = table.reencode_body(&row).into();
            }
            Some(Action::Update(update)) => update.changes.push(update::Change {
                position: position as u32,
                value: Some(expiry.into()),
                ..update::Change::default()
            }),
            _ => return Err(mismatched().into()),
        }
    }
    Ok(())
}

/// Expires the due rows at the request's keys of one table, and those that hold its unique terms.
async fn clear_the_way(
    writer: &Writer,
    replica: &Replica,
    request: &Request,
    table: &Arc<Table>,
    deadline: Instant,
) -> Result<(), GroupError> {
    let shared = (request.table, request.table_version);
    let is_on_table = |it: &&Operation| table_of(shared, it) == (table.id(), table.version());
    let operations = || request.operations.iter().filter(is_on_table);
    let Writer {
        expirer, resolver, ..
    } = writer;
    // An intent may hold a row that is committed and due already.
    let own = match &request.step {
        Some(Step::Prepare(attempt)) => Some(attempt),
        _ => None,
    };
    let keys = operations().map(|it| (table.id(), &it.key));
    wait_for_rows(resolver, replica, own, keys, deadline).await?;
    let due_by = expirer.due_by(replica, table.id(), Duration::ZERO).await?;
    if let Some(due_by) = &due_by {
        let keys = operations().map(|it| it.key.clone()).collect();
        expirer
            .expire_among(replica, due_by, keys, deadline)
            .await?;
    }
    // A term of a global index may be held by a row of any group.
    let meta = replica.group.meta();
    let may_be_held =
        due_by.is_some() || !meta.owns_whole(table.id()) || replica.group.unresolved() > 0;
    if !may_be_held || table.unique_indexes().next().is_none() {
        return Ok(());
    }
    let find = {
        let group = replica.group.clone();
        let table = table.clone();
        let operations = operations().cloned().collect();
        let atomic = request.step.is_some();
        move || group.rivals(&table, operations, atomic)
    };
    let Rivals { rows, entries } = blocking(find).await.map_err(|_| GroupError::Blocked)?;
    let keys = rows.iter().map(|key| (table.id(), key));
    wait_for_rows(resolver, replica, own, keys, deadline).await?;
    if let Some(due_by) = &expirer.due_by(replica, table.id(), Duration::ZERO).await? {
        expirer
            .expire_among(replica, due_by, rows, deadline)
            .await?;
    }
    let mut holders = BTreeSet::new();
    for index in table.indexes() {
        let own = entries.iter().filter(|(id, _)| *id == index.id().0);
        let keys = own.map(|(_, key)| key.clone()).collect();
        for (key, entry) in get(&expirer.router, index.entries(), keys, deadline).await? {
            holders.insert(owner_of(index, &key, stored::split(&entry)?.1)?.into());
        }
    }
    // To read a row expires it, if it is due.
    get(&expirer.router, table, holders, deadline).await?;
    Ok(())
}

/// The keys that have rows, each with its stored row.
async fn get(
    router: &Router,
    table: &Table,
    keys: BTreeSet<Bytes>,
    deadline: Instant,
) -> Result<Vec<(Bytes, Bytes)>, GroupError> {
    let view = router.view();
    let mut by_group = BTreeMap::<GroupId, Vec<Bytes>>::new();
    for key in keys {
        // An index with no group is being created or dropped.
        if let Some(route) = view.lookup.route(table, &key) {
            by_group.entry(route.group).or_default().push(key);
        }
    }
    let mut found = Vec::new();
    let mut calls = Vec::from_iter(by_group);
    while let Some((group, mut keys)) = calls.pop() {
        let call = call::Kind::Get(Get {
            table: table.id().0,
            table_version: table.version(),
            keys: keys.clone(),
            ..Get::default()
        });
        match router.call_leader(group, call, deadline).await {
            Ok(reply::Kind::Found(reply)) => found.extend(keys.into_iter().zip(reply.rows)),
            Ok(_) => return Err(mismatched().into()),
            // The rows are too large for one reply.
            Err(GroupError::Failed(_)) if keys.len() > 1 => {
                calls.push((group, keys.split_off(keys.len() / 2)));
                calls.push((group, keys));
            }
            Err(GroupError::OtherDefinition) if table.index_of().is_some() => {}
            Err(error @ (GroupError::Failed(_) | GroupError::Locked(_))) => return Err(error),
            Err(_) => return Err(GroupError::Blocked),
        }
    }
    found.retain(|(_, row)| !row.is_empty());
    Ok(found)
}
