//! The rows that an index cannot take, because a term is too large or is not unique, and the errors
//! for them.

use withy_model::{Error, Field, Index, Reason, Result, Table, Value, limits};

use crate::decode::term_values;

/// The most characters of one value that a message shows.
const SHOWN_CHARS: usize = 60;

/// The longest key that an error has as a field, which travels in a header.
const FIELD_BYTES: usize = 1_000;

/// Refuses a row whose term in one of `indexes` is over the limit, or cannot be worked out.
pub fn check_terms<'a>(
    table: &Table,
    indexes: impl IntoIterator<Item = &'a Index>,
    row_key: &[u8],
    row: &[Value],
) -> Result<()> {
    for index in indexes {
        let the_row = || format!("the row {}", name_row(table, row_key));
        let term = index.term_of(|position| &row[position]);
        let term = term.map_err(|error| about_row(error.context(the_row()), table, row_key))?;
        let bytes: usize = term.iter().flatten().map(|value| value.size_bytes()).sum();
        if bytes > limits::KEY_BYTES {
            let name = &index.spec().name;
            let message = format!(
                "{} has {bytes} bytes for index {name}, over the limit of 4 KiB",
                the_row()
            );
            return Err(about_row(Error::limit(message), table, row_key).with(Field::Index, name));
        }
    }
    Ok(())
}

/// Gives an error the table and the key of the row that it refuses.
pub fn about_row(error: Error, table: &Table, row_key: &[u8]) -> Error {
    let error = error.with(Field::Table, table.name());
    match serde_json::to_string(&table.decode_key_prefix(row_key)) {
        Ok(key) if key.len() <= FIELD_BYTES => error.with(Field::Key, key),
        _ => error,
    }
}

/// Two rows that want one entry of a unique global index.
#[derive(Debug, PartialEq)]
pub struct Conflict<'a> {
    /// The key of the row that has the entry, or gets it.
    pub holder: &'a [u8],
    /// The position of the refused row among the claimants.
    pub loser: usize,
}

/// Checks the writes of one transaction to one entry of a unique global index. Rows are given by
/// their keys: `owner` has the entry now, `claimants` put it, and `leavers` remove it.
pub fn find_conflict<'a>(
    owner: Option<&'a [u8]>,
    claimants: &[&'a [u8]],
    leavers: &[&[u8]],
) -> Option<Conflict<'a>> {
    let &first = claimants.first()?;
    match owner.filter(|&owner| owner != first && !leavers.contains(&owner)) {
        Some(holder) => Some(Conflict { holder, loser: 0 }),
        None => (claimants.len() > 1).then_some(Conflict {
            holder: first,
            loser: 1,
        }),
    }
}

/// Values as a message shows them, such as `(1, a)`.
fn list(values: impl Iterator<Item = Value>) -> String {
    let texts: Vec<_> = values.map(|value| shorten(value.to_string())).collect();
    format!("({})", texts.join(", "))
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// A row's key as a message shows it.
pub fn name_row(table: &Table, row_key: &[u8]) -> String {
    list(table.decode_key_prefix(row_key).into_iter())
}

/// The unique violation of the row with the key `claimant`, whose entry has the same term as that
/// of the row `holder`.
pub fn violation(
    table: &Table,
    index: &Index,
    entry_key: &[u8],
    holder: &[u8],
    claimant: &[u8],
) -> Error {
    let name = &index.spec().name;
    let columns = index.spec().columns.join(", ");
    let value = list(term_values(index, entry_key).into_iter());
    let holder = name_row(table, holder);
    let refused = name_row(table, claimant);
    let error = Error::new(
        Reason::UniqueViolation,
        format!(
            "index {name} is unique, but the rows {holder} and {refused} would both have \
             ({columns}) = {value}"
        ),
    );
    let error = about_row(error, table, claimant).with(Field::Index, name);
    match index.inputs() {
        &[only] => error.with(Field::Column, &table.columns()[only].name),
        _ => error,
    }
}
