//! What operations would do to one key, worked out before anything is written.

use std::io;

use bytes::Bytes;
use withy_indexer::{Change, check_terms, entry_of};
use withy_model::{Error, PartitionId, Reason, Result, Table, TableId, Value, stored};
use withy_proto::peer::Detour;
use withy_proto::store::operation::Action;
use withy_proto::store::{self, Answer, Operation, Pair, Request, Update};
use withy_proto::{decode_all, v1};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::engine::Slice;
use crate::{Shape, damaged, keys};

/// Stands in an answer for the tick, until the write has one.
const WRITTEN: u64 = 1;

/// Where an operation's key lies.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub table: &'a Table,
    pub partition: PartitionId,
}

pub(crate) struct Effect<'a> {
    pub target: Target<'a>,
    pub key: Bytes,
    /// Of the first operation on the key.
    pub number: u32,
    /// The stored row before.
    pub old: Option<Slice>,
    /// The body afterwards, if the row is written.
    pub new: Option<Option<Bytes>>,
    pub changes: Vec<Change<'a>>,
}

impl Shape {
    /// Finds every operation's key. A request is turned away whole, so that its writes to one key stay in order.
    pub(crate) fn targets(&self, request: &Request, operations: &[Operation]) -> Result<Vec<Target<'_>>, Detour> {
        let target = |operation: &Operation| {
            let table = match operation.table {
                0 => self.table(request.table, request.table_version)?,
                own => self.table(own, operation.table_version)?,
            };
            Ok(Target { table, partition: self.partition_of(table, &operation.key)? })
        };
        operations.iter().map(target).collect()
    }
}

impl Target<'_> {
    pub fn row_key(&self, key: &[u8]) -> Vec<u8> {
        keys::row(self.table.id(), self.partition, key)
    }
}

/// Makes a refusal part of an answer. Other replicas may not have damage that this one has, so that is never one.
pub(crate) fn note(answer: &mut Answer, result: Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.reason == Reason::Internal => return Err(damaged(error)),
        Err(error) => (answer.refusal, answer.tick, answer.row) = (Some(error.into()), 0, None),
        Ok(()) => {}
    }
    Ok(())
}

/// Gives the answer of a write its tick.
pub(crate) fn stamp(answer: &mut Answer, tick: u64) {
    if answer.tick == WRITTEN {
        answer.tick = tick;
        answer.row.iter_mut().for_each(|row| row.value = stored::join(tick, &row.value).into());
    }
}

/// Stands for the changes that a write makes to global indexes; 0 for none.
pub fn digest<'a>(changes: impl IntoIterator<Item = &'a store::Change>) -> u64 {
    let hash = |change: &store::Change| xxh3_64_with_seed(&prost::Message::encode_to_vec(change), 1);
    changes.into_iter().map(hash).fold(0, u64::wrapping_add)
}

impl<'a> Effect<'a> {
    pub fn new(target: Target<'a>, operation: &Operation, old: Option<Slice>) -> Self {
        Self { target, key: operation.key.clone(), number: operation.number, old, new: None, changes: Vec::new() }
    }

    fn row(&self, body: &[u8]) -> Result<Vec<Value>> {
        self.target.table.decode_row(&self.key, body)
    }

    /// Reads and checks see the row as it was. A write sees the writes before it.
    pub fn perform(&mut self, operation: &Operation, answer: &mut Answer) -> Result<()> {
        let (table, stored) = (self.target.table, self.old.clone());
        let old = stored.as_deref().map(stored::split).transpose()?;
        let written = self.new.clone().filter(|_| !matches!(operation.action, Some(Action::Check(_))));
        let current = written.as_ref().map_or(old, |new| Some((0, new.as_deref()?)));
        if let Some(condition) = &operation.condition {
            self.check(condition, current)?;
        }
        let missing = || Error::new(Reason::RowNotFound, format!("table {} has no row with that key", table.name()));
        let new = match operation
            .action
            .as_ref()
            .ok_or_else(|| Error::internal("a write is of a kind that this release does not know"))?
        {
            Action::Put(body) => Some(body.clone()),
            Action::Delete(_) if current.is_none() => return Ok(()),
            Action::Delete(_) => None,
            Action::Update(update) => {
                Some(table.encode_body(&updated(table, self.row(current.ok_or_else(missing)?.1)?, update)?)?.into())
            }
            Action::Check(_) => return Ok(()),
            Action::Read(_) => {
                answer.row = self.old.clone().map(|row| Pair { key: self.key.clone(), value: Bytes::from_owner(row) });
                return Ok(());
            }
            Action::Mend(mend) => return self.mend(mend, old.map(|(_, body)| body)),
        };
        answer.tick = WRITTEN;
        answer.row = new.clone().filter(|_| operation.echo).map(|value| Pair { key: self.key.clone(), value });
        self.new = Some(new);
        Ok(())
    }

