//! Keeping true what a transaction has found of unique indexes.
//!
//! To give a row a term is to have read that no other row has it. Replicas check that as they apply an
//! ordinary commit, but not for staged rows, nor for a term that the row has given up again, or that a
//! failed statement never wrote.

use withy_indexer::term_values;
use withy_model::{Comparison, Filter, Index, KeyRange, Result, Table};

use super::writes::{Pending, TableWrites, term_of};
use super::{conflict, rows};
use crate::handle::{HandleParts, Lease};

/// Filters that the rows with a term pass. An expression has none, so other rows may pass too.
pub(super) fn rows_with(index: &Index, term: &KeyRange) -> Vec<Filter> {
    let values = index.term().iter().zip(term_values(index, &term.start));
    let plain = values.zip(index.positions()).filter(|it| it.1.is_some());
    plain
        .map(|((column, value), _)| Filter::new(&column.name, Comparison::Equal, value))
        .collect()
}

/// For each unique term that a written row has in `old` and not in `new`, filters for the rows with it.
pub(super) fn given_up(
    table: &Table,
    key: &[u8],
    old: &Pending,
    new: Option<&Pending>,
) -> Vec<Vec<Filter>> {
    let Some(old) = old.unique_row(table, key) else {
        return Vec::new();
    };
    let new = new.and_then(|it| it.unique_row(table, key));
    let mut all = Vec::new();
    for index in table.unique_indexes() {
        let kept = new.as_ref().and_then(|row| term_of(index, key, row));
        if let Some(term) = term_of(index, key, &old).filter(|it| Some(it) != kept.as_ref()) {
            all.push(rows_with(index, &term));
        }
    }
    all
}

/// Refuses to stage rows if a unique index was still being built at the snapshot.
pub(super) fn check_ready(table: &Table, lease: &Lease) -> Result<()> {
    match table.unique_indexes().find(|it| !lease.has(it.id())) {
        Some(index) => Err(conflict(format_args!(
            "the unique index {} is being built",
            index.spec().name
        ))),
        None => Ok(()),
    }
}

/// Makes sure that at a snapshot no other row has a term of the written ones, in an index that it has.
pub(super) async fn check(node: &HandleParts, writes: &TableWrites, lease: &Lease) -> Result<()> {
    let table = &*writes.table;
    let snapshot = lease.snapshot.id;
    for index in table.unique_indexes().filter(|it| lease.has(it.id())) {
        let mut terms = Vec::new();
        for (key, pending) in &writes.rows {
            terms.extend(
                pending
                    .unique_row(table, key)
                    .and_then(|row| term_of(index, key, &row)),
            );
        }
        if terms.is_empty() {
            continue;
        }
        terms.sort_unstable_by(|one, other| one.start.cmp(&other.start));
        let has_twins = terms.windows(2).any(|pair| pair[0] == pair[1]);
        let holders = rows::holders(node, table.id(), index, &terms, snapshot).await?;
        if has_twins || holders.iter().flatten().any(|key| !writes.replaces(key)) {
            let name = &index.spec().name;
            return Err(conflict(format_args!(
                "another row has taken a value of the unique index {name}"
            )));
        }
    }
    Ok(())
}
