//! The reading of a whole file that comes before any write. A file that passes can fail only on the cluster's account.

use std::io;

use withy_model::{Error, Reason, Result, Table};

use crate::event::PROGRESS_ROWS;
use crate::repeats::{Repeat, Repeats};
use crate::rows::{Rows, describe_key};
use crate::source::Source;
use crate::{Event, ImportOptions, OnDuplicate, Stage, dates, definition};

pub(crate) struct Checked {
    pub table: Table,
    pub rows: u64,
    /// Whether the file gives every row its key, so that loading it twice stores each row once.
    pub is_keyed: bool,
}

/// Checks every row against `existing`, or against a definition inferred for a new table called `name`.
pub(crate) fn check(source: &Source, name: &str, existing: Option<Table>, report: &dyn Fn(Event)) -> Result<Checked> {
    let options = &source.options;
    options.date_formats.iter().try_for_each(|format| dates::check_format(format))?;
    if options.overwrite_missing && options.on_duplicate != OnDuplicate::Replace {
        return Err(Error::invalid("--overwrite-missing needs --on-duplicate replace"));
    }
    let table = match existing {
        Some(table) => definition::confirm(&table, options).map(|()| table)?,
        None => definition::infer(source, name, report)?,
    };
    let no_room = |cause: io::Error| Error::invalid(format!("cannot sort the file's keys in TMPDIR: {cause}"));
    let mut reader = Rows::open(source, &table)?;
    let mut repeats = Repeats::default();
    let mut rows = 0u64;
    let mut keyless_rows = 0u64;
    let mut total_line = None;
    while reader.advance()? {
        match reader.key() {
            Some(key) => repeats.add(key, reader.line()).map_err(no_room)?,
            None => keyless_rows += 1,
        }
        total_line = reader.is_labelled_total().then(|| reader.line());
        rows += 1;
        if rows.is_multiple_of(PROGRESS_ROWS) {
            report(source.progress(Stage::Checking));
        }
    }
    check_key_flags(options, rows - keyless_rows, keyless_rows)?;
    let mut notices = reader.notices();
    drop(reader);
    if let Some(repeat) = repeats.first().map_err(no_room)? {
        return Err(explain(source, &table, repeat)?);
    }
    notices.extend(total_line.map(|line| format!("line {line} looks like a row of totals, and is loaded as a row")));
    notices.extend((rows == 0).then(|| "the file holds no rows".to_owned()));
    notices.into_iter().for_each(|notice| report(Event::Notice(notice)));
    Ok(Checked { table, rows, is_keyed: keyless_rows == 0 })
}

/// Refuses a flag about stored rows that applies to none of the file's, since its user expects what will not happen.
fn check_key_flags(options: &ImportOptions, keyed_rows: u64, keyless_rows: u64) -> Result<()> {
    if options.on_duplicate == OnDuplicate::Replace && keyed_rows == 0 && keyless_rows > 0 {
        return Err(Error::invalid(
            "--on-duplicate replace finds stored rows by their key, but the file gives its rows none, so they would \
             all be added; leave it out",
        ));
    }
    if options.append && keyless_rows == 0 && keyed_rows > 0 {
        return Err(Error::invalid(
            "--append is for rows with no key, and the file's have one; leave it out, and new keys are added",
        ));
    }
    Ok(())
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
