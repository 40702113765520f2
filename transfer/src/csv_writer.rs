//! Rows as delimited text that an import reads back unchanged.
//!
//! NULL is an empty cell, and empty text is `""`. A row that is all NULL starts with `\N`, since it would otherwise be
//! blank. Text is quoted whenever a reader could take it for anything else, another delimiter included.

use std::fmt::Write as _;
use std::io::{self, Write};

use withy_model::Value;

use crate::FormulaGuard;
use crate::csv_reader::{DELIMITERS, NULL_ROW};
use crate::dialect::{is_error_word, is_missing_word};

/// Writes CSV to `out`, one call a line.
pub struct CsvWriter<W: Write> {
    out: W,
    delimiter: char,
    guard: FormulaGuard,
    line: String,
}

impl<W: Write> CsvWriter<W> {
    /// Text and names that `guard` covers get `'` in front.
    pub fn new(out: W, guard: FormulaGuard) -> Self {
        Self { out, delimiter: ',', guard, line: String::new() }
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
                Value::Text(text) => self.text(text, self.guard.covers(text)),
                Value::Bytes(_) => self.base64(&value.to_string()),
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

    fn base64(&mut self, text: &str) {
        if is_missing_word(text) {
            self.line.extend(["\"", text, "\""]);
        } else {
            // Base64 may start with `+` but cannot call anything, so by default it stays fit for any decoder.
            self.text(text, self.guard == FormulaGuard::Strict && self.guard.covers(text));
        }
    }

    fn text(&mut self, text: &str, is_guarded: bool) {
        let needs_quotes = text.is_empty()
            || text == NULL_ROW
            || is_error_word(text)
            || text.trim() != text
            || text.starts_with(['\u{feff}', '{', '['])
            || text.bytes().any(|byte| DELIMITERS.contains(&byte) || b"\"\r\n".contains(&byte));
        let guard = if is_guarded { "'" } else { "" };
        if needs_quotes {
            self.line.extend(["\"", guard, text.replace('"', "\"\"").as_str(), "\""]);
        } else {
            self.line.extend([guard, text]);
        }
    }
}
