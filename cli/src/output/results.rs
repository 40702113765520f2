//! Results on stdout in the form that `--output` chose: a table, JSON or CSV. Rows stream in
//! bounded memory.

use std::fmt::Display;
use std::io::{self, BufWriter, Stdout, Write};
use std::sync::OnceLock;

use serde_json::Value as Json;
use withy_model::Value;
use withy_transfer::{CsvWriter, FormulaGuard};

use super::grid::Grid;
use super::text::{line, paragraph};

/// The formula guard for all CSV on stdout. It is global, as stdout is, so that no command can
/// print CSV without it.
static GUARD: OnceLock<FormulaGuard> = OnceLock::new();

/// Chooses the formula guard of `--output csv`, before anything is printed. Only the first call
/// counts.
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
    /// With the names of the columns.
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
        if self == Self::Table {
            return paragraph(sentence);
        }
        let fields = object.as_object().into_iter().flatten();
        let names: Vec<&str> = fields.map(|(name, _)| name.as_str()).collect();
        self.list(&names, [object.clone()])
    }

    /// Prints objects as rows. JSON keeps all their fields; the other forms show those in `names`.
    pub fn list(self, names: &[&str], objects: impl IntoIterator<Item = Json>) -> io::Result<()> {
        if self == Self::Json {
            for object in objects {
                line(object)?;
            }
            return Ok(());
        }
        let mut rows = self.rows(names)?;
        for object in objects {
            let cells: Vec<Value> = names.iter().map(|&name| cell(&object[name])).collect();
            rows.push(&cells)?;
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
            // Written field by field, since a `serde_json::Value` would round the numbers inside a
            // `json` value.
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

    /// Shows the rows so far.
    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Sink::Table(grid) => grid.flush(),
            Sink::Json(_, out) => out.flush(),
            Sink::Csv(csv) => csv.flush(),
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.flush()
    }
}

/// A field of a report as a cell. A list is its items with commas between.
fn cell(field: &Json) -> Value {
    match field {
        Json::Null => Value::Null,
        Json::String(text) => Value::Text(text.clone()),
        Json::Array(items) => {
            let texts: Vec<String> = items.iter().map(|item| cell(item).to_string()).collect();
            Value::Text(texts.join(","))
        }
        _ => match (field.as_i64(), field.as_f64()) {
            (Some(int), _) => Value::Int(int),
            (None, Some(float)) => Value::Float(float),
            (None, None) => Value::Text(field.to_string()),
        },
    }
}
