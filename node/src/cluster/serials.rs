//! The counters of serial columns, as pure edits of the cluster's state. A node draws a block of ids
//! with one change, and hands them out from memory.

use std::ops::RangeInclusive;

use withy_model::{Error, Reason, Result, TableId};
use withy_proto::store::ClusterState;

fn key(table: TableId, position: u32) -> u64 {
    u64::from(table.0) << 32 | u64::from(position)
}

/// Draws `count` ids. A column's first are above `highest`, and with none it has none yet.
pub(crate) fn draw(
    state: &mut ClusterState,
    (table, position): (TableId, u32),
    count: i64,
    highest: Option<i64>,
) -> Result<Option<RangeInclusive<i64>>> {
    if !state.tables.contains_key(&table.0) {
        let message = "the table was dropped or truncated while the statement ran";
        return Err(Error::new(Reason::SerializationFailure, message));
    }
    let serials = &mut state.settings.get_or_insert_default().serials;
    let Some(last) = serials.get(&key(table, position)).copied().or(highest) else {
        return Ok(None);
    };
    let Some(next_last) = last.checked_add(count) else {
        return Err(Error::new(
            Reason::Overflow,
            "a serial column has run out of ids",
        ));
    };
    serials.insert(key(table, position), next_last);
    Ok(Some(last + 1..=next_last))
}

/// Removes a table's counters, and returns them by position.
pub(super) fn take(state: &mut ClusterState, table: TableId) -> Vec<(u32, i64)> {
    let serials = &mut state.settings.get_or_insert_default().serials;
    let own = serials.extract_if(key(table, 0)..=key(table, u32::MAX), |_, _| true);
    own.map(|(key, last)| (key as u32, last)).collect()
}

/// Gives a table the counters that [`take`] returned.
pub(super) fn restore(state: &mut ClusterState, table: TableId, counters: Vec<(u32, i64)>) {
    let serials = &mut state.settings.get_or_insert_default().serials;
    serials.extend(
        counters
            .into_iter()
            .map(|(position, last)| (key(table, position), last)),
    );
}
