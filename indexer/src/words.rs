//! Rows and terms in messages.

use withy_model::{Error, Index, Reason, Table, Value, key};

use crate::entry::split_key;

fn list(values: impl Iterator<Item = Value>) -> String {
    let short = |value: Value| match value.to_string() {
        text if text.chars().count() > 60 => format!("{}...", text.chars().take(60).collect::<String>()),
        text => text,
    };
    format!("({})", values.map(short).collect::<Vec<_>>().join(", "))
}

/// A row's key, for people.
pub fn name_row(table: &Table, row_key: &[u8]) -> String {
    list(table.decode_key_prefix(row_key).into_iter())
}

/// The refusal of the row `claimant`, whose entry has the term of the row `holder`.
pub fn violation(table: &Table, index: &Index, entry_key: &[u8], holder: &[u8], claimant: &[u8]) -> Error {
    let term = split_key(entry_key).unwrap_or_default().0;
    let mut rest = &term[..];
    let values = index.term().iter().map_while(|&position| {
        rest.split_off_first()?;
        key::decode(&mut rest, table.columns()[position].ty)
    });
    let (name, columns, value) = (&index.spec().name, index.spec().columns.join(", "), list(values));
    let (holder, claimant) = (name_row(table, holder), name_row(table, claimant));
    Error::new(
        Reason::UniqueViolation,
        format!("index {name} is unique, but the rows {holder} and {claimant} would both have ({columns}) = {value}"),
    )
}
