//! The changes of one statement to one table, before they join its transaction's writes.
//!
//! Keys and unique terms are checked over the whole statement, so its rows may trade them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use withy_indexer::{about_row, check_terms, entry_of, name_row, violation};
use withy_model::{Error, Index, KeyRange, Reason, Result, Table, Value};
use withy_node::handle::transaction::{NewRow, Wait, term_of};

use super::work::{Step, Work};
use crate::progress;

pub(super) struct RowChange {
    /// The key of the row that it replaces or deletes.
    old_key: Option<Bytes>,
    pub key: Bytes,
    pub row: NewRow,
}

/// The terms that the changed rows have in one unique index.
pub(super) struct Terms {
    pub index: Index,
    pub terms: Vec<KeyRange>,
    /// The number of the change that has each.
    pub owners: Vec<usize>,
}

pub(in crate::sql) struct Changes {
    table: Arc<Table>,
    pub(super) all: Vec<RowChange>,
    pub(super) unique: Vec<Terms>,
    /// Whether the new keys were drawn at random, so that only the commit need see that they are free.
    pub has_random_keys: bool,
    /// How many changes there is known to be room for, and what they add to the transaction.
    measured: usize,
    added_rows: usize,
    added_bytes: usize,
}

pub(super) fn key_twice(table: &Table, key: &[u8]) -> Error {
    let message = format!("two rows have the key {}", name_row(table, key));
    about_row(Error::new(Reason::UniqueViolation, message), table, key)
}

pub(super) fn key_taken(table: &Table, key: &[u8]) -> Error {
    let message = format!(
        "{} already has a row with the key {}",
        table.name(),
        name_row(table, key)
    );
    about_row(Error::new(Reason::UniqueViolation, message), table, key)
}

impl Changes {
    /// `is_written` tells which columns may get other values.
    pub fn new(table: &Arc<Table>, is_written: impl Fn(&usize) -> bool) -> Self {
        let unique = table
            .unique_indexes()
            .filter(|it| it.inputs().iter().any(&is_written));
        let terms = |index: &Index| Terms {
            index: index.clone(),
            terms: Vec::new(),
            owners: Vec::new(),
        };
        Self {
            table: table.clone(),
            all: Vec::new(),
            unique: unique.map(terms).collect(),
            has_random_keys: false,
            measured: 0,
            added_rows: 0,
            added_bytes: 0,
        }
    }

    /// Adds a row that suits the table, in place of the one with `old_key`.
    pub fn put(&mut self, old_key: Option<Bytes>, row: &[Value], has_ttl: bool) -> Result<()> {
        let table = &*self.table;
        let key = table.row_key(row)?;
        let key = old_key
            .clone()
            .filter(|old| *old == key)
            .unwrap_or_else(|| key.into());
        let body = table.encode_body(row)?.into_boxed_slice();
        check_terms(table, table.indexes(), &key, row)?;
        for unique in &mut self.unique {
            if let Some(term) = term_of(&unique.index, &key, row) {
                unique.terms.push(term);
                unique.owners.push(self.all.len());
            }
        }
        let row = NewRow {
            body: Some(body.into()),
            has_ttl,
        };
        self.all.push(RowChange { old_key, key, row });
        Ok(())
    }

    pub fn delete(&mut self, key: Bytes) {
        self.all.push(RowChange {
            old_key: Some(key.clone()),
            key,
            row: NewRow::default(),
        });
    }

    /// Fails or starts the statement again, unless the transaction can take the changes so far.
    pub fn check_room(&mut self, work: &mut Work<'_>) -> Step<()> {
        let own = work.open.txn.writes().of(self.table.id());
        let recent = &self.all[self.measured..];
        let mut recent_bytes = 0;
        for RowChange { key, row, .. } in recent {
            let bytes = key.len() + row.body.as_ref().map_or(0, Bytes::len);
            recent_bytes += bytes;
            let replaced = own
                .and_then(|it| it.body(key))
                .map(|body| key.len() + body.len());
            self.added_rows += usize::from(replaced.is_none());
            self.added_bytes += bytes.saturating_sub(replaced.unwrap_or(0));
        }
        self.measured = self.all.len();
        work.check_room(&self.table, self.added_rows, self.added_bytes)?;
        Ok(work.reserve(recent.len(), recent_bytes)?)
    }

