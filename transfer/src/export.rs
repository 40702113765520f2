//! One snapshot of a table's rows, written out in key order.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use futures::StreamExt;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use withy_client::{Scan, TableClient};
use withy_model::{Error, Result, Row, Value};

use crate::draft::write_file;
use crate::format::check_extension;
use crate::import::crashed;
use crate::json_reader::JSON_NULL_FIELD;
use crate::{CsvWriter, ExportOptions, Format, FormulaGuard};

const BUFFER_BYTES: usize = 64 << 10;

/// Writes every row to `file`, or else to standard output, and calls `progress` with the number so far after each.
/// Returns that number. A closed pipe ends it early, and is no error.
///
/// The rows are those of one instant, whatever is written meanwhile.
pub async fn export(
    table: &TableClient,
    file: Option<&Path>,
    options: ExportOptions,
    progress: impl Fn(u64) + Send + 'static,
) -> Result<u64> {
    let format = options.format.or(file.and_then(Format::of_path)).unwrap_or(Format::Csv);
    if let Some(path) = file.filter(|_| options.format.is_none()) {
        check_extension(path)?;
    }
    if let Some(flag) = options.guard.flag().filter(|_| format == Format::Jsonl) {
        return Err(Error::invalid(format!("{flag} is for CSV and TSV, not JSON Lines")));
    }
    let names: Vec<String> = table.definition().spec().columns.iter().map(|column| column.name.clone()).collect();
    if format == Format::Jsonl && names.iter().any(|name| name == JSON_NULL_FIELD) {
        return Err(Error::invalid(format!("JSON Lines reserves the column name {JSON_NULL_FIELD}; export CSV")));
    }
    let snapshot = table.snapshot().await?;
    // Named, so that a column added meanwhile cannot make later rows wider than the header.
    let mut scan = Scan::default().at(&snapshot);
    scan.columns.clone_from(&names);
    let (mut stream, runtime, path) = (table.scan(scan), Handle::current(), file.map(Path::to_owned));
    let writing = spawn_blocking(move || {
        let mut count = 0;
        let rows = std::iter::from_fn(|| runtime.block_on(stream.next())).inspect(|_| {
            count += 1;
            progress(count);
        });
        let write = |out: &mut dyn Write| write_rows(out, format, options.guard, &names, rows);
        let outcome = match &path {
            Some(path) => write_file(path, write),
            None => write(&mut io::stdout()),
        };
        match outcome {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(cause.downcast::<Error>().unwrap_or_else(|cause| {
                    let place = path.map_or("the output".to_owned(), |path| path.display().to_string());
                    Error::invalid(format!("cannot write {place}: {cause}"))
                }))
            }
            _ => Ok(count),
        }
    });
    let outcome = writing.await;
    // One that cannot be closed ends with its lease, and takes nothing from what was written.
    snapshot.close().await.ok();
    outcome.map_err(crashed)?
}

/// The failure of a row comes back inside the `io::Error`.
pub(crate) fn write_rows(
    out: &mut dyn Write,
    format: Format,
    guard: FormulaGuard,
    names: &[String],
    rows: impl Iterator<Item = Result<Row>>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_BYTES, out);
    let rows = rows.map(|row| row.map_err(io::Error::other));
    if format == Format::Jsonl {
        for row in rows {
            serde_json::to_writer(&mut out, &mark_json_nulls(row?))?;
            out.write_all(b"\n")?;
        }
        return out.flush();
    }
    let mut csv = CsvWriter::new(out, guard).delimited_by(if format == Format::Tsv { '\t' } else { ',' });
    csv.header(names)?;
    for row in rows {
        csv.row(row?.values())?;
    }
    csv.flush()
}

/// NULL and JSON's `null` are spelled alike, so a row that holds the latter gets a field that says where.
fn mark_json_nulls(row: Row) -> Row {
    let is_json_null = |value: &Value| matches!(value, Value::Json(json) if json == "null");
    let marked: Vec<&str> = row.iter().filter(|&(_, value)| is_json_null(value)).map(|(name, _)| name).collect();
    if marked.is_empty() {
        return row;
    }
    let mark = (JSON_NULL_FIELD, Value::Json(serde_json::Value::from(marked).to_string()));
    row.iter().map(|(name, value)| (name, value.clone())).chain([mark]).collect()
}
