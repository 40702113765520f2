//! Delimited text: its delimiter, its header and its rows.
//!
//! The `csv` crate does not say whether a cell was quoted, which tells empty text from NULL, and it reads an unclosed
//! quote as a cell. So cells are split here. Every cell that holds a value is under a name, or the file is refused.

use withy_model::{Error, Result, excerpt};

use crate::FormulaGuard;
use crate::lines::{Lines, RECORD_BYTES};
use crate::record::{Record, Records, Syntax};
use crate::source::Source;

/// The delimiters that need no flag. Of two that suit a file equally, the later is less likely to be part of a cell.
pub(crate) const DELIMITERS: [u8; 4] = *b"|,;\t";
/// The first cell of a row that is all NULL, which would otherwise be blank.
pub(crate) const NULL_ROW: &str = "\\N";
const SAMPLE_ROWS: usize = 20;
/// The width of a spreadsheet, which may write out every empty cell.
const CELLS: usize = 16_384;

/// Splits lines into cells, each with its place in the row as its field.
struct Splitter {
    lines: Lines,
    delimiter: u8,
    /// Whether spaces at the start of a cell are layout.
    padded: bool,
    /// For each cell of the last row, whether it had such spaces. It is empty unless `padded`.
    indents: Vec<bool>,
    blank_rows: u64,
}

pub(crate) struct CsvReader {
    splitter: Splitter,
    header_line: u64,
    names: Vec<String>,
    /// For each place in a row up to the last with a name, its position in `names`.
    fields: Vec<Option<usize>>,
    guard: FormulaGuard,
    unguarded_cells: u64,
    notices: Vec<String>,
}

impl Splitter {
    /// Starts on the header, as `lines` stands. The header shows whether the file is padded.
    fn header(lines: Lines, delimiter: u8, record: &mut Record) -> Result<Self> {
        let mut splitter = Self { lines, delimiter, padded: delimiter != b' ', indents: Vec::new(), blank_rows: 0 };
        splitter.split(record)?;
        if record.cells().all(|cell| cell.is_blank()) && !splitter.read(record)? {
            record.start(0);
        }
        splitter.padded =
            record.width() > 1 && matches!(splitter.indents.as_slice(), [false, rest @ ..] if !rest.contains(&false));
        Ok(splitter)
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        while self.lines.advance()? {
            self.split(record)?;
            if !record.cells().all(|cell| cell.is_blank()) {
                return Ok(true);
            }
            self.blank_rows += 1;
        }
        Ok(false)
    }

    fn split(&mut self, record: &mut Record) -> Result<()> {
        record.start(self.lines.number());
        self.indents.clear();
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
                let length = rest.bytes().position(|byte| byte == self.delimiter).unwrap_or(rest.len());
                record.append(&rest[..length]);
                record.end_cell(place, Syntax::Bare);
                at += length;
            }
            match self.lines.content().as_bytes().get(at) {
                None => return Ok(()),
                Some(&byte) if byte == self.delimiter => at += 1,
                Some(_) => {
                    return Err(Error::invalid(format!(
                        "line {}, column {}: {} follows the closing quote; a quote may be left open, one inside a \
                         cell may not be doubled, or the file needs --delimiter",
                        record.line,
                        place + 1,
                        excerpt(&self.lines.content()[at..])
                    )));
                }
            }
        }
        Err(Error::limit(format!("line {} is over the limit of {CELLS} cells", record.line)))
    }

    fn spaces(&self, at: usize) -> usize {
        self.lines.content()[at..].bytes().take_while(|&byte| byte == b' ' && byte != self.delimiter).count()
    }

    /// Reads from after an opening quote, through any number of lines. Returns the offset after the closing one.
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
                    let (line, column) = (record.line, record.width() + 1);
                    if record.size_bytes() > RECORD_BYTES {
                        return Err(Error::limit(format!(
                            "line {line}, column {column}: a quote is not closed within the limit of 32 MiB"
                        )));
                    }
                    if !self.lines.advance()? {
                        return Err(Error::invalid(format!("line {line}, column {column}: a quote is never closed")));
                    }
                }
            }
        }
    }
}

/// Moves to the header's line, past the `sep=;` that Excel may put above it. Returns that delimiter too.
fn find_header(source: &Source) -> Result<(Lines, Option<u8>)> {
    let mut lines = source.lines()?;
    lines.advance_to_text()?;
    let declared = match lines.content().strip_prefix("sep=").map(str::as_bytes) {
        Some(&[delimiter]) if DELIMITERS.contains(&delimiter) => Some(delimiter),
        _ => None,
    };
    if declared.is_some() {
        lines.advance_to_text()?;
    }
    Ok((lines, declared))
}

/// How well `delimiter` suits the first rows, if at all.
fn merit(source: &Source, delimiter: u8) -> Option<(u8, usize)> {
    let mut record = Record::default();
    let mut splitter = Splitter::header(find_header(source).ok()?.0, delimiter, &mut record).ok()?;
    let header = record.width();
    let mut widths = Vec::new();
    while widths.len() < SAMPLE_ROWS && splitter.read(&mut record) == Ok(true) {
        widths.push(record.width());
    }
    if header > 1 {
        return Some((if !widths.is_empty() && widths.iter().all(|&width| width == header) { 2 } else { 1 }, header));
    }
    // Rows that split under a line that does not are a table under a title. Choosing their delimiter gets it refused.
    let split = widths.iter().filter(|&&width| width > 1).count();
    let is_decimal_mark = source.options.decimal_comma && delimiter == b',';
    (split > 0 && split * 2 >= widths.len() && !is_decimal_mark).then_some((0, split))
}

