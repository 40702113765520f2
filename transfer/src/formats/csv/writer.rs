//! Writes rows as delimited text that an import reads back unchanged.
//!
//! NULL is an empty cell, and empty text is `""`. A row that is all NULL starts with `\N`, since it
//! would otherwise be blank. Text is quoted whenever a reader could take it for anything else,
//! another delimiter included.

use std::fmt::Write as _;
use std::io::{self, Write};

use withy_model::Value;

use super::delimiter::DELIMITERS;
use super::{FormulaGuard, NULL_ROW};
use crate::formats::markers::{is_missing_marker, is_spreadsheet_error};

/// Writes CSV to `out`, one call a line.
pub struct CsvWriter<W: Write> {
    out: W,
    delimiter: char,
    guard: FormulaGuard,
    /// The line that is being built. The buffer is reused.
    line: String,
}

impl<W: Write> CsvWriter<W> {
    /// Text and names that `guard` covers get `'` in front.
    pub fn new(out: W, guard: FormulaGuard) -> Self {
        Self {
            out,
            delimiter: ',',
            guard,
            line: String::new(),
        }
    }

    pub(crate) fn delimited_by(self, delimiter: char) -> Self {
        Self { delimiter, ..self }
    }

    pub fn header(&mut self, names: &[String]) -> io::Result<()> {
        let cells: Vec<Value> = names.iter().cloned().map(Value::Text).collect();
        self.row(&cells)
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
        // `NULL` is valid base64, and an import refuses it as ambiguous unless it is quoted.
        if is_missing_marker(text) {
            self.line.extend(["\"", text, "\""]);
            return;
        }
        // Base64 may start with `+` but cannot call a function. Only the strict guard prefixes it,
        // so that by default any decoder can read it.
        let is_guarded = self.guard == FormulaGuard::Strict && self.guard.covers(text);
        self.text(text, is_guarded);
    }

    fn text(&mut self, text: &str, is_guarded: bool) {
        let needs_quotes = text.is_empty()
            || text == NULL_ROW
            || is_spreadsheet_error(text)
            || text.trim() != text
            || text.starts_with(['\u{feff}', '{', '['])
            || text
                .bytes()
                .any(|byte| DELIMITERS.contains(&byte) || b"\"\r\n".contains(&byte));
        let guard = if is_guarded { "'" } else { "" };
        if needs_quotes {
            self.line
                .extend(["\"", guard, text.replace('"', "\"\"").as_str(), "\""]);
        } else {
            self.line.extend([guard, text]);
        }
    }
}
