//! Reads CSV records, and matches their cells to the names in the header.
//!
//! No value is dropped silently: every cell that holds one has a name above it, or the file is
//! refused.

use std::io::{self, Write};

use crate::formats::CAUSE_FIELD;
use withy_model::{Error, Result, excerpt};

use super::delimiter::{SAMPLE_ROWS, choose_delimiter, seek_header};
use super::splitter::Splitter;
use super::{FormulaGuard, NULL_ROW};
use crate::formats::lines::Lines;
use crate::formats::record::{Record, RecordReader, Syntax};

/// The options of an import that decide how cells are split.
pub(crate) struct CsvOptions {
    /// `None` means that it is detected.
    pub delimiter: Option<u8>,
    /// Whether numbers have a decimal comma, which makes the comma a less likely delimiter.
    pub decimal_comma: bool,
    pub guard: FormulaGuard,
}

pub(crate) struct CsvReader {
    splitter: Splitter,
    header_line: u64,
    names: Vec<String>,
    /// For each cell of the header up to the last with a name, its position in `names`. A cell with
    /// no name has `None`.
    fields: Vec<Option<usize>>,
    guard: FormulaGuard,
    unguarded_cells: u64,
    /// The notices about the header.
    notices: Vec<String>,
}

/// The header's names, each on one line, up to the last that is not empty.
fn header_names(header: &Record, notices: &mut Vec<String>) -> Vec<String> {
    let mut names = Vec::new();
    for cell in header.cells() {
        let name = cell.text.trim().replace("\r\n", " ");
        names.push(name.replace(['\r', '\n', '\t'], " "));
    }
    while names.last().is_some_and(String::is_empty) {
        names.pop();
    }
    // R and pandas write the labels of rows in a first column with no name.
    if let [first, rest @ ..] = names.as_mut_slice()
        && first.is_empty()
        && !rest.iter().any(String::is_empty)
    {
        *first = "column1".into();
        notices.push("the first column has no name in the header, so it is called column1".into());
    }
    names
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('"', "\"\""))
}

impl CsvReader {
    /// Reads the header. `open_lines` opens the file at its start, and is called several times if
    /// the delimiter must be detected.
    pub fn open(open_lines: &dyn Fn() -> Result<Lines>, options: CsvOptions) -> Result<Self> {
        let delimiter = match options.delimiter {
            Some(delimiter) => delimiter,
            None => choose_delimiter(open_lines, options.decimal_comma)?,
        };
        if !delimiter.is_ascii() || b"\"\r\n".contains(&delimiter) {
            return Err(Error::invalid(
                "--delimiter must be one ASCII character, and not a quote or a line end",
            ));
        }
        let mut lines = open_lines()?;
        seek_header(&mut lines)?;
        let mut header = Record::default();
        let splitter = Splitter::read_header(lines, delimiter, &mut header)?;
        if header.cells().any(|cell| cell.text.contains('\0')) {
            return Err(Error::invalid(format!(
                "line {} holds NUL bytes, so it is not text in this encoding; if it is UTF-16, \
                 pass --encoding utf-16le",
                header.line
            )));
        }
        let unguarded_cells = header.unguard(options.guard);
        let mut notices: Vec<String> = Vec::new();
        if splitter.padded {
            notices.push(
                "the header has a space after each delimiter, so such spaces are left out of cells"
                    .into(),
            );
        }
        let mut names = Vec::new();
        let mut fields = Vec::new();
        for name in header_names(&header, &mut notices) {
            if name.is_empty() {
                fields.push(None);
            } else {
                fields.push(Some(names.len()));
                names.push(name);
            }
        }
        Ok(Self {
            splitter,
            header_line: header.line,
            names,
            fields,
            guard: options.guard,
            unguarded_cells,
            notices,
        })
    }

    /// What stands between two cells.
    fn separator(&self) -> String {
        format!(
            "{}{}",
            char::from(self.splitter.delimiter),
            if self.splitter.padded { " " } else { "" }
        )
    }

    /// Says how `record` is too short for the header, or has a value with no name above it.
    fn width_problem(&self, record: &Record) -> Option<String> {
        let line = record.line;
        let header = self.header_line;
        if record.width() < self.fields.len() {
            return Some(format!(
                "line {line} has {} cells, but the header on line {header} has {}",
                record.width(),
                self.fields.len()
            ));
        }
        if record.width() == self.names.len() {
            return None;
        }
        let is_named = |place: usize| matches!(self.fields.get(place), Some(Some(_)));
        let unnamed = record
            .cells()
            .find(|cell| !is_named(cell.field) && !cell.text.trim().is_empty())?;
        let column = unnamed.field + 1;
        let value = excerpt(unnamed.text);
        Some(format!(
            "line {line}, column {column}: {value} has no name above it in the header on line \
             {header}"
        ))
    }

    /// Refuses a record that does not fit the header, and names the flags that may help.
    fn check_width(&self, record: &Record) -> Result<()> {
        let Some(problem) = self.width_problem(record) else {
            return Ok(());
        };
        let line = record.line;
        let delimiter = char::from(self.splitter.delimiter);
        let mut message = format!(
            "{problem}. Cells were split at {delimiter:?}: quote a cell that holds one, or choose \
             another with --delimiter"
        );
        if line - self.header_line <= SAMPLE_ROWS as u64 {
            message += &format!(
                ". If line {line} is the real header, under a title, pass --skip-rows {}",
                line - 1
            );
        }
        Err(Error::invalid(message))
    }
}

impl RecordReader for CsvReader {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.splitter.read(record)? {
            return Ok(false);
        }
        self.check_width(record)
            .map_err(|error| record.malformed(error))?;
        let is_null_row = record.cells().all(|cell| match cell.field {
            0 => cell.syntax == Syntax::Unquoted && cell.text == NULL_ROW,
            _ => cell.is_blank(),
        });
        if is_null_row {
            record.empty_cells();
        }
        record.map_fields(&self.fields);
        self.unguarded_cells += record.unguard(self.guard);
        Ok(true)
    }

    fn keep_text(&mut self) {
        self.splitter.text = Some(String::new());
    }

    fn rejects_header(&self) -> String {
        let names = self
            .fields
            .iter()
            .map(|field| field.map_or(String::new(), |it| quoted(&self.names[it])));
        let all = Vec::from_iter([CAUSE_FIELD.to_owned()].into_iter().chain(names));
        all.join(&self.separator()) + "\n"
    }

    fn write_rejected(&self, _: &Record, cause: &str, out: &mut dyn Write) -> io::Result<()> {
        let text = self.splitter.text.as_deref().unwrap_or_default();
        writeln!(out, "{}{}{text}", quoted(cause), self.separator())
    }

    fn explain_name(&self, error: Error) -> Error {
        let line = self.header_line;
        let problem = error.message;
        let advice = "If that line is a title above the header, pass --skip-rows; if it is split \
                      wrongly, --delimiter";
        Error::new(
            error.reason,
            format!("the header on line {line}: {problem}. {advice}"),
        )
    }

    fn notices(&self) -> Vec<String> {
        let mut notices = self.notices.clone();
        let blank_rows = self.splitter.blank_rows;
        if blank_rows > 0 {
            notices.push(format!("blank rows skipped: {blank_rows}"));
        }
        let cells = self.unguarded_cells;
        if cells > 0 {
            notices.push(format!(
                "cells that lose the ' before a formula: {cells}; --verbatim keeps it"
            ));
        }
        notices
    }
}
