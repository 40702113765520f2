//! ON CONFLICT: which of an INSERT's rows meet a row that is there, and what becomes of those.
//!
//! An *arbiter* is the key or a unique index whose conflicts the clause takes.

use std::collections::HashSet;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::Int64Array;
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, ConflictTarget, DoUpdate, OnConflict, OnConflictAction,
};
use withy_indexer::name_row;
use withy_model::{Error, Index, Result, Table, TableId, Value};
use withy_node::handle::transaction::Setback;

use super::changes::Changes;
use super::planned::Planned;
use super::returning::batch_of;
use super::syntax::{Target, relation};
use super::update::{Made, Set};
use super::work::{Step, Work};
use crate::plan::Scope;
use crate::sql::answer::Rows;
use crate::sql::names::{binary, last_part, qualified};
use crate::sql::tokens::CONDITION_MARK;
use crate::types::schema_of;

/// The name of the proposed row in DO UPDATE.
pub(super) const EXCLUDED: &str = "excluded";
/// The column that pairs a proposed row with the one that it has met.
const PAIR: &str = "pair number";
const BATCH_ROWS: usize = 1_024;

pub(super) struct Upsert<'a> {
    table: Arc<Table>,
    by_key: bool,
    by_indexes: Vec<TableId>,
    update: Option<(&'a DoUpdate, Set)>,
}

/// What one arbiter makes of each proposed row.
struct Arbiter<'a> {
    /// The row's key or term. A term with a NULL meets no other.
    values: Vec<Option<&'a [u8]>>,
    /// The key of the row that has that already.
    holders: Vec<Option<Bytes>>,
}

impl<'a> Upsert<'a> {
    pub fn new(scope: &Scope, table: &Arc<Table>, clause: &'a OnConflict) -> Result<Self> {
        let update = match &clause.action {
            OnConflictAction::DoNothing => None,
            OnConflictAction::DoUpdate(update) => {
                Some((update, Set::new(scope, table, &update.assignments)?))
            }
        };
        let mut unique = scope.indexes(table).filter(|it| it.spec().unique);
        let (by_key, by_index) = match &clause.conflict_target {
            None if update.is_some() => {
                return Err(Error::invalid(
                    "ON CONFLICT DO UPDATE needs the columns of the key or of a unique index",
                ));
            }
            None => {
                let by_indexes = unique.map(Index::id).collect();
                return Ok(Self {
                    table: table.clone(),
                    by_key: true,
                    by_indexes,
                    update,
                });
            }
            Some(ConflictTarget::Columns(names)) => {
                let mut items: Vec<_> = names.iter().map(|it| it.value.as_str()).collect();
                let condition = items
                    .pop_if(|it| it.starts_with(CONDITION_MARK))
                    .map(|it| &it[CONDITION_MARK.len()..]);
                let is_expression =
                    |item: &&str| item.contains(' ') && table.position(item).is_err();
                let named =
                    table.positions(items.iter().copied().filter(|it| !is_expression(it)))?;
                let is_key = named.len() == items.len()
                    && named.len() == table.key().len()
                    && named.iter().all(|it| table.key().contains(it));
                let is_named = |index: &&Index| {
                    let places: Option<HashSet<_>> =
                        items.iter().map(|it| index.place_of(it)).collect();
                    places.is_some_and(|it| it.len() == index.term().len())
                        && (index.spec().condition.is_none()
                            || condition.is_some_and(|it| index.has_condition(it)))
                };
                (is_key, unique.find(is_named))
            }
            Some(ConflictTarget::OnConstraint(name)) => {
                let name = last_part(name).unwrap_or_default();
                (
                    name == format!("{}_pkey", table.name().to_lowercase()),
                    unique.find(|it| it.spec().name.to_lowercase() == name),
                )
            }
        };
        if !by_key && by_index.is_none() {
            return Err(Error::invalid(format!(
                "ON CONFLICT names neither the key nor a unique index of {}",
                table.name()
            )));
        }
        let by_indexes = by_index
            .filter(|_| !by_key)
            .map(Index::id)
            .into_iter()
            .collect();
        Ok(Self {
            table: table.clone(),
            by_key,
            by_indexes,
            update,
        })
    }

