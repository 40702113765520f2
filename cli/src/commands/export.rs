//! `withy export`: writes a table's rows to a file or to stdout.

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use indicatif::ProgressBar;
use serde_json::json;
use withy_transfer::{ExportOptions, Format};

use crate::exit::Failure;
use crate::flags::Context;
use crate::flags::readable::Readable;
use crate::output::{Output, counted, progress};

#[derive(clap::Args)]
pub struct Args {
    /// The table or view to write out
    #[arg(long, short, value_parser = NonEmptyStringValueParser::new())]
    table: String,

    /// The file to write, gzipped if its name ends in .gz [default: stdout]
    file: Option<PathBuf>,

    /// csv, tsv, jsonl or parquet [default: as the file's name shows, or else csv]
    #[arg(long)]
    format: Option<Format>,

    /// Put ' before all text that starts with = + - or @, and not only before formulas
    #[arg(long)]
    spreadsheet_safe: bool,
}

pub async fn run(args: Args, context: &Context) -> Result<(), Failure> {
    let file = args.file.as_deref().filter(|path| path.as_os_str() != "-");
    let mut options = ExportOptions::default();
    options.format = args.format;
    if args.format.is_none() && file.is_none() && context.output == Output::Json {
        options.format = Some(Format::Jsonl);
    }
    options.guard = context.guard(args.spreadsheet_safe)?;
    let table = Readable::open(&context.connect().await?, &args.table, false).await?;
    // A bar would be drawn over rows that go to the same terminal.
    let is_on_screen = file.is_none() && io::stdout().is_terminal();
    let bar = if is_on_screen {
        ProgressBar::hidden()
    } else {
        progress::rows("exporting", None)
    };
    let shown = bar.clone();
    let show = move |rows| shown.set_position(rows);
    let outcome = match &table {
        Readable::Table(table) => withy_transfer::export(table, file, options, show).await,
        Readable::View(view) => withy_transfer::export_view(view, file, options, show).await,
    };
    bar.finish_and_clear();
    let rows = outcome?;
    // No report is printed if the rows may have gone to stdout, where it would be mixed with them.
    if let Some(path) = file
        && !path.starts_with("/dev/stdout")
        && !path.starts_with("/dev/fd")
    {
        let path = path.display().to_string();
        let sentence = format!("exported {} to {path}", counted(rows, "row"));
        context.output.report(
            &json!({"table": args.table, "file": path, "rows": rows}),
            sentence,
        )?;
    }
    Ok(())
}
