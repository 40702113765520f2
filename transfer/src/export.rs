//! Writes the rows of a table, in key order, or of a view to a file, as of one snapshot.
//!
//! Rows stream from the scan to the file. A regular file is replaced atomically, so a failed export
//! leaves the old one.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;

use futures::StreamExt;
use futures::stream::BoxStream;
use tokio::runtime::Handle;
use tokio::task::spawn_blocking;
use withy_client::{Scan, TableClient, ViewClient};
use withy_model::{Column, Error, Result, Row, Table};

use crate::atomic_file::write_file;
#[cfg(feature = "arrow")]
use crate::formats::parquet::write_parquet;
use crate::formats::{
    CsvWriter, Format, FormulaGuard, JSON_NULL_FIELD, check_extension, has_gzip_extension,
    write_json_line,
};
use crate::task::task_failed;

const BUFFER_BYTES: usize = 64 << 10;

/// The settings of an export. Error messages name them by their command-line flags.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ExportOptions {
    /// By default, what the file's name shows, or else CSV.
    pub format: Option<Format>,
    pub guard: FormulaGuard,
}

/// Writes every row to `file`, or else to standard output, and calls `progress` with the number so
/// far after each. Returns that number. A closed pipe ends it early, and is no error.
///
/// The rows are those of one instant, whatever is written meanwhile.
pub async fn export(
    table: &TableClient,
    file: Option<&Path>,
    options: ExportOptions,
    progress: impl Fn(u64) + Send + 'static,
) -> Result<u64> {
    let (format, columns) = layout(table.definition(), file, &options)?;
    let snapshot = table.snapshot().await?;
    // The columns are named, so that a column added meanwhile cannot make later rows wider than the
    // header.
    let mut scan = Scan::default().at(&snapshot);
    scan.columns = columns.iter().map(|it| it.name.clone()).collect();
    let outcome = write_stream(table.scan(scan), format, columns, file, options, progress).await;
    // A snapshot that cannot be closed ends with its lease, and the file is whole either way.
    snapshot.close().await.ok();
    outcome
}

/// As [`export`], for a view.
pub async fn export_view(
    view: &ViewClient,
    file: Option<&Path>,
    options: ExportOptions,
    progress: impl Fn(u64) + Send + 'static,
) -> Result<u64> {
    let (format, columns) = layout(view.shape(), file, &options)?;
    write_stream(
        view.scan(Scan::default()),
        format,
        columns,
        file,
        options,
        progress,
    )
    .await
}

/// The format, and the columns.
fn layout(
    table: &Table,
    file: Option<&Path>,
    options: &ExportOptions,
) -> Result<(Format, Vec<Column>)> {
    let format = choose_format(file, options)?;
    let columns = &table.spec().columns;
    if format == Format::Jsonl && columns.iter().any(|it| it.name == JSON_NULL_FIELD) {
        return Err(Error::invalid(format!(
            "JSON Lines reserves the column name {JSON_NULL_FIELD}; export CSV"
        )));
    }
    Ok((format, columns.clone()))
}

async fn write_stream(
    mut stream: BoxStream<'static, Result<Row>>,
    format: Format,
    columns: Vec<Column>,
    file: Option<&Path>,
    options: ExportOptions,
    progress: impl Fn(u64) + Send + 'static,
) -> Result<u64> {
    let runtime = Handle::current();
    let path = file.map(Path::to_owned);
    let writing = spawn_blocking(move || {
        let mut count = 0;
        let rows = std::iter::from_fn(|| runtime.block_on(stream.next())).inspect(|_| {
            count += 1;
            progress(count);
        });
        let names: Vec<_> = columns.iter().map(|it| it.name.clone()).collect();
        let write = |out: &mut (dyn Write + Send)| match format {
            #[cfg(feature = "arrow")]
            Format::Parquet => {
                write_parquet(out, &columns, rows.map(|it| it.map_err(io::Error::other)))
            }
            #[cfg(not(feature = "arrow"))]
            Format::Parquet => Err(io::Error::other(Format::no_parquet())),
            _ => write_rows(out, format, options.guard, &names, rows),
        };
        let outcome = match &path {
            Some(path) => write_file(path, write),
            None => write(&mut io::stdout()),
        };
        match outcome {
            Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                Err(write_error(cause, path.as_deref()))
            }
            _ => Ok(count),
        }
    });
    writing.await.map_err(task_failed)?
}

/// The format from `options`, or else from the file's name, or else CSV. Refuses a name or a flag
/// that does not go with it.
fn choose_format(file: Option<&Path>, options: &ExportOptions) -> Result<Format> {
    let format = match (options.format, file) {
        (Some(format), _) => format,
        (None, Some(path)) => {
            check_extension(path)?;
            Format::of_path(path).unwrap_or(Format::Csv)
        }
        (None, None) => Format::Csv,
    };
    if matches!(format, Format::Jsonl | Format::Parquet)
        && let Some(flag) = options.guard.flag()
    {
        return Err(Error::invalid(format!(
            "{flag} is for CSV and TSV, not JSON Lines or Parquet"
        )));
    }
    if format == Format::Parquet && file.is_some_and(has_gzip_extension) {
        return Err(Error::invalid(
            "Parquet is compressed already; leave .gz out of the name",
        ));
    }
    if format == Format::Parquet && file.is_none() && io::stdout().is_terminal() {
        return Err(Error::invalid(
            "Parquet is not text; name a file, or redirect the output",
        ));
    }
    Ok(format)
}

/// The scan's error if `cause` wraps one, or else an error about the output.
fn write_error(cause: io::Error, path: Option<&Path>) -> Error {
    cause.downcast::<Error>().unwrap_or_else(|cause| {
        let place = path.map_or("the output".to_owned(), |path| path.display().to_string());
        Error::invalid(format!("cannot write {place}: {cause}"))
    })
}

/// Writes `rows` in a `format` of text. An error among the rows stops it, and is returned wrapped in the
/// `io::Error`.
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
            write_json_line(&mut out, row?)?;
        }
        return out.flush();
    }
    let delimiter = if format == Format::Tsv { '\t' } else { ',' };
    let mut csv = CsvWriter::new(out, guard).delimited_by(delimiter);
    csv.header(names)?;
    for row in rows {
        csv.row(row?.values())?;
    }
    csv.flush()
}
