//! Converts a file's records to rows of a table. A node will accept any row that comes out, unless
//! an index refuses it, or a check that names a value which the file does not decide.
//!
//! A column that a record lacks is left to its default, and one that it gives as NULL is NULL. A
//! missing column and a spreadsheet's error are both *gaps*: they say nothing about the value, so a
//! stored row that is replaced keeps its own value there. A missing `_expires` is no gap: the put
//! leaves it out, and so gets the table's time to live.

use std::sync::Arc;

use withy_model::{
    Column, ColumnDefault, Error, Origin, Result, Row, Table, Type, Value, excerpt, key, limits,
};

use super::OnDuplicate;
use super::line_set::LineSet;
use super::source::Source;
use crate::formats::{Record, RecordReader, Syntax, is_missing_marker};
use crate::values::dialect::Dialect;
use crate::values::typed::fit;

/// The size assumed for a value that a node generates. None is larger than a uuid.
const GENERATED_BYTES: usize = 16;

/// A cursor over a file's rows. A *position* is an index into the table's columns.
pub(crate) struct RowReader<'a> {
    table: &'a Table,
    records: Box<dyn RecordReader>,
    dialect: Dialect<'a>,
    /// Whether a stored row that is replaced keeps its values in the file's gaps.
    keeps_stored: bool,
    /// Whether a stored row is always updated, and never put anew.
    updates: bool,
    skipped: &'a LineSet,
    /// Why the current row cannot be a new one, if it can only update a stored one.
    lack: Option<Error>,
    record: Record,
    /// For each field of the file, the position of its column.
    positions: Vec<usize>,
    /// The current row, by position. `None` is left to a default.
    cells: Vec<Option<Value>>,
    /// By position, whether the current row has a gap.
    gaps: Vec<bool>,
    /// The current row's encoded key. It is empty if a node generates any part of it.
    key: Vec<u8>,
    size_bytes: usize,
    /// By position, whether the row that was last taken has a value for the column.
    named: Vec<bool>,
    /// The names of those columns, shared by consecutive rows that have the same ones.
    names: Arc<[String]>,
    /// By position.
    anomalies: Vec<Anomalies>,
}

/// What a column has held so far that calls for a notice. Each word comes with its line number.
#[derive(Clone, Default)]
struct Anomalies {
    /// The first word such as `NA` that was kept as text.
    kept_word: Option<(String, u64)>,
    /// The first word such as `#REF!`.
    error_word: Option<(String, u64)>,
    /// Whether some row lacked the column.
    was_missing: bool,
}

/// The value that a column will hold: the cell's, or a constant default. `None` if a node generates
/// it.
fn known_value<'v>(cell: &'v Option<Value>, column: &'v Column) -> Option<&'v Value> {
    match (cell, &column.default) {
        (Some(value), _) | (None, Some(ColumnDefault::Constant(value))) => Some(value),
        (None, _) => None,
    }
}

impl<'a> RowReader<'a> {
    pub fn open(source: &'a Source, table: &'a Table) -> Result<Self> {
        let options = &source.options;
        let width = table.columns().len();
        let mut rows = Self {
            table,
            records: source.records()?,
            dialect: options.dialect(),
            keeps_stored: options.on_duplicate != OnDuplicate::Fail && !options.overwrite_missing,
            updates: options.on_duplicate == OnDuplicate::Update,
            skipped: &source.skipped,
            lack: None,
            record: Record::default(),
            positions: Vec::new(),
            cells: vec![None; width],
            gaps: vec![false; width],
            key: Vec::new(),
            size_bytes: 0,
            named: Vec::new(),
            names: Arc::default(),
            anomalies: vec![Anomalies::default(); width],
        };
        rows.match_names()
            .map_err(|error| rows.records.explain_name(error))?;
        Ok(rows)
    }

    /// Finds the columns of the file's fields, if there are new fields since the last call.
    fn match_names(&mut self) -> Result<()> {
        let names = self.records.names();
        if names.len() > self.positions.len() {
            self.positions = self.table.positions(names.iter().map(String::as_str))?;
        }
        Ok(())
    }