    fn check(
        &self,
        v1::Condition { exists, version, filters }: &v1::Condition,
        row: Option<(u64, &[u8])>,
    ) -> Result<()> {
        let failed = |why: &str| Err(Error::new(Reason::ConditionFailed, format!("the condition failed: {why}")));
        match row {
            None if *exists == Some(true) || version.is_some() || !filters.is_empty() => failed("there is no such row"),
            Some(_) if *exists == Some(false) => failed("the row exists"),
            Some((tick, _)) if version.is_some_and(|version| version != tick) => {
                failed(&format!("the row is at version {tick}"))
            }
            Some((_, body)) if !filters.is_empty() => {
                let (row, filters) = (self.row(body)?, self.target.table.bind(decode_all(filters.clone())?)?);
                if filters.iter().all(|filter| filter.matches(&row)) {
                    Ok(())
                } else {
                    failed("the row does not pass the filters")
                }
            }
            _ => Ok(()),
        }
    }

    /// Puts the entry that the row should have, or removes a stray one that it should not.
    fn mend(&mut self, mend: &store::Mend, body: Option<&[u8]>) -> Result<()> {
        let table = self.target.table;
        let index = table
            .index(TableId(mend.index))
            .ok_or_else(|| Error::new(Reason::IndexNotFound, "the index was dropped"))?;
        let row = body.map(|body| self.row(body)).transpose()?;
        let entry = row.as_ref().and_then(|row| entry_of(index, &self.key, row));
        if mend.stray.is_empty() {
            row.iter().try_for_each(|row| check_terms(table, [index], &self.key, row))?;
            self.changes.extend(entry.map(|entry| entry.put(index)));
        } else if entry.is_none_or(|entry| entry.key != mend.stray) {
            // Only a unique global entry lacks its row's key, and only that can pass to another row.
            let is_exclusive = withy_indexer::owner_of(index, &mend.stray, &[]).is_err();
            self.changes.push(Change { index, key: mend.stray.to_vec(), body: None, is_exclusive });
        }
        Ok(())
    }

    /// Works out what the write does to indexes. The changes stand even if a term is refused.
    pub fn finish(&mut self) -> Result<()> {
        let table = self.target.table;
        let Some(new) = self.new.as_ref().filter(|_| !table.indexes().is_empty()) else { return Ok(()) };
        let is_indexed = |position| {
            table.indexes().iter().any(|it| it.term().contains(&position) || it.copied().contains(&position))
        };
        let decode = |body: &[u8]| {
            let mut row = Vec::new();
            table.decode_into(&self.key, body, is_indexed, &mut row).map(|()| row)
        };
        let old = self.old.as_deref().map(|row| decode(stored::split(row)?.1)).transpose()?;
        let new = new.as_deref().map(decode).transpose()?;
        self.changes = withy_indexer::changes(table, &self.key, old.as_deref(), new.as_deref());
        new.map_or(Ok(()), |row| check_terms(table, table.indexes(), &self.key, &row))
    }

    pub fn global_changes(&self) -> impl Iterator<Item = store::Change> {
        self.changes.iter().filter(|change| !change.index.is_local()).map(|change| store::Change {
            index: change.index.id().0,
            key: change.key.clone().into(),
            body: change.body.clone().map(Bytes::from),
            exclusive: change.is_exclusive,
            row: self.key.clone(),
            number: self.number,
        })
    }
}

fn updated(table: &Table, mut row: Vec<Value>, update: &Update) -> Result<Vec<Value>> {
    for change in &update.changes {
        let position = change.position as usize;
        let column = table.columns().get(position).ok_or_else(|| Error::invalid("an update names no column"))?;
        let value = column.admit(change.value.clone().unwrap_or_default().try_into()?)?;
        row[position] =
            if change.add { row[position].add(&value, column.ty).map_err(|it| column.blame(it))? } else { value };
    }
    Ok(row)
}
