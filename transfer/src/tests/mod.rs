//! Runs files through an import's check and row conversion, with no cluster.

mod expiry;
mod hints;
mod reading;
mod round_trip;

use std::cell::RefCell;

use withy_model::{Result, Row, Table, TableId, TableSpec, parse_columns};

use crate::import::check::{check, definition_for};
use crate::import::rows::RowReader;
use crate::import::source::Source;
use crate::{Event, ImportOptions};

/// What an import would write, and what it would tell the user.
struct Loaded {
    table: Table,
    rows: Vec<Row>,
    notices: String,
}

impl Loaded {
    fn columns(&self) -> String {
        let columns = &self.table.spec().columns;
        let spelled: Vec<String> = columns.iter().map(ToString::to_string).collect();
        spelled.join(", ")
    }

    /// The rows, with `|` between values and ` / ` between rows.
    fn text(&self) -> String {
        let spell = |row: &Row| {
            row.values()
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("|")
        };
        self.rows.iter().map(spell).collect::<Vec<_>>().join(" / ")
    }
}

fn plain() -> ImportOptions {
    ImportOptions::default()
}

fn keyed(key: &str) -> ImportOptions {
    ImportOptions {
        key: vec![key.into()],
        ..plain()
    }
}

fn infer(file: impl AsRef<[u8]>) -> Loaded {
    load(file, None, plain()).unwrap()
}

#[track_caller]
fn assert_refused(outcome: Result<Loaded>, parts: &[&str]) {
    let message = outcome.err().expect("the file should be refused").message;
    assert!(
        parts.iter().all(|part| message.contains(part)),
        "{message:?} lacks one of {parts:?}"
    );
}

fn table(columns: &str, key: &[&str]) -> Table {
    let spec = TableSpec::new("t", parse_columns(columns).unwrap(), key);
    Table::new(TableId::default(), 0, spec).unwrap()
}

/// Checks and converts `file` for the `existing` table, or for a new one called `t`.
fn load(
    file: impl AsRef<[u8]>,
    existing: Option<&Table>,
    options: ImportOptions,
) -> Result<Loaded> {
    let source = Source::spool(file.as_ref(), options)?;
    let notices = RefCell::new(String::new());
    let report = |event: Event| {
        if let Event::Notice(notice) = event {
            notices.borrow_mut().push_str(&notice);
        }
    };
    let table = check(
        &source,
        definition_for(&source, "t", existing.cloned(), &report)?,
        None,
        None,
        &report,
    )?
    .table;
    let mut reader = RowReader::open(&source, &table)?;
    let mut rows = Vec::new();
    while reader.advance()? {
        rows.push(reader.take()?);
    }
    drop(reader);
    Ok(Loaded {
        table,
        rows,
        notices: notices.into_inner(),
    })
}
