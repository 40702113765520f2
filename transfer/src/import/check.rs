//! The validation pass, which reads the whole file before anything is written.
//!
//! A file that passes can fail to load only for reasons in the cluster, such as a key that is
//! already stored.

use uuid::Uuid;
use withy_model::{Error, Origin, Reason, RequestId, Result, Table};

use super::compare::Comparison;
use super::duplicates::{Duplicate, DuplicateFinder};
use super::event::PROGRESS_ROWS;
use super::rows::RowReader;
use super::source::Source;
use super::{Event, ImportOptions, OnDuplicate, Stage, definition, terms};
use crate::bulk::sort_failed;
use crate::bulk::{BulkLoad, SortedRows, needs_no_node};
use crate::values::dates;
use crate::values::key::describe_key;

/// What the check learned of a file that passed.
pub(crate) struct Checked {
    pub table: Table,
    pub rows: u64,
    /// Whether the file gives every row its key, so that loading it twice stores each row once.
    pub is_keyed: bool,
    /// All rows, if they are to be loaded in blocks.
    pub sorted: Option<SortedRows>,
}

/// The definition that the file is loaded under: `existing`, or else one that is inferred for a new table called `name`.
pub(crate) fn definition_for(
    source: &Source,
    name: &str,
    existing: Option<Table>,
    report: &dyn Fn(Event),
) -> Result<Table> {
    let options = &source.options;
    options.check()?;
    options
        .date_formats
        .iter()
        .try_for_each(|format| dates::check_format(format))?;
    match existing {
        Some(table) => definition::check_flags_agree(&table, options).map(|()| table),
        None => definition::infer(source, name, report),
    }
}

/// Checks every row against `table`, and adds it to `comparison`. Given the cluster's `hash_partitions`, it sorts the rows
/// for a bulk load if the table allows one.
pub(crate) fn check(
    source: &Source,
    table: Table,
    hash_partitions: Option<u32>,
    mut comparison: Option<&mut Comparison>,
    report: &dyn Fn(Event),
) -> Result<Checked> {
    let options = &source.options;
    let mut bulk = hash_partitions
        .filter(|_| needs_no_node(&table) && table.spec().ttl.is_none())
        .map(|count| BulkLoad::new(table.clone(), count));
    let mut origin = new_origin();
    let mut reader = RowReader::open(source, &table)?;
    let mut duplicates = DuplicateFinder::default();
    let mut duplicate_terms = DuplicateFinder::default();
    let mut rows = 0u64;
    let mut keyless_rows = 0u64;
    // Only the last row counts as one of totals.
    let mut totals_line = None;
    while reader.advance()? {
        match reader.key() {
            Some(key) => duplicates.add(key, reader.line()).map_err(sort_failed)?,
            None => keyless_rows += 1,
        }
        for (_, term) in terms::unique_terms(&reader, &table)? {
            duplicate_terms
                .add(&term, reader.line())
                .map_err(sort_failed)?;
        }
        match (&mut comparison, reader.lack()) {
            (Some(comparison), _) => comparison.add_given(&reader, &table)?,
            (None, Some(error)) => {
                return Err(error
                    .clone()
                    .context(format_args!("line {}", reader.line())));
            }
            (None, None) => {}
        }
        totals_line = reader.is_totals_row().then(|| reader.line());
        if let Some(bulk) = &mut bulk {
            if !bulk.push(reader.take_whole(&origin)?) {
                break;
            }
            origin = next_origin(origin);
        }
        rows += 1;
        if rows.is_multiple_of(PROGRESS_ROWS) {
            report(source.progress(Stage::Checking));
        }
    }
    let sorted = bulk.map(BulkLoad::finish).transpose()?;
    check_key_flags(options, rows - keyless_rows, keyless_rows)?;
    // Once a line is rejected no row is removed, and the file of rejects has the causes.
    if let Some(flag) = options
        .removing_flag()
        .filter(|_| rows == 0 && source.skipped.is_empty())
    {
        return Err(Error::invalid(format!(
            "the file holds no rows to load, so {flag} would empty the table; SQL's TRUNCATE does that"
        )));
    }
    let mut notices = reader.notices();
    drop(reader);
    if let Some(duplicate) = duplicates.first().map_err(sort_failed)? {
        return Err(explain_duplicate(source, &table, duplicate)?);
    }
    if let Some(duplicate) = duplicate_terms.first().map_err(sort_failed)? {
        return Err(terms::explain_duplicate(source, &table, duplicate)?);
    }
    if let Some(line) = totals_line {
        notices.push(format!(
            "line {line} looks like a row of totals, and is loaded as a row"
        ));
    }
    if rows == 0 {
        notices.push("the file holds no rows".to_owned());
    }
    for notice in notices {
        report(Event::Notice(notice));
    }
    Ok(Checked {
        table,
        rows,
        is_keyed: keyless_rows == 0,
        sorted,
    })
}

/// What the ids that an import generates are made from.
fn new_origin() -> Origin {
    Origin {
        request: RequestId(Uuid::from_u128(rand::random())),
        number: 0,
        now_micros: 0,
    }
}

fn next_origin(origin: Origin) -> Origin {
    match origin.number.checked_add(1) {
        Some(number) => Origin { number, ..origin },
        None => new_origin(),
    }
}

/// Refuses `--on-duplicate`, `--append` or a flag that removes rows if it applies to none of the file's rows, since
/// the user expects something that will not happen.
fn check_key_flags(options: &ImportOptions, keyed_rows: u64, keyless_rows: u64) -> Result<()> {
    if options.on_duplicate != OnDuplicate::Fail && keyed_rows == 0 && keyless_rows > 0 {
        let mode = if options.on_duplicate == OnDuplicate::Update {
            "update"
        } else {
            "replace"
        };
        return Err(Error::invalid(format!(
            "--on-duplicate {mode} finds stored rows by their key, but the file gives its rows \
             none, so they would all be added; leave it out"
        )));
    }
    if options.append && keyless_rows == 0 && keyed_rows > 0 {
        return Err(Error::invalid(
            "--append is for rows with no key, and the file's have one; leave it out, and new keys \
             are added",
        ));
    }
    Ok(())
}

/// The error for a duplicate key. Only the key's hash was kept, so the file is read again up to its
/// line.
fn explain_duplicate(source: &Source, table: &Table, duplicate: Duplicate) -> Result<Error> {
    let Duplicate {
        line,
        earlier_line,
        count,
    } = duplicate;
    let mut reader = RowReader::open(source, table)?;
    reader.skip_to(earlier_line)?;
    let key = describe_key(table, reader.key().unwrap_or_default());
    let message = format!(
        "line {line} repeats the key {key} of line {earlier_line} (repeats in all: {count}); \
         remove them, or use a --key that tells the rows apart"
    );
    Ok(Error::new(Reason::UniqueViolation, message))
}
