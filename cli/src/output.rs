//! Results on stdout, as a table, JSON or CSV.
//!
//! Rows stream in bounded memory. Every write returns its error, so that a closed pipe ends a command quietly.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::sync::OnceLock;

use serde_json::Value as Json;
use withy_model::Value;
use withy_transfer::{CsvWriter, FormulaGuard};

use crate::grid::Grid;

/// The guard of all CSV on stdout. Like stdout it belongs to the process, so no command can print around it.
static GUARD: OnceLock<FormulaGuard> = OnceLock::new();

/// Chooses the guard of `--output csv`, before anything is printed. Only the first call counts.
pub fn set_guard(guard: FormulaGuard) {
    GUARD.get_or_init(|| guard);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Output {
    /// Aligned columns, for people
    Table,
    /// One object a line
    Json,
    /// A header, then one record a row
    Csv,
}

/// Rows on their way to stdout. The last of them show only after [`finish`](Self::finish).
pub struct Rows(Sink);

enum Sink {
    Table(Grid<BufWriter<Stdout>>),
    Json(Vec<String>, BufWriter<Stdout>),
    Csv(Box<CsvWriter<BufWriter<Stdout>>>),
}

impl Output {
    /// Starts a list of rows with these columns.
    pub fn rows(self, names: &[impl AsRef<str>]) -> io::Result<Rows> {
        let names: Vec<String> = names.iter().map(|name| name.as_ref().to_owned()).collect();
        let out = BufWriter::with_capacity(64 << 10, io::stdout());
        Ok(Rows(match self {
            Self::Table => Sink::Table(Grid::new(out, &names)),
            Self::Json => Sink::Json(names, out),
            Self::Csv => {
                let mut csv = CsvWriter::new(out, GUARD.get().copied().unwrap_or_default());
                csv.header(&names)?;
                Sink::Csv(Box::new(csv))
            }
        }))
    }

    /// Prints what a command did: `sentence` for people, or else the fields of `object`.
    pub fn report(self, object: &Json, sentence: impl Display) -> io::Result<()> {
        match self {
            Self::Table => paragraph(sentence),
            _ => {
                let names: Vec<&str> =
                    object.as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect();
                self.list(&names, [object.clone()])
            }
        }
    }

    /// Prints objects as rows. JSON keeps all their fields; the other forms show those in `names`.
    pub fn list(self, names: &[&str], objects: impl IntoIterator<Item = Json>) -> io::Result<()> {
        if self == Self::Json {
            return objects.into_iter().try_for_each(line);
        }
        let mut rows = self.rows(names)?;
        for object in objects {
            rows.push(&names.iter().map(|&name| cell(&object[name])).collect::<Vec<_>>())?;
        }
        rows.finish()
    }
}

impl Rows {
    /// Adds a row, with one value for each column.
    pub fn push(&mut self, values: &[Value]) -> io::Result<()> {
        match &mut self.0 {
            Sink::Table(grid) => grid.push(values),
            Sink::Csv(csv) => csv.row(values),
            // Going through a JSON tree would round the numbers inside a `json` value.
            Sink::Json(names, out) => {
                out.write_all(b"{")?;
                for (place, (name, value)) in names.iter().zip(values).enumerate() {
                    if place > 0 {
                        out.write_all(b",")?;
                    }
                    serde_json::to_writer(&mut *out, name)?;
                    out.write_all(b":")?;
                    serde_json::to_writer(&mut *out, value)?;
                }
                out.write_all(b"}\n")
            }
        }
    }

    pub fn finish(self) -> io::Result<()> {
        match self.0 {
            Sink::Table(grid) => grid.finish(),
            Sink::Json(_, mut out) => out.flush(),
            Sink::Csv(mut csv) => csv.flush(),
        }
    }
}

/// A field of a report as a cell. A list is its items with commas between.
fn cell(field: &Json) -> Value {
    match field {
        Json::Null => Value::Null,
        Json::String(text) => Value::Text(text.clone()),
        Json::Array(items) => items.iter().map(|item| cell(item).to_string()).collect::<Vec<_>>().join(",").into(),
        _ => field.as_i64().map(Value::Int).or(field.as_f64().map(Value::Float)).unwrap_or(field.to_string().into()),
    }
}

/// Prints one line as it is.
pub fn line(text: impl Display) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{text}")?;
    out.flush()
}

/// Prints lines for people, with their control characters escaped.
pub fn paragraph(text: impl Display) -> io::Result<()> {
    text.to_string().lines().try_for_each(|text| line(printable(text)))
}

/// Escapes the characters with which text could drive a terminal, or reorder what it shows.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_unsafe(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// `1 row`, `2 rows`.
pub fn counted(count: u64, noun: &str) -> String {
    match (count, noun) {
        (1, _) => format!("1 {noun}"),
        (_, "index") => format!("{count} indexes"),
        (_, "entry") => format!("{count} entries"),
        _ => format!("{count} {noun}s"),
    }
}