    /// Moves to the next row. Returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        self.try_advance()?.transpose().map(|row| row.is_some())
    }

    /// As [`Self::advance`], with `None` at the end. The inner error is about one row, and the next can still be read.
    pub fn try_advance(&mut self) -> Result<Option<Result<()>>> {
        let read = loop {
            let read = match self.records.read(&mut self.record) {
                Ok(false) => return Ok(None),
                Err(error) if !std::mem::take(&mut self.record.is_malformed) => return Err(error),
                read => read,
            };
            if !self.skipped.contains(self.record.line) {
                break read;
            }
        };
        let line = self.record.line;
        self.match_names()
            .map_err(|error| error.context(format_args!("line {line}")))?;
        Ok(Some(read.and_then(|_| self.build())))
    }

    /// Makes the current row of the record.
    fn build(&mut self) -> Result<()> {
        let line = self.record.line;
        let on_line = |error: Error| error.context(format_args!("line {line}"));
        self.convert()?;
        self.fill_nulls().map_err(on_line)?;
        self.check_size().map_err(on_line)?;
        let checked = self
            .table
            .enforce_checks(|position| self.final_value(position));
        checked.map_err(on_line)?;
        self.encode_key();
        match &self.lack {
            Some(error) if self.key.is_empty() => Err(on_line(error.clone())),
            _ => Ok(()),
        }
    }

    /// Parses the record's cells into `cells`, and notes its gaps and anomalies.
    fn convert(&mut self) -> Result<()> {
        self.cells.fill(None);
        let line = self.record.line;
        let typed = (self.record.values.drain(..)).zip(self.records.types().unwrap_or_default());
        for ((mut value, &ty), &position) in typed.zip(&self.positions) {
            let column = &self.table.columns()[position];
            let blame =
                |error: Error| error.context(format_args!("line {line}, column {}", column.name));
            if ty != column.ty {
                value = fit(value, column.ty).map_err(blame)?;
            }
            column.check_length(&value).map_err(blame)?;
            if value.is_null() && column.not_null {
                let is_key = self.table.key().contains(&position);
                return Err(blame(null_not_allowed("", is_key)));
            }
            self.cells[position] = Some(value);
            self.gaps[position] = false;
        }
        for cell in self.record.cells() {
            let position = self.positions[cell.field];
            let column = &self.table.columns()[position];
            let blame =
                |error: Error| error.context(format_args!("line {line}, column {}", column.name));
            let value = self.dialect.value(cell, column.ty).map_err(blame)?;
            column.check_length(&value).map_err(blame)?;
            if value.is_null() && column.not_null {
                let is_key = self.table.key().contains(&position);
                return Err(blame(null_not_allowed(cell.text, is_key)));
            }
            self.gaps[position] = self.dialect.is_error(cell, column.ty);
            let is_text =
                column.ty == Type::Text && cell.syntax != Syntax::Json && !value.is_null();
            let word = || (cell.text.trim_matches(['"', ' ']).to_owned(), line);
            if self.gaps[position] {
                self.anomalies[position].error_word.get_or_insert_with(word);
            } else if is_text && is_missing_marker(cell.text) {
                self.anomalies[position].kept_word.get_or_insert_with(word);
            }
            if self.cells[position].replace(value).is_some() {
                return Err(blame(Error::invalid("the row names it twice")));
            }
        }
        let expiry = self.table.expiry_position();
        for &position in self.table.others() {
            if self.cells[position].is_none() {
                self.gaps[position] =
                    Some(position) != expiry && !self.table.columns()[position].is_dropped;
                self.anomalies[position].was_missing = true;
            }
        }
        Ok(())
    }

    /// Gives NULL to the declared columns that have neither a cell nor a default.
    fn fill_nulls(&mut self) -> Result<()> {
        let columns = self.table.columns();
        self.lack = None;
        for position in self.table.declared() {
            let column = &columns[position];
            let cell = &mut self.cells[position];
            if cell.is_some() || (column.default.is_some() && !column.is_serial()) {
                continue;
            }
            if !column.not_null {
                *cell = Some(Value::Null);
            } else if self.lack.is_none() && column.is_serial() {
                self.lack = Some(column.id_not_given());
            } else if self.lack.is_none() {
                self.lack =
                    Some(column.blame(Error::invalid("the file lacks it, but it cannot be null")));
            }
        }
        self.lack.take_if(|_| !self.updates).map_or(Ok(()), Err)
    }

    /// Why the current row cannot be added, if it can only update a stored one.
    pub fn lack(&self) -> Option<&Error> {
        self.lack.as_ref()
    }

    /// Whether a stored row with the current row's key is updated, and not put anew.
    fn is_partial(&self) -> bool {
        let has_gap = || {
            self.table
                .others()
                .iter()
                .any(|&position| self.gaps[position])
        };
        self.keeps_stored && self.key().is_some() && (self.updates || has_gap())
    }

    /// What writing the current row does to a stored one, in each column outside the key. `None` if that keeps its
    /// value, and `Some(None)` if it gets one that a node chooses.
    pub fn written_values(&self) -> impl Iterator<Item = Option<Option<&Value>>> {
        let is_partial = self.is_partial();
        self.table.others().iter().map(move |&position| {
            let cell = &self.cells[position];
            let is_kept = is_partial && (self.gaps[position] || cell.is_none());
            (!is_kept).then(|| known_value(cell, &self.table.columns()[position]))
        })
    }

    /// Refuses a row over the limits that a node enforces, and records its size.
    fn check_size(&mut self) -> Result<()> {
        let key_bytes = self.size_of_columns(self.table.key());
        let body_bytes = self.size_of_columns(self.table.others());
        if key_bytes > limits::KEY_BYTES {
            return Err(Error::limit(format!(
                "the key is {key_bytes} bytes, over the limit of 4 KiB"
            )));
        }
        if body_bytes > limits::ROW_BYTES {
            return Err(Error::limit(format!(
                "the row is {body_bytes} bytes, over the limit of 4 MiB"
            )));
        }
        self.size_bytes = key_bytes + body_bytes;
        Ok(())
    }

    fn size_of_columns(&self, positions: &[usize]) -> usize {
        let columns = self.table.columns();
        positions
            .iter()
            .map(|&position| known_value(&self.cells[position], &columns[position]))
            .map(|value| value.map_or(GENERATED_BYTES, Value::size_bytes))
            .sum()
    }

    fn encode_key(&mut self) {
        let columns = self.table.columns();
        self.key.clear();
        for &position in self.table.key() {
            let Some(part) = known_value(&self.cells[position], &columns[position]) else {
                self.key.clear();
                return;
            };
            key::encode(part, &mut self.key);
        }
    }

    /// Advances to the row that starts on `line`, or else to the end.
    pub fn skip_to(&mut self, line: u64) -> Result<()> {
        while self.line() < line && self.advance()? {}
        Ok(())
    }

    /// The number of the line that the current row starts on.
    pub fn line(&self) -> u64 {
        self.record.line
    }

    /// The current row's encoded key, unless a node generates it.
    pub fn key(&self) -> Option<&[u8]> {
        Some(self.key.as_slice()).filter(|key| !key.is_empty())
    }

    /// What the current row will hold at a position. `None` if a node generates it, or if a stored
    /// row may keep its own value.
    pub fn final_value(&self, position: usize) -> Option<&Value> {
        let is_kept = self.keeps_stored && self.gaps[position];
        known_value(&self.cells[position], &self.table.columns()[position]).filter(|_| !is_kept)
    }

    /// The memory that the current row takes.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.cells.len() * size_of::<Value>()
    }

    /// The columns to set in a stored row with the current row's key. `None` unless the current row
    /// has gaps in which the stored one must keep its values.
    pub fn partial_change(&self) -> Option<Vec<(String, Value)>> {
        let others = self.table.others();
        if !self.is_partial() {
            return None;
        }
        let mut change = Vec::new();
        for &position in others {
            if !self.gaps[position]
                && let Some(value) = &self.cells[position]
            {
                let name = self.table.columns()[position].name.clone();
                change.push((name, value.clone()));
            }
        }
        Some(change)
    }

    /// Moves the current row out. It shares its list of names with the row before, if they have the
    /// same columns.
    pub fn take(&mut self) -> Result<Row> {
        let present = self.cells.iter().map(Option::is_some);
        if !present.eq(self.named.iter().copied()) {
            self.named = self.cells.iter().map(Option::is_some).collect();
            let columns = self.table.columns().iter().zip(&self.named);
            self.names = columns
                .filter(|(_, is_named)| **is_named)
                .map(|(column, _)| column.name.clone())
                .collect();
        }
        let mut values = Vec::with_capacity(self.names.len());
        values.extend(self.cells.iter_mut().filter_map(Option::take));
        Row::new(self.names.clone(), values)
    }

    /// Moves one value of the current row out.
    #[cfg(feature = "arrow")]
    pub fn take_cell(&mut self, position: usize) -> Value {
        self.cells[position].take().unwrap_or_default()
    }

    /// Moves the current row out, with a value for every column.
    pub fn take_whole(&mut self, origin: &Origin) -> Result<Vec<Value>> {
        let mut positions = Vec::with_capacity(self.cells.len());
        let mut values = Vec::with_capacity(self.cells.len());
        for (position, cell) in self.cells.iter_mut().enumerate() {
            if let Some(value) = cell.take() {
                positions.push(position);
                values.push(value);
            }
        }
        Ok(self.table.fill(&positions, values, origin)?.values)
    }

    /// Whether the current row's first cell labels it as the totals under a spreadsheet.
    pub fn is_totals_row(&self) -> bool {
        const LABELS: [&str; 3] = ["total", "totals", "grand total"];
        let Some(first) = self.record.cells().next() else {
            return false;
        };
        let text = first.text.trim();
        LABELS.iter().any(|label| label.eq_ignore_ascii_case(text))
    }

    /// Notices for the user about how the rows so far were read.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.records.notices();
        let keeping = if self.updates {
            "; a stored row keeps its value there"
        } else if self.keeps_stored {
            "; a stored row keeps its value there, unless --overwrite-missing is given"
        } else {
            ""
        };
        let mut lacking = Vec::new();
        for position in self.table.declared() {
            let column = &self.table.columns()[position];
            let name = column.name.as_str();
            let anomalies = &self.anomalies[position];
            if let Some((word, line)) = &anomalies.kept_word {
                notices.push(format!(
                    "column {name} is text, so {word} (first on line {line}) is kept as text; if \
                     it stands for a missing value, pass --null '{word}'"
                ));
            }
            if let Some((word, line)) = &anomalies.error_word {
                let reading = if column.ty == Type::Text {
                    "text, unless --null names it"
                } else {
                    "NULL"
                };
                notices.push(format!(
                    "column {name} holds the spreadsheet's error {word} (first on line {line}), \
                     which a new row gets as {reading}{keeping}"
                ));
            }
            let is_never_named = !self.positions.is_empty() && !self.positions.contains(&position);
            if is_never_named || (anomalies.was_missing && self.keeps_stored) {
                lacking.push(name);
            }
        }
        if !lacking.is_empty() && !self.updates {
            notices.push(format!(
                "rows of the file lack these columns, in which a new row gets the default or NULL: \
                 {}{keeping}",
                lacking.join(", ")
            ));
        }
        notices
    }
}

/// The error for a cell with this `text` that is NULL in a column that cannot be.
fn null_not_allowed(text: &str, is_key: bool) -> Error {
    let spelled = if text.is_empty() {
        "an empty cell".to_owned()
    } else {
        excerpt(text)
    };
    let rule = if is_key {
        "part of the key"
    } else {
        "`not null`"
    };
    Error::invalid(format!("{spelled} is NULL, but the column is {rule}"))
}
