//! What operations would do to one row and its index entries. It reads and writes nothing itself.

use bytes::Bytes;
use prost::Message;
use withy_indexer::{Change, check_terms, entry_of, owner_of};
use withy_model::{Error, Reason, Result, Table, TableId, Value, stored};
use withy_proto::decode_all;
use withy_proto::store::operation::Action;
use withy_proto::store::{self, Answer, Operation, Pair, RepairEntry, Update};
use withy_proto::v1::Condition;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Target;
use super::answer::TICK_PENDING;
use crate::engine::Slice;

/// The effect of one or more operations on one key.
pub(crate) struct RowEffect<'a> {
    pub target: Target<'a>,
    pub key: Bytes,
    /// The number of the first operation on the key.
    pub number: u32,
    /// The stored row before, with its tick.
    pub old: Option<Slice>,
    /// The body afterwards: `None` if the row is not written, and `Some(None)` if it is deleted.
    pub new: Option<Option<Bytes>>,
    /// Whether it is deleted because its time ran out.
    pub is_expired: bool,
    /// The version that the row keeps, since it is only copied from another table or trimmed.
    pub kept_version: Option<u64>,
    /// The changes to the entries of all indexes, local and global.
    pub changes: Vec<Change<'a>>,
}

/// A hash of the changes that a write makes to global indexes, in any order; 0 for none.
///
/// A coordinator locks the entries that it expects to change, and the write is applied only if its
/// changes have the same digest.
pub fn digest<'a>(changes: impl IntoIterator<Item = &'a store::Change>) -> u64 {
    let hash = |change: &store::Change| xxh3_64_with_seed(&change.encode_to_vec(), 1);
    changes.into_iter().map(hash).fold(0, u64::wrapping_add)
}

impl<'a> RowEffect<'a> {
    /// No effect yet on the key of `operation`, whose stored row is `old`.
    pub fn new(target: Target<'a>, operation: &Operation, old: Option<Slice>) -> Self {
        Self {
            target,
            key: operation.key.clone(),
            number: operation.number,
            old,
            new: None,
            is_expired: false,
            kept_version: None,
            changes: Vec::new(),
        }
    }

    fn decode_row(&self, body: &[u8]) -> Result<Vec<Value>> {
        self.target.table.decode_row(&self.key, body)
    }

    /// Adds an operation to the effect, and fills in its answer. An error is its refusal.
    ///
    /// Reads and checks see the row as it was. A write sees the writes before it.
    pub fn perform(&mut self, operation: &Operation, answer: &mut Answer) -> Result<()> {
        let table = self.target.table;
        let stored = self.old.clone();
        let old = stored.as_deref().map(stored::split).transpose()?;
        let is_check = matches!(operation.action, Some(Action::Check(_)));
        let written = self.new.clone();
        let current = match &written {
            // A row that is not stored yet has no tick.
            Some(new) if !is_check => new.as_deref().map(|body| (0, body)),
            _ => old,
        };
        if let Some(condition) = &operation.condition {
            self.check(condition, current)?;
        }
        let Some(action) = &operation.action else {
            return Err(Error::internal(
                "a write is of a kind that this release does not know",
            ));
        };
        let new = match action {
            Action::Put(body) => {
                self.kept_version = Some(operation.copied_version).filter(|&it| it != 0);
                Some(body.clone())
            }
            Action::Trim(_) => match current {
                Some((version, body)) if table.has_dropped_value(body)? => {
                    self.kept_version = Some(version);
                    Some(table.reencode_body(&self.decode_row(body)?).into())
                }
                _ => return Ok(()),
            },
            Action::Delete(_) if current.is_none() => return Ok(()),
            Action::Delete(_) => None,
            Action::Expire(now) => {
                let expiry = current.map(|(_, body)| table.expiry_of(body)).transpose()?;
                if expiry.flatten().is_none_or(|expiry| expiry > *now) {
                    return Ok(());
                }
                self.is_expired = true;
                None
            }
            Action::Update(update) => {
                let (_, body) = current.ok_or_else(|| row_not_found(table))?;
                let row = updated(table, self.decode_row(body)?, update)?;
                Some(table.encode_body(&row)?.into())
            }
            Action::Check(_) => return Ok(()),
            Action::Read(_) => {
                answer.row = self.old.clone().map(|row| Pair {
                    key: self.key.clone(),
                    value: Bytes::from_owner(row),
                });
                return Ok(());
            }
            Action::Repair(repair) => return self.repair(repair, old.map(|(_, body)| body)),
        };
        answer.tick = TICK_PENDING;
        answer.row = new.clone().filter(|_| operation.echo).map(|value| Pair {
            key: self.key.clone(),
            value,
        });
        self.new = Some(new);
        Ok(())
    }

