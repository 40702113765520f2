//! A record: one row of a file, split into cells that have no type yet.
//!
//! All cells share one buffer, which is reused for the next row, so a record allocates only when it
//! grows.

use std::io::{self, Write};

use withy_model::{Error, Result, Type, Value};

use super::{FormulaGuard, write_json_line};

/// The field in which a rejected record has its cause.
pub(crate) const CAUSE_FIELD: &str = "_error";

/// Reads the records of a file in one format.
pub(crate) trait RecordReader {
    /// The names of the fields seen so far. A read may append to them, since a line of JSON can
    /// bring a new field.
    fn names(&self) -> &[String];

    /// The type of each field, if the format has types. Its records then have values in place of cells.
    fn types(&self) -> Option<&[Type]> {
        None
    }

    /// Fills `record` with the next row that is not blank. Returns false at the end of the file.
    fn read(&mut self, record: &mut Record) -> Result<bool>;

    /// From now on, keeps the text of each record for [`Self::write_rejected`].
    fn keep_text(&mut self) {}

    /// The header of a file of rejected records, if the format has one.
    fn rejects_header(&self) -> String {
        String::new()
    }

    /// Writes the record that was last read as it stood, after a field [`CAUSE_FIELD`]. A format that has no text writes
    /// JSON Lines.
    fn write_rejected(
        &self,
        record: &Record,
        cause: &str,
        mut out: &mut dyn Write,
    ) -> io::Result<()> {
        let fields = self
            .names()
            .iter()
            .map(String::as_str)
            .zip(record.values.iter().cloned());
        write_json_line(
            &mut out,
            [(CAUSE_FIELD, Value::from(cause))]
                .into_iter()
                .chain(fields)
                .collect(),
        )
    }

    /// Adds this format's likely causes to an `error` about field names that do not match the
    /// table's columns.
    fn explain_name(&self, error: Error) -> Error {
        error
    }

    /// Notices for the user about how the rows so far were read.
    fn notices(&self) -> Vec<String> {
        Vec::new()
    }
}

/// How a cell was written in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syntax {
    Unquoted,
    /// A CSV cell in quotes. The cell's text is without them.
    Quoted,
    /// One JSON value, as written.
    Json,
    /// A `null` that its line lists in `$json_null`: a value of type `json`, and not NULL.
    JsonNull,
}

#[derive(Clone, Copy)]
pub(crate) struct Cell<'a> {
    /// A position in [`RecordReader::names`].
    pub field: usize,
    pub syntax: Syntax,
    pub text: &'a str,
}

impl Cell<'_> {
    pub fn is_blank(&self) -> bool {
        self.syntax == Syntax::Unquoted && self.text.trim().is_empty()
    }
}

/// Where one cell lies in [`Record::text`].
struct CellSpan {
    field: usize,
    syntax: Syntax,
    start: usize,
    end: usize,
}

#[derive(Default)]
pub(crate) struct Record {
    /// The number of the line that the record starts on.
    pub line: u64,
    /// Whether the error of its reading was about it alone, so that the next record can be read.
    pub is_malformed: bool,
    /// One for each field, from a format that has types.
    pub values: Vec<Value>,
    text: String,
    spans: Vec<CellSpan>,
}

impl Record {
    /// Clears the record for a row that starts on `line`.
    pub fn start(&mut self, line: u64) {
        self.line = line;
        self.is_malformed = false;
        self.values.clear();
        self.text.clear();
        self.spans.clear();
    }

    /// Marks it as [malformed](Self::is_malformed), and hands the error back.
    pub fn malformed(&mut self, error: Error) -> Error {
        self.is_malformed = true;
        error
    }

    /// Adds to the text of the cell that is being read.
    pub fn append(&mut self, text: &str) {
        self.text.push_str(text);
    }

    /// Makes a cell of the text that was appended since the last one.
    pub fn end_cell(&mut self, field: usize, syntax: Syntax) {
        let start = self.spans.last().map_or(0, |span| span.end);
        self.spans.push(CellSpan {
            field,
            syntax,
            start,
            end: self.text.len(),
        });
    }

    /// Replaces each cell's field `i` with `fields[i]`, and drops the cells for which that is
    /// missing or `None`.
    pub fn map_fields(&mut self, fields: &[Option<usize>]) {
        self.spans.retain_mut(|span| {
            let Some(&Some(field)) = fields.get(span.field) else {
                return false;
            };
            span.field = field;
            true
        });
    }

    /// Strips the `'` that `guard` put before cells, and returns how many had one. Call it after
    /// the last cell is read.
    pub fn unguard(&mut self, guard: FormulaGuard) -> u64 {
        let mut count = 0;
        for span in &mut self.spans {
            if guard.has_guarded(&self.text[span.start..span.end]) {
                span.start += 1;
                count += 1;
            }
        }
        count
    }

    /// Makes every cell's text empty.
    pub fn empty_cells(&mut self) {
        for span in &mut self.spans {
            span.end = span.start;
        }
    }

    pub fn is_blank(&self) -> bool {
        self.cells().all(|cell| cell.is_blank())
    }

    /// The number of cells.
    pub fn width(&self) -> usize {
        self.spans.len()
    }

    pub fn size_bytes(&self) -> usize {
        self.text.len()
    }

    pub fn cells(&self) -> impl Iterator<Item = Cell<'_>> {
        self.spans.iter().map(|it| Cell {
            field: it.field,
            syntax: it.syntax,
            text: &self.text[it.start..it.end],
        })
    }
}
