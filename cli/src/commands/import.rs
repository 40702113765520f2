//! `withy import`: loads a CSV, TSV, JSON Lines or Parquet file into a table, which it creates if there is
//! none.

use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use serde_json::json;
use tokio::signal::unix::SignalKind;
use withy_model::{Error, Partitioning, Table, parse_columns};
use withy_transfer::{Event, Format, ImportOptions, Imported, OnDuplicate, Stage};

use crate::exit::{Failure, Signals};
use crate::flags::Context;
use crate::flags::values::optional_names;
use crate::output::{counted, progress};

#[derive(clap::Args)]
pub struct Args {
    /// A CSV, TSV or JSON Lines file, which may be gzipped, or a Parquet file; - is stdin
    file: PathBuf,

    /// The table to load. A new one gets its types from the whole file
    #[arg(long, short, value_parser = NonEmptyStringValueParser::new())]
    table: String,

    /// The columns of a new table's key, in order. A table with no key is round-robin
    #[arg(long, value_name = "A,B")]
    key: Option<String>,

    /// For a new table: hash (of the whole key; the default), hash:A,B, range, round-robin or
    /// replicated
    #[arg(long, value_name = "HOW")]
    partition: Option<Partitioning>,

    /// Columns of a new table whose types are not to be inferred, such as 'zip text'
    #[arg(long)]
    columns: Option<String>,

    /// A cell that stands for a missing value, such as NA; repeat it for more
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    null: Vec<String>,

    /// csv, tsv, jsonl or parquet [default: as the file's name or first line shows]
    #[arg(long)]
    format: Option<Format>,

    /// The character between cells, or tab [default: a comma, semicolon, tab or bar, as the first
    /// lines show]
    #[arg(long, value_name = "CHAR", value_parser = parse_delimiter)]
    delimiter: Option<u8>,

    /// The number of lines above the header
    #[arg(long, value_name = "N", default_value_t = 0)]
    skip_rows: u64,

    /// Numbers are written as 1.234,5
    #[arg(long)]
    decimal_comma: bool,

    /// Numbers have marks between their thousands, as in 1,234.5
    #[arg(long)]
    thousands: bool,

    /// The form of dates or times, such as '%d/%m/%Y' or '%m/%d/%Y %H:%M'; repeat it for more
    #[arg(long, value_name = "FORMAT")]
    date_format: Vec<String>,

    /// The file was exported with --spreadsheet-safe, so take off each ' that it added
    #[arg(long)]
    spreadsheet_safe: bool,

    /// The file's encoding, such as windows-1252 [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,

    /// What a key that the table already holds does: fail, replace the row, or update only the
    /// file's columns. Only rows that differ are written
    #[arg(long, value_name = "fail|replace|update", default_value = "fail")]
    on_duplicate: OnDuplicate,

    /// In a replaced row, also overwrite the columns that the file lacks or has an error such as
    /// #N/A in
    #[arg(long)]
    overwrite_missing: bool,

    /// Add to a table with no key that already holds rows
    #[arg(long)]
    append: bool,

    /// Delete the stored rows whose keys the file lacks
    #[arg(long)]
    delete_missing: bool,

    /// Load the file beside the table, and swap it in whole, with its indexes
    #[arg(long)]
    replace_table: bool,

    /// Count the rows that would be added, changed and removed, and write none
    #[arg(long)]
    dry_run: bool,

    /// Load the good lines, and write the others to this file, with their causes
    #[arg(long, value_name = "FILE")]
    rejects: Option<PathBuf>,