    /// Tests a condition on a row, given as its tick and its body.
    fn check(&self, condition: &Condition, row: Option<(u64, &[u8])>) -> Result<()> {
        let Condition {
            exists,
            version,
            filters,
        } = condition;
        let failed = |why: &str| {
            Err(Error::new(
                Reason::ConditionFailed,
                format!("the condition failed: {why}"),
            ))
        };
        match row {
            None if *exists == Some(true) || version.is_some() || !filters.is_empty() => {
                failed("there is no such row")
            }
            Some(_) if *exists == Some(false) => failed("the row exists"),
            Some((tick, _)) if version.is_some_and(|version| version != tick) => {
                failed(&format!("the row is at version {tick}"))
            }
            Some((_, body)) if !filters.is_empty() => {
                let row = self.decode_row(body)?;
                let filters = self.target.table.bind(decode_all(filters.clone())?)?;
                if filters.iter().all(|filter| filter.matches(&row)) {
                    Ok(())
                } else {
                    failed("the row does not pass the filters")
                }
            }
            _ => Ok(()),
        }
    }

    /// Puts the index entry that the row should have, or removes a stray one that it should not.
    fn repair(&mut self, repair: &RepairEntry, body: Option<&[u8]>) -> Result<()> {
        let table = self.target.table;
        let index = table
            .index(TableId(repair.index))
            .ok_or_else(|| Error::new(Reason::IndexNotFound, "the index was dropped"))?;
        let row = body.map(|body| self.decode_row(body)).transpose()?;
        let entry = row.as_ref().and_then(|row| entry_of(index, &self.key, row));
        if repair.stray.is_empty() {
            if let Some(row) = &row {
                check_terms(table, [index], &self.key, row)?;
            }
            self.changes.extend(entry.map(|entry| entry.put(index)));
        } else if entry.is_none_or(|entry| entry.key != repair.stray) {
            // Only the key of a unique global entry lacks its row's key, and only such an entry can
            // pass to another row.
            let is_exclusive = owner_of(index, &repair.stray, &[]).is_err();
            self.changes.push(Change {
                index,
                key: repair.stray.to_vec(),
                body: None,
                is_exclusive,
            });
        }
        Ok(())
    }

    /// Works out what the write does to indexes, after the last operation on the key. The changes
    /// stand even if an index refuses the new row's term.
    pub fn derive_index_changes(&mut self) -> Result<()> {
        let table = self.target.table;
        let Some(new) = self.new.as_ref().filter(|_| !table.indexes().is_empty()) else {
            return Ok(());
        };
        let is_indexed = |position| {
            table
                .indexes()
                .iter()
                .any(|it| it.inputs().contains(&position) || it.copied().contains(&position))
        };
        let decode = |body: &[u8]| -> Result<Vec<Value>> {
            let mut row = Vec::new();
            table.decode_into(&self.key, body, is_indexed, &mut row)?;
            Ok(row)
        };
        let old = match &self.old {
            Some(row) => Some(decode(stored::split(row)?.1)?),
            None => None,
        };
        let new = new.as_deref().map(decode).transpose()?;
        self.changes = withy_indexer::changes(table, &self.key, old.as_deref(), new.as_deref());
        match new {
            Some(row) => check_terms(table, table.indexes(), &self.key, &row),
            None => Ok(()),
        }
    }

    /// The changes to global indexes, which are written by a transaction and not with the row.
    pub fn global_changes(&self) -> impl Iterator<Item = store::Change> {
        self.changes
            .iter()
            .filter(|change| !change.index.is_local())
            .map(|change| store::Change {
                index: change.index.id().0,
                key: change.key.clone().into(),
                body: change.body.clone().map(Bytes::from),
                exclusive: change.is_exclusive,
                row: self.key.clone(),
                number: self.number,
            })
    }

    /// The size of the new body.
    pub fn new_bytes(&self) -> usize {
        self.new.iter().flatten().map(|body| body.len()).sum()
    }

    /// The size of the index entries that change.
    pub fn index_bytes(&self) -> usize {
        self.changes
            .iter()
            .map(|change| change.key.len() + change.body.as_ref().map_or(0, Vec::len))
            .sum()
    }
}

fn row_not_found(table: &Table) -> Error {
    Error::new(
        Reason::RowNotFound,
        format!("table {} has no row with that key", table.name()),
    )
}

/// The row after an update, which sets columns or adds to them.
fn updated(table: &Table, mut row: Vec<Value>, update: &Update) -> Result<Vec<Value>> {
    for change in &update.changes {
        let position = change.position as usize;
        let column = table
            .columns()
            .get(position)
            .ok_or_else(|| Error::invalid("an update names no column"))?;
        let value = column.admit(change.value.clone().unwrap_or_default().try_into()?)?;
        if change.keeps_null && row[position].is_null() {
            continue;
        }
        row[position] = if change.add {
            row[position]
                .add(&value, column.ty)
                .map_err(|it| column.blame(it))?
        } else {
            value
        };
    }
    Ok(row)
}