    async fn arbiters<'b>(
        &self,
        work: &mut Work<'_>,
        proposed: &'b Changes,
    ) -> Step<Vec<Arbiter<'b>>> {
        let txn = &mut work.open.txn;
        let count = proposed.all.len();
        let mut arbiters = Vec::new();
        if self.by_key {
            let keys: Vec<_> = proposed.all.iter().map(|it| it.key.clone()).collect();
            let found = txn.get(&self.table, &keys).await?;
            arbiters.push(Arbiter {
                values: proposed.all.iter().map(|it| Some(&it.key[..])).collect(),
                holders: keys
                    .into_iter()
                    .zip(found)
                    .map(|(key, row)| row.map(|_| key))
                    .collect(),
            });
        }
        for unique in &proposed.unique {
            if !self.by_indexes.contains(&unique.index.id()) {
                continue;
            }
            let mut arbiter = Arbiter {
                values: vec![None; count],
                holders: vec![None; count],
            };
            let holders = txn
                .holders(&self.table, &unique.index, &unique.terms)
                .await?;
            for ((term, holder), &owner) in unique.terms.iter().zip(holders).zip(&unique.owners) {
                arbiter.values[owner] = Some(&term.start);
                arbiter.holders[owner] = holder;
            }
            arbiters.push(arbiter);
        }
        Ok(arbiters)
    }

    /// Adds to `made` the proposed rows that meet none, and the updates of the rows that others meet.
    pub async fn resolve(
        self,
        planned: &mut Planned<'_, '_>,
        target: Target<'_>,
        proposed: Changes,
        made: &mut Made,
    ) -> Step<()> {
        let arbiters = self.arbiters(planned.work, &proposed).await?;
        let mut taken = HashSet::new();
        let mut inserted = Vec::new();
        let mut conflicts = Vec::new();
        for number in 0..proposed.all.len() {
            let values = || {
                arbiters
                    .iter()
                    .enumerate()
                    .filter_map(|(place, it)| Some((place, it.values[number]?)))
            };
            let holder = arbiters.iter().find_map(|it| it.holders[number].clone());
            let meets_own = values().any(|value| taken.contains(&value));
            if meets_own && self.update.is_some() {
                let key = name_row(&self.table, &proposed.all[number].key);
                return Err(Error::invalid(format!("ON CONFLICT DO UPDATE cannot write one row twice, as the row with the key {key} would")).into());
            }
            match holder {
                None if !meets_own => inserted.push(number),
                Some(holder) if self.update.is_some() => conflicts.push((holder, number)),
                _ => continue,
            }
            taken.extend(values());
        }
        for some in inserted.chunks(BATCH_ROWS) {
            let rows = some
                .iter()
                .map(|&it| proposed.row(it))
                .collect::<Result<Vec<_>>>()?;
            for (row, &number) in rows.iter().zip(some) {
                made.changes
                    .put(None, row, proposed.all[number].row.has_ttl)?;
            }
            if let Some(returning) = &mut made.returning {
                returning.add(planned.work, &rows, Vec::new())?;
            }
        }
        let Some((update, set)) = &self.update else {
            return Ok(());
        };
        let [old, excluded] = self.pairs(planned.work, &proposed, &conflicts).await?;
        let mut target = Target {
            others: vec![relation(&planned.define_rows(excluded), EXCLUDED)],
            selection: update.selection.clone(),
            ..target
        };
        target.add_condition(binary(
            qualified(&target.alias, PAIR),
            BinaryOperator::Eq,
            qualified(EXCLUDED, PAIR),
        ));
        let old = planned.define_rows(old);
        made.change_rows(planned, &target, &old, Some(set)).await
    }

    /// The rows that were met, and the proposed rows that met them.
    async fn pairs(
        &self,
        work: &mut Work<'_>,
        proposed: &Changes,
        conflicts: &[(Bytes, usize)],
    ) -> Step<[Rows; 2]> {
        let table = &self.table;
        let mut fields = schema_of(table.columns()).fields().to_vec();
        fields.push(Arc::new(Field::new(PAIR, DataType::Int64, false)));
        let schema = Arc::new(Schema::new(fields));
        let mut sides = [(); 2].map(|()| Rows {
            schema: schema.clone(),
            batches: Vec::new(),
        });
        for some in conflicts.chunks(BATCH_ROWS) {
            let keys: Vec<_> = some.iter().map(|(key, _)| key.clone()).collect();
            let mut old = Vec::<Vec<Value>>::new();
            for (key, body) in keys.iter().zip(work.open.txn.get(table, &keys).await?) {
                let body = body.ok_or(Setback::Again)?;
                work.reserve(0, body.len())?;
                old.push(table.decode_row(key, &body)?);
            }
            let new = some
                .iter()
                .map(|it| proposed.row(it.1))
                .collect::<Result<Vec<_>>>()?;
            let numbers = Arc::new(Int64Array::from_iter_values(
                some.iter().map(|it| it.1 as i64),
            ));
            for (side, rows) in sides.iter_mut().zip([old, new]) {
                side.batches
                    .push(batch_of(&schema, table, &rows, vec![numbers.clone()])?);
            }
        }
        Ok(sides)
    }
}