    /// A column of the file that is not loaded; repeat it for more
    #[arg(long, value_name = "NAME")]
    ignore_column: Vec<String>,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let mut options = args.options()?;
    options.guard = context.guard(args.spreadsheet_safe)?;
    let file = Some(args.file.as_path()).filter(|path| path.as_os_str() != "-");
    let client = context.connect().await?;
    if file.is_none() && io::stdin().is_terminal() {
        progress::notice("reading rows from the terminal; end them with Ctrl-D");
    }
    let bar = progress::bytes("reading", 0);
    let shown = bar.clone();
    let created = Arc::new(OnceLock::new());
    let noted = created.clone();
    let name = args.table.clone();
    let report = move |event: Event| {
        if let Event::Created(table) = &event {
            noted.set(table.clone()).ok();
            if table.name() != name {
                return;
            }
        }
        show_progress(event, &shown)
    };
    let mut signals = Signals::listen(&[SignalKind::interrupt(), SignalKind::terminate()])?;
    let outcome = tokio::select! {
        rows = withy_transfer::import(&client, &args.table, file, options, report) => {
            rows.map_err(Failure::from)
        }
        signal = signals.next() => Err(Failure::Interrupted(signal)),
    };
    bar.finish_and_clear();
    if let (Err(Failure::Interrupted(_)), Some(table)) = (&outcome, created.get()) {
        // If this fails or a second signal ends it, the cluster drops the table by itself.
        tokio::select! {
            _ = client.abandon_table(table) => {}
            _ = signals.next() => {}
        }
    }
    let (object, sentence) = args.describe(&outcome?);
    Ok(context.output.report(&object, sentence)?)
}

impl Args {
    /// The result as an object, and as a sentence.
    fn describe(&self, imported: &Imported) -> (serde_json::Value, String) {
        let table = &self.table;
        let mut object = json!({"table": table, "rows": imported.rows});
        let verb = if self.dry_run {
            "would import"
        } else {
            "imported"
        };
        let mut sentence = format!(
            "{verb} {} into table {table}",
            counted(imported.rows, "row")
        );
        if let Some(it) = imported.changes {
            let counts = [
                ("added", it.added),
                ("changed", it.changed),
                ("unchanged", it.unchanged),
                ("removed", it.removed),
            ];
            counts
                .iter()
                .for_each(|(name, count)| object[name] = json!(count));
            sentence += &format!(
                ": {}",
                counts
                    .map(|(name, count)| format!("{count} {name}"))
                    .join(", ")
            );
        }
        if let Some(path) = &self.rejects {
            object["rejected"] = json!(imported.rejected);
            sentence += &format!(
                "; {} rejected, in {}",
                counted(imported.rejected, "line"),
                path.display()
            );
        }
        (object, sentence)
    }

    fn options(&self) -> Result<ImportOptions, Error> {
        let mut options = ImportOptions::default();
        options.key = optional_names(self.key.as_deref())?;
        options.partitioning = self.partition.clone();
        if let Some(columns) = &self.columns {
            options.columns = parse_columns(columns)?;
        }
        options.nulls = self.null.clone();
        options.format = self.format;
        options.delimiter = self.delimiter;
        options.skip_rows = self.skip_rows;
        options.decimal_comma = self.decimal_comma;
        options.thousands = self.thousands;
        options.date_formats = self.date_format.clone();
        options.encoding = self.encoding.clone();
        options.on_duplicate = self.on_duplicate;
        options.overwrite_missing = self.overwrite_missing;
        options.append = self.append;
        options.delete_missing = self.delete_missing;
        options.replace_table = self.replace_table;
        options.dry_run = self.dry_run;
        options.rejects = self.rejects.clone();
        options.ignored_columns = self.ignore_column.clone();
        Ok(options)
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        &[byte] => Ok(byte),
        _ => Err("expected one ASCII character, or tab"),
    }
}

/// Shows `event` on `bar`, which starts again with each pass over the file.
fn show_progress(event: Event, bar: &ProgressBar) {
    match event {
        Event::Progress {
            stage,
            done_bytes,
            total_bytes,
        } => {
            let label = match stage {
                Stage::Inferring => "inferring types",
                Stage::Checking => "checking",
                Stage::Comparing => "comparing",
                Stage::Indexing => "indexing",
                Stage::Loading => "loading",
            };
            if bar.prefix() != label {
                bar.reset();
                bar.set_prefix(label);
                bar.set_length(total_bytes);
            }
            bar.set_position(done_bytes);
        }
        Event::Notice(text) => bar.suspend(|| progress::notice(format_args!("note: {text}"))),
        Event::Created(table) => bar.suspend(|| progress::notice(describe_created(&table))),
        _ => {}
    }
}

fn describe_created(table: &Table) -> String {
    let spec = table.spec();
    let key = if spec.key.is_empty() {
        "no key".to_owned()
    } else {
        format!("key {}", spec.key.join(","))
    };
    let columns: Vec<_> = spec.columns.iter().map(ToString::to_string).collect();
    format!(
        "created table {} ({key}; {}): {}",
        spec.name,
        spec.partitioning,
        columns.join(", ")
    )
}
