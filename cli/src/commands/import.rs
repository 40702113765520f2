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
use withy_transfer::{Event, Format, ImportOptions, OnDuplicate, Stage};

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

    /// What a key that the table already holds does: fail, or replace the stored values with those
    /// of the file
    #[arg(long, value_name = "fail|replace", default_value = "fail")]
    on_duplicate: OnDuplicate,

    /// In a replaced row, also overwrite the columns that the file lacks or has an error such as
    /// #N/A in
    #[arg(long)]
    overwrite_missing: bool,

    /// Add to a table with no key that already holds rows
    #[arg(long)]
    append: bool,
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
    let report = move |event: Event| {
        if let Event::Created(table) = &event {
            noted.set(table.clone()).ok();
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
    let table = &args.table;
    let rows = outcome?;
    let sentence = format!("imported {} into table {table}", counted(rows, "row"));
    Ok(context
        .output
        .report(&json!({"table": table, "rows": rows}), sentence)?)
}

impl Args {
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
