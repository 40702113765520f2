//! The progress and the summary of a backup or a restore.

use std::io;

use bytesize::ByteSize;
use indicatif::ProgressBar;
use serde_json::json;
use withy_transfer::{Contents, Location, Progress, Summary};

use crate::output::{self, Output, counted, printable, progress};

/// Shows `event` on `bar`, which starts again with each stage.
pub fn show_progress(event: Progress, bar: &ProgressBar) {
    match event {
        Progress::Rows { stage, done, total } => {
            let stage = printable(&stage).into_owned();
            if bar.prefix() != stage {
                bar.reset();
                bar.set_prefix(stage);
            }
            if let Some(total) = total {
                bar.set_length(total);
            }
            bar.set_position(done);
        }
        Progress::Notice(text) => bar.suspend(|| progress::notice(format_args!("note: {text}"))),
        _ => {}
    }
}

/// `action` starts the sentence for people, as in "backed up to …".
pub fn print_summary(
    summary: &Summary,
    location: &Location,
    action: &str,
    output: Output,
) -> io::Result<()> {
    let (object, sentence) = describe(summary, location, action);
    output.report(&object, sentence)
}

/// What `withy backup check` found. CSV has the tables alone.
pub fn print_contents(contents: &Contents, location: &Location, output: Output) -> io::Result<()> {
    let (mut object, sentence) = describe(
        &contents.summary,
        location,
        &format!("the backup at {location} is whole"),
    );
    let tables = contents.tables.iter().map(
        |it| json!({"table": it.name, "rows": it.rows, "bytes": it.bytes, "indexes": it.indexes}),
    );
    if output == Output::Json {
        object["contents"] = json!({"tables": Vec::from_iter(tables), "views": contents.views, "functions": contents.functions});
        return output.report(&object, sentence);
    }
    output.list(&["table", "rows", "bytes", "indexes"], tables)?;
    if output == Output::Table {
        let others = [
            ("views", &contents.views),
            ("functions", &contents.functions),
        ];
        for (what, names) in others.into_iter().filter(|it| !it.1.is_empty()) {
            output::paragraph(format!("{what}: {}", names.join(", ")))?;
        }
        output::paragraph(sentence)?;
    }
    Ok(())
}

/// As an object, and as a sentence.
fn describe(summary: &Summary, location: &Location, action: &str) -> (serde_json::Value, String) {
    let Summary {
        id,
        taken_at,
        tables,
        indexes,
        views,
        functions,
        rows,
        bytes,
        ..
    } = summary;
    let some = [(*views, "view"), (*functions, "function")]
        .into_iter()
        .filter(|it| it.0 > 0);
    let others: String = some
        .map(|(count, what)| format!(", {}", counted(count, what)))
        .collect();
    let sentence = format!(
        "{action}: {}{others}, {} and {} ({}), as of {taken_at}",
        counted(*tables, "table"),
        counted(*indexes, "index"),
        counted(*rows, "row"),
        ByteSize(*bytes),
    );
    let object = json!({
        "id": id,
        "location": location.to_string(),
        "taken_at": taken_at,
        "tables": tables,
        "indexes": indexes,
        "rows": rows,
        "bytes": bytes,
        "views": views,
        "functions": functions,
    });
    (object, sentence)
}
