//! A participant's steps for a large transaction: locking whole tables, staging blocks of rows, and
//! applying them once it has committed.
//!
//! A table's lock keeps new writes and intents out. The leader waits for the intents that were there
//! before, so by the time that a block is staged, the table's rows stand still. The transaction has
//! checked its constraints against those, and nothing refuses a staged row.

use std::io;

use bytes::Bytes;
use withy_model::{Error, Reason, TableId, block, stored};
use withy_proto::peer::Done;
use withy_proto::store::{Operation, Request, Stage, TxnStatus};

use crate::engine::{delete, put};
use crate::error::{GroupError, damaged, decode};
use crate::group::locks::TableIntent;
use crate::keys;
use crate::write::{EntryWriter, RequestResult, Target};

/// A table's lock, with what the entry has done so far.
fn holder(writer: &EntryWriter<'_>, table: TableId) -> Option<TableIntent> {
    match writer.effects.table_intents.get(&table) {
        Some(changed) => changed.clone(),
        None => writer.group.locks.lock().tables.get(&table).cloned(),
    }
}

pub(crate) fn stage(
    writer: &mut EntryWriter<'_>,
    request: &Request,
    stage: &Stage,
) -> Result<Done, GroupError> {
    if stage.rows.is_empty() {
        lock(writer, stage)
    } else {
        add_block(writer, request, stage)
    }
}

fn lock(writer: &mut EntryWriter<'_>, stage: &Stage) -> Result<Done, GroupError> {
    let attempt = stage.attempt.clone().unwrap_or_default();
    let mut free = Vec::new();
    for table in stage.tables.iter().copied().map(TableId) {
        let known = writer.meta.tables.get(&table);
        if !known.is_some_and(|it| it.stage().takes_writes()) {
            return Err(GroupError::OtherDefinition);
        }
        match holder(writer, table) {
            Some(held) if held.attempt.id == attempt.id => {}
            Some(held) => return Err(GroupError::Locked(Some(Box::new(held.lock(table))))),
            None => free.push(table),
        }
    }
    for table in free {
        put(writer.batch, keys::staged(writer.group.id, table, 0), stage);
        let held = TableIntent::new(attempt.clone());
        writer.effects.table_intents.insert(table, Some(held));
    }
    Ok(Done::default())
}

fn add_block(
    writer: &mut EntryWriter<'_>,
    request: &Request,
    stage: &Stage,
) -> Result<Done, GroupError> {
    let table = writer
        .meta
        .table_to_write(request.table, request.table_version)?;
    for row in block::rows(&stage.rows) {
        writer.meta.partition_of(table, row?.0)?;
    }
    let own = holder(writer, table.id()).filter(|it| Some(&it.attempt) == stage.attempt.as_ref());
    let Some(mut held) = own else {
        let message = "the transaction has lost its lock on a table";
        return Err(Error::new(Reason::SerializationFailure, message).into());
    };
    let tick = writer.next_tick(0);
    put(
        writer.batch,
        keys::staged(writer.group.id, table.id(), tick),
        stage,
    );
    held.add_block(tick);
    writer.effects.table_intents.insert(table.id(), Some(held));
    Ok(Done {
        tick,
        ..Done::default()
    })
}

/// Applies at most one block, and none if the entry has written much already, so that no entry takes
/// long. The tables are unlocked together, after the last.
pub(crate) fn unstage(writer: &mut EntryWriter<'_>, status: &TxnStatus) -> RequestResult {
    let progress = &mut writer.applying.progress;
    progress.clock = progress.clock.max(status.tick);
    let mut tables: Vec<_> = writer.group.locks.lock().tables.keys().copied().collect();
    tables.extend(writer.effects.table_intents.keys());
    tables.sort_unstable();
    tables.dedup();
    let mut own: Vec<_> = tables
        .into_iter()
        .filter_map(|table| Some((table, holder(writer, table)?)))
        .filter(|(_, held)| held.attempt.id == status.attempt)
        .collect();

    // An abort has the tick 0, and a late repeat of a block one above the commit's.
    let is_committed = |tick: &u64| *tick <= status.tick;
    let has_block =
        |it: &&mut (TableId, TableIntent)| it.1.blocks.front().is_some_and(is_committed);
    if let Some((table, held)) = own.iter_mut().find(has_block) {
        if writer.effects.table_intents.is_empty()
            && let Some(tick) = held.blocks.pop_front()
        {
            apply_block(writer, *table, tick, status.tick)?;
            writer
                .effects
                .table_intents
                .insert(*table, Some(held.clone()));
        }
        return Ok(Ok(Done {
            has_more: true,
            ..Done::default()
        }));
    }
    for (table, held) in own {
        for tick in held.blocks.into_iter().chain([0]) {
            delete(writer.batch, keys::staged(writer.group.id, table, tick));
        }
        writer.effects.table_intents.insert(table, None);
    }
    Ok(Ok(Done::default()))
}

fn apply_block(
    writer: &mut EntryWriter<'_>,
    table: TableId,
    staged_at: u64,
    tick: u64,
) -> io::Result<()> {
    let key = keys::staged(writer.group.id, table, staged_at);
    let missing = || damaged("a staged block or its table is missing");
    let stage: Stage = decode(Bytes::from_owner(writer.read(&key)?.ok_or_else(missing)?))?;
    delete(writer.batch, key);
    let table = writer.meta.tables.get(&table).ok_or_else(missing)?;
    for row in block::rows(&stage.rows) {
        let (key, body) = row.map_err(damaged)?;
        let Ok(partition) = writer.meta.partition_of(table, key) else {
            continue;
        };
        let operation = Operation {
            key: stage.rows.slice_ref(key),
            ..Operation::default()
        };
        let mut effect = writer.begin_effect(Target { table, partition }, &operation)?;
        // A block that was sent twice has its rows twice.
        let is_done = match &effect.old {
            Some(old) => stored::split(old).map_err(damaged)?.0 == tick,
            None => body.is_empty(),
        };
        if !is_done {
            effect.new = Some((!body.is_empty()).then(|| stage.rows.slice_ref(body)));
            effect.derive_index_changes().ok();
            writer.store(effect, tick)?;
        }
    }
    Ok(())
}
