//! The CSV tokenizer, which splits lines into cells at a given delimiter.
//!
//! The `csv` crate does not say whether a cell was quoted, which is what tells empty text from
//! NULL, and it accepts an unclosed quote as a cell. So cells are split here.

use withy_model::{Error, Result, excerpt};

use crate::formats::lines::{Lines, RECORD_BYTES};
use crate::formats::record::{Record, Syntax};

/// The most cells in a row. It is the width of a spreadsheet, which may write out every empty cell.
const CELLS: usize = 16_384;

/// Reads records in which each cell's field is its index in the row.
pub(super) struct Splitter {
    lines: Lines,
    pub delimiter: u8,
    /// Whether spaces at the start of a cell are padding, as in `id, town`, and so are skipped.
    pub padded: bool,
    /// For each cell of the last row, whether it had such spaces. It is empty unless `padded`.
    indents: Vec<bool>,
    /// How many blank rows were skipped.
    pub blank_rows: u64,
    /// The lines of the last row as they stood, if those are kept.
    pub text: Option<String>,
}

impl Splitter {
    /// Reads the header into `record`, from the current line of `lines`. The file counts as padded
    /// if the header has a space after each delimiter and none before its first cell.
    pub fn read_header(lines: Lines, delimiter: u8, record: &mut Record) -> Result<Self> {
        let mut splitter = Self {
            lines,
            delimiter,
            padded: delimiter != b' ',
            indents: Vec::new(),
            blank_rows: 0,
            text: None,
        };
        splitter.split(record)?;
        if record.is_blank() && !splitter.read(record)? {
            // A file of blank rows has no header, and so no names.
            record.start(0);
        }
        splitter.padded = record.width() > 1
            && matches!(splitter.indents.as_slice(), [false, rest @ ..] if !rest.contains(&false));
        Ok(splitter)
    }

    /// Reads the next row that is not blank. Returns false at the end of the file.
    pub fn read(&mut self, record: &mut Record) -> Result<bool> {
        while self.lines.advance()? {
            self.split(record)?;
            if !record.is_blank() {
                return Ok(true);
            }
            self.blank_rows += 1;
        }
        Ok(false)
    }

    /// Reads the row that starts on the current line.
    fn split(&mut self, record: &mut Record) -> Result<()> {
        record.start(self.lines.number());
        self.indents.clear();
        if let Some(text) = &mut self.text {
            self.lines.content().clone_into(text);
        }
        let mut at = 0;
        for place in 0..CELLS {
            if self.padded {
                let indent = self.spaces(at);
                self.indents.push(indent > 0);
                at += indent;
            }
            let rest = &self.lines.content()[at..];
            if rest.starts_with('"') {
                at = self.quoted(at + 1, record)?;
                at += self.spaces(at);
                record.end_cell(place, Syntax::Quoted);
            } else {
                let length = rest
                    .bytes()
                    .position(|byte| byte == self.delimiter)
                    .unwrap_or(rest.len());
                record.append(&rest[..length]);
                record.end_cell(place, Syntax::Unquoted);
                at += length;
            }
            match self.lines.content().as_bytes().get(at) {
                None => return Ok(()),
                Some(&byte) if byte == self.delimiter => at += 1,
                Some(_) => {
                    let error = Error::invalid(format!(
                        "line {}, column {}: {} follows the closing quote; a quote may be left \
                         open, one inside a cell may not be doubled, or the file needs --delimiter",
                        record.line,
                        place + 1,
                        excerpt(&self.lines.content()[at..])
                    ));
                    return Err(record.malformed(error));
                }
            }
        }
        Err(Error::limit(format!(
            "line {} is over the limit of {CELLS} cells",
            record.line
        )))
    }

    /// The number of spaces from offset `at` of the current line, unless a space is the delimiter.
    fn spaces(&self, at: usize) -> usize {
        self.lines.content()[at..]
            .bytes()
            .take_while(|&byte| byte == b' ' && byte != self.delimiter)
            .count()
    }

    /// Reads from after an opening quote, through any number of lines. Returns the offset after the
    /// closing one.
    fn quoted(&mut self, mut at: usize, record: &mut Record) -> Result<usize> {
        loop {
            let rest = &self.lines.content()[at..];
            match rest.find('"') {
                Some(quote) if rest[quote + 1..].starts_with('"') => {
                    record.append(&rest[..=quote]);
                    at += quote + 2;
                }
                Some(quote) => {
                    record.append(&rest[..quote]);
                    return Ok(at + quote + 1);
                }
                None => {
                    record.append(rest);
                    record.append(self.lines.ending());
                    at = 0;
                    let line = record.line;
                    let column = record.width() + 1;
                    if record.size_bytes() > RECORD_BYTES {
                        return Err(Error::limit(format!(
                            "line {line}, column {column}: a quote is not closed within the limit \
                             of 32 MiB"
                        )));
                    }
                    if let Some(text) = &mut self.text {
                        text.push_str(self.lines.ending());
                    }
                    if !self.lines.advance()? {
                        return Err(Error::invalid(format!(
                            "line {line}, column {column}: a quote is never closed"
                        )));
                    }
                    if let Some(text) = &mut self.text {
                        text.push_str(self.lines.content());
                    }
                }
            }
        }
    }
}