fn choose_delimiter(source: &Source) -> Result<u8> {
    if let Some(declared) = find_header(source)?.1 {
        return Ok(declared);
    }
    let rated = DELIMITERS.into_iter().filter_map(|delimiter| Some((merit(source, delimiter)?, delimiter)));
    let usual = if source.options.decimal_comma { b';' } else { b',' };
    Ok(rated.max_by_key(|(merit, _)| *merit).map_or(usual, |(_, delimiter)| delimiter))
}

impl CsvReader {
    pub fn open(source: &Source, delimiter: Option<u8>) -> Result<Self> {
        let delimiter = delimiter.map_or_else(|| choose_delimiter(source), Ok)?;
        if !delimiter.is_ascii() || b"\"\r\n".contains(&delimiter) {
            return Err(Error::invalid("--delimiter must be one ASCII character, and not a quote or a line end"));
        }
        let mut header = Record::default();
        let splitter = Splitter::header(find_header(source)?.0, delimiter, &mut header)?;
        if header.cells().any(|cell| cell.text.contains('\0')) {
            return Err(Error::invalid(format!(
                "line {} holds NUL bytes, so it is not text in this encoding; if it is UTF-16, pass \
                 --encoding utf-16le",
                header.line
            )));
        }
        let guard = source.options.guard;
        let unguarded_cells = header.unguard(guard);
        let mut notices = Vec::new();
        if splitter.padded {
            notices.push("the header has a space after each delimiter, so such spaces are left out of cells".into());
        }
        let mut spelled: Vec<String> =
            header.cells().map(|cell| cell.text.trim().replace("\r\n", " ").replace(['\r', '\n', '\t'], " ")).collect();
        while spelled.last().is_some_and(String::is_empty) {
            spelled.pop();
        }
        // R and pandas write the labels of rows in a first column with no name.
        if let [first, rest @ ..] = spelled.as_mut_slice()
            && first.is_empty()
            && !rest.iter().any(String::is_empty)
        {
            *first = "column1".into();
            notices.push("the first column has no name in the header, so it is called column1".into());
        }
        let (mut names, mut fields) = (Vec::new(), Vec::new());
        for name in spelled {
            fields.push((!name.is_empty()).then_some(names.len()));
            names.extend((!name.is_empty()).then_some(name));
        }
        Ok(Self { splitter, header_line: header.line, names, fields, guard, unguarded_cells, notices })
    }

    fn check_width(&self, record: &Record) -> Result<()> {
        let (line, header) = (record.line, self.header_line);
        let is_named = |place: usize| matches!(self.fields.get(place), Some(Some(_)));
        let problem = if record.width() < self.fields.len() {
            format!(
                "line {line} has {} cells, but the header on line {header} has {}",
                record.width(),
                self.fields.len()
            )
        } else if record.width() == self.names.len() {
            return Ok(());
        } else if let Some(cell) = record.cells().find(|it| !is_named(it.field) && !it.text.trim().is_empty()) {
            let (column, value) = (cell.field + 1, excerpt(cell.text));
            format!("line {line}, column {column}: {value} has no name above it in the header on line {header}")
        } else {
            return Ok(());
        };
        let delimiter = char::from(self.splitter.delimiter);
        let mut message = format!(
            "{problem}. Cells were split at {delimiter:?}: quote a cell that holds one, or choose another with \
             --delimiter"
        );
        if line - header <= SAMPLE_ROWS as u64 {
            message += &format!(". If line {line} is the real header, under a title, pass --skip-rows {}", line - 1);
        }
        Err(Error::invalid(message))
    }
}

impl Records for CsvReader {
    fn names(&self) -> &[String] {
        &self.names
    }

    fn read(&mut self, record: &mut Record) -> Result<bool> {
        if !self.splitter.read(record)? {
            return Ok(false);
        }
        self.check_width(record)?;
        let is_null_row = record.cells().all(|cell| match cell.field {
            0 => cell.syntax == Syntax::Bare && cell.text == NULL_ROW,
            _ => cell.is_blank(),
        });
        if is_null_row {
            record.empty_cells();
        }
        record.assign(&self.fields);
        self.unguarded_cells += record.unguard(self.guard);
        Ok(true)
    }

    fn explain_name(&self, error: Error) -> Error {
        let (line, problem) = (self.header_line, error.message);
        let advice = "If that line is a title above the header, pass --skip-rows; if it is split wrongly, --delimiter";
        Error::new(error.reason, format!("the header on line {line}: {problem}. {advice}"))
    }

    fn notices(&self) -> Vec<String> {
        let blank_rows = self.splitter.blank_rows;
        let skipped = (blank_rows > 0).then(|| format!("blank rows skipped: {blank_rows}"));
        let cells = self.unguarded_cells;
        let unguarded =
            (cells > 0).then(|| format!("cells that lose the ' before a formula: {cells}; --verbatim keeps it"));
        self.notices.iter().cloned().chain(skipped).chain(unguarded).collect()
    }
}
