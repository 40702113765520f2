//! The reading of a whole file that comes before any write. A file that passes can fail only on the cluster's account.

use std::io;

use withy_model::{Error, Reason, Result, Table};

use crate::event::PROGRESS_ROWS;
use crate::repeats::{Repeat, Repeats};
use crate::rows::{Rows, describe_key};
use crate::source::Source;
use crate::{Event, Stage, definition};

pub(crate) struct Checked {
    pub table: Table,
    pub rows: u64,
    /// Whether the file gives every row its key, so that loading it twice stores each row once.
    pub is_keyed: bool,
}

/// Checks every row against `existing`, or against a definition inferred for a new table called `name`.
pub(crate) fn check(source: &Source, name: &str, existing: Option<Table>, report: &dyn Fn(Event)) -> Result<Checked> {
    let table = match existing {
        Some(table) => definition::confirm(&table, &source.options).map(|()| table)?,
        None => definition::infer(source, name, report)?,
    };
    let no_room = |cause: io::Error| Error::invalid(format!("cannot sort the file's keys in TMPDIR: {cause}"));
    let mut reader = Rows::open(source, &table)?;
    let mut repeats = Repeats::default();
    let (mut rows, mut is_keyed, mut total_line) = (0u64, true, None);
    while reader.advance()? {
        match reader.key() {
            Some(key) => repeats.add(key, reader.line()).map_err(no_room)?,
            None => is_keyed = false,
        }
        total_line = reader.is_labelled_total().then(|| reader.line());
        rows += 1;
        if rows.is_multiple_of(PROGRESS_ROWS) {
            report(source.progress(Stage::Checking));
        }
    }
    let mut notices = reader.notices();
    drop(reader);
    if let Some(repeat) = repeats.first().map_err(no_room)? {
        return Err(explain(source, &table, repeat)?);
    }
    notices.extend(total_line.map(|line| format!("line {line} looks like a row of totals, and is loaded as a row")));
    notices.extend((rows == 0).then(|| "the file holds no rows".to_owned()));
    notices.into_iter().for_each(|notice| report(Event::Notice(notice)));
    Ok(Checked { table, rows, is_keyed })
}

/// Only the key's hash was kept, so its values are read again.
fn explain(source: &Source, table: &Table, Repeat { line, earlier_line, count }: Repeat) -> Result<Error> {
    let mut reader = Rows::open(source, table)?;
    while reader.line() < earlier_line && reader.advance()? {}
    let key = describe_key(table, reader.key().unwrap_or_default());
    let message = format!(
        "line {line} repeats the key {key} of line {earlier_line} (repeats in all: {count}); remove them, or use a \
         --key that tells the rows apart"
    );
    Ok(Error::new(Reason::UniqueViolation, message))
}
