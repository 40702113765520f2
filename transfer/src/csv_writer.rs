//! Rows as delimited text that an import reads back unchanged.
//!
//! NULL is an empty cell, and empty text is `""`. A row that is all NULL starts with `\N`, since it would otherwise be
//! blank. Text is quoted whenever a reader could take it for anything else, another delimiter included.

use std::fmt::Write as _;
use std::io::{self, Write};

use withy_model::Value;

use crate::csv_reader::{DELIMITERS, NULL_ROW};

/// Writes CSV to `out`, one call a line.
pub struct CsvWriter<W: Write> {
    out: W,
    delimiter: char,
    spreadsheet_safe: bool,
    line: String,
}

impl<W: Write> CsvWriter<W> {
    /// With `spreadsheet_safe`, text that a spreadsheet would run as a formula gets `'` in front.
    pub fn new(out: W, spreadsheet_safe: bool) -> Self {
        Self { out, delimiter: ',', spreadsheet_safe, line: String::new() }
    }

    pub(crate) fn delimited_by(self, delimiter: char) -> Self {
        Self { delimiter, ..self }
    }

    pub fn header(&mut self, names: &[String]) -> io::Result<()> {
        self.row(&names.iter().cloned().map(Value::Text).collect::<Vec<_>>())
    }

    pub fn row(&mut self, values: &[Value]) -> io::Result<()> {
        self.line.clear();
        if values.iter().all(Value::is_null) {
            self.line.push_str(NULL_ROW);
        }
        for (place, value) in values.iter().enumerate() {
            if place > 0 {
                self.line.push(self.delimiter);
            }
            match value {
                Value::Null => {}
                Value::Text(text) => self.text(text, self.spreadsheet_safe),
                Value::Bytes(_) => self.text(&value.to_string(), self.spreadsheet_safe),
                Value::Json(json) => self.text(json, false),
                _ => write!(self.line, "{value}").map_err(io::Error::other)?,
            }
        }
        self.line.push('\n');
        self.out.write_all(self.line.as_bytes())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn text(&mut self, text: &str, disarm: bool) {
        let needs_quotes = text.is_empty()
            || text == NULL_ROW
            || text.trim() != text
            || text.starts_with(['\u{feff}', '{', '['])
            || text.bytes().any(|byte| DELIMITERS.contains(&byte) || b"\"\r\n".contains(&byte));
        let guard = if disarm && text.starts_with(['=', '+', '-', '@', '\t', '\r']) { "'" } else { "" };
        if needs_quotes {
            self.line.extend(["\"", guard, text.replace('"', "\"\"").as_str(), "\""]);
        } else {
            self.line.extend([guard, text]);
        }
    }
}