    /// Claims the rows that it replaces, and refuses a key or a unique term that another row has.
    pub async fn check(&mut self, work: &mut Work<'_>) -> Step<()> {
        if self.all.is_empty() {
            return Ok(());
        }
        self.check_room(work)?;
        let old_keys: Vec<_> = self
            .all
            .iter()
            .filter_map(|it| it.old_key.clone())
            .collect();
        let found = vec![true; old_keys.len()];
        progress::during(
            progress::A_ROW,
            work.open
                .txn
                .claim(&self.table, &old_keys, &found, Wait::Queue),
        )
        .await?;
        let has_new_keys = self
            .all
            .iter()
            .any(|it| it.old_key.as_ref() != Some(&it.key));
        if !has_new_keys && self.unique.is_empty() {
            return Ok(());
        }
        let old_keys = HashSet::from_iter(old_keys);
        if has_new_keys {
            self.check_keys(work, &old_keys).await?;
        }
        for unique in &self.unique {
            self.check_terms(work, unique, &old_keys).await?;
        }
        Ok(())
    }

    async fn check_keys(&self, work: &mut Work<'_>, old_keys: &HashSet<Bytes>) -> Step<()> {
        let table = &self.table;
        let mut seen = HashSet::with_capacity(self.all.len());
        let mut new_keys = Vec::new();
        for RowChange { key, .. } in &self.all {
            if !seen.insert(key) {
                return Err(key_twice(table, key).into());
            }
            if !old_keys.contains(key) {
                new_keys.push(key.clone());
            }
        }
        if work.is_blind || (self.has_random_keys && !work.open.txn.has_locks()) {
            new_keys
                .into_iter()
                .for_each(|key| work.open.txn.assume_absent(table.id(), key));
            return Ok(());
        }
        let found = work.open.txn.get(table, &new_keys).await?;
        match found.iter().position(Option::is_some) {
            Some(place) => Err(key_taken(table, &new_keys[place]).into()),
            None => Ok(()),
        }
    }

    async fn check_terms(
        &self,
        work: &mut Work<'_>,
        unique: &Terms,
        old_keys: &HashSet<Bytes>,
    ) -> Step<()> {
        let Terms {
            index,
            terms,
            owners,
        } = unique;
        let mut seen = HashMap::with_capacity(terms.len());
        for (term, &owner) in terms.iter().zip(owners) {
            if let Some(other) = seen.insert(&term.start, owner) {
                return Err(self.violation(index, &self.all[other].key, owner)?.into());
            }
        }
        if work.is_blind || !work.node().catalog().is_ready(index) {
            work.open.txn.leave_terms_unchecked();
            work.has_unchecked_terms = true;
            return Ok(());
        }
        let holders = work.open.txn.holders(&self.table, index, terms).await?;
        for (holder, &owner) in holders.iter().zip(owners) {
            if let Some(holder) = holder.as_ref().filter(|key| !old_keys.contains(*key)) {
                return Err(self.violation(index, holder, owner)?.into());
            }
        }
        Ok(())
    }

    /// The row that the change with this number puts.
    pub(super) fn row(&self, number: usize) -> Result<Vec<Value>> {
        let RowChange { key, row, .. } = &self.all[number];
        self.table
            .decode_row(key, row.body.as_deref().unwrap_or_default())
    }

    fn violation(&self, index: &Index, holder: &[u8], claimant: usize) -> Result<Error> {
        let key = &self.all[claimant].key;
        let entry = entry_of(index, key, &self.row(claimant)?).map(|it| it.key);
        Ok(violation(
            &self.table,
            index,
            &entry.unwrap_or_default(),
            holder,
            key,
        ))
    }

    /// Adds the [checked](Self::check) changes to the transaction. Returns their number.
    pub fn write(self, work: &mut Work<'_>) -> u64 {
        let txn = &mut work.open.txn;
        let count = self.all.len() as u64;
        // All deletes come first, since a row may move to a key that another has left.
        for RowChange { old_key, key, .. } in &self.all {
            if let Some(old_key) = old_key.as_ref().filter(|old| *old != key) {
                txn.write(&self.table, old_key.clone(), NewRow::default());
            }
        }
        for RowChange { key, row, .. } in self.all {
            txn.write(&self.table, key, row);
        }
        count
    }
}
