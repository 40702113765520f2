//! A file's records as rows of a table. A node will accept a row that comes out here, unless an index refuses it.
//!
//! A column that a record lacks is left to its default. One that it gives as NULL is NULL. A lacking column and
//! a spreadsheet's error are gaps: they say nothing of the value, so a stored row that is replaced keeps its own there.

use std::sync::Arc;

use withy_model::{Column, ColumnDefault, Error, Result, Row, Table, Type, Value, excerpt, key, limits};

use crate::OnDuplicate;
use crate::dialect::{Dialect, is_missing_word};
use crate::record::{Record, Records, Syntax};
use crate::source::Source;

pub(crate) struct Rows<'a> {
    table: &'a Table,
    records: Box<dyn Records>,
    dialect: Dialect<'a>,
    record: Record,
    /// The position of each field's column.
    positions: Vec<usize>,
    /// The current row, by position. `None` is left to a default.
    cells: Vec<Option<Value>>,
    /// By position, whether the current row has a gap.
    gaps: Vec<bool>,
    key: Vec<u8>,
    size_bytes: usize,
    /// The columns that the last row named, by position and by name.
    named: Vec<bool>,
    names: Arc<[String]>,
    /// By position.
    oddities: Vec<Oddities>,
}

/// What a column has held so far that calls for a notice. A word comes with its line.
#[derive(Clone, Default)]
struct Oddities {
    /// The first word such as `NA` that was kept as text.
    kept_word: Option<(String, u64)>,
    /// The first word such as `#REF!`.
    error_word: Option<(String, u64)>,
    /// Whether some row lacked the column.
    was_lacking: bool,
}

/// What a column will hold, unless a node generates it.
fn known<'v>(cell: &'v Option<Value>, column: &'v Column) -> Option<&'v Value> {
    match (cell, &column.default) {
        (Some(value), _) | (None, Some(ColumnDefault::Constant(value))) => Some(value),
        (None, _) => None,
    }
}

/// Spells an encoded key for a message.
pub(crate) fn describe_key(table: &Table, key: &[u8]) -> String {
    let parts = table.key_columns().zip(table.decode_key_prefix(key)).map(|(column, value)| match value {
        Value::Text(_) | Value::Bytes(_) => format!("{} = {}", column.name, excerpt(&value.to_string())),
        _ => format!("{} = {value}", column.name),
    });
    format!("({})", parts.collect::<Vec<_>>().join(", "))
}

impl<'a> Rows<'a> {
    pub fn open(source: &'a Source, table: &'a Table) -> Result<Self> {
        let width = table.columns().len();
        let mut rows = Self {
            table,
            records: source.records()?,
            dialect: Dialect::new(&source.options),
            record: Record::default(),
            positions: Vec::new(),
            cells: vec![None; width],
            gaps: vec![false; width],
            key: Vec::new(),
            size_bytes: 0,
            named: Vec::new(),
            names: Arc::default(),
            oddities: vec![Oddities::default(); width],
        };
        rows.match_names().map_err(|error| rows.records.explain_name(error))?;
        Ok(rows)
    }

    fn match_names(&mut self) -> Result<()> {
        let names = self.records.names();
        if names.len() > self.positions.len() {
            self.positions = self.table.positions(names.iter().map(String::as_str))?;
        }
        Ok(())
    }

    /// Moves to the next row, if there is one.
    pub fn advance(&mut self) -> Result<bool> {
        if !self.records.read(&mut self.record)? {
            return Ok(false);
        }
        let line = self.record.line;
        let on_line = |error: Error| error.context(format_args!("line {line}"));
        self.match_names().map_err(on_line)?;
        self.convert()?;
        self.complete().map_err(on_line)?;
        Ok(true)
    }

    fn convert(&mut self) -> Result<()> {
        self.cells.fill(None);
        let line = self.record.line;
        for cell in self.record.cells() {
            let position = self.positions[cell.field];
            let column = &self.table.columns()[position];
            let blame = |error: Error| error.context(format_args!("line {line}, column {}", column.name));
            let value = self.dialect.value(cell, column.ty).map_err(blame)?;
            column.check_length(&value).map_err(blame)?;
            if value.is_null() && column.not_null {
                let spelled = if cell.text.is_empty() { "an empty cell".to_owned() } else { excerpt(cell.text) };
                let rule = if self.table.key().contains(&position) { "part of the key" } else { "`not null`" };
                return Err(blame(Error::invalid(format!("{spelled} is NULL, but the column is {rule}"))));
            }
            self.gaps[position] = self.dialect.is_error(cell, column.ty);
            let is_text = column.ty == Type::Text && cell.syntax != Syntax::Json && !value.is_null();
            let word = || (cell.text.trim_matches(['"', ' ']).to_owned(), line);
            if self.gaps[position] {
                self.oddities[position].error_word.get_or_insert_with(word);
            } else if is_text && is_missing_word(cell.text) {
                self.oddities[position].kept_word.get_or_insert_with(word);
            }
            if self.cells[position].replace(value).is_some() {
                return Err(blame(Error::invalid("the row names it twice")));
            }
        }
        for &position in self.table.others() {
            if self.cells[position].is_none() {
                self.gaps[position] = true;
                self.oddities[position].was_lacking = true;
            }
        }
        Ok(())
    }

    /// Gives NULL to the columns that have neither a cell nor a default, checks the limits, and encodes the key.
    fn complete(&mut self) -> Result<()> {
        let (table, columns) = (self.table, self.table.columns());
        let hidden = usize::from(table.is_round_robin());
        for (cell, column) in self.cells.iter_mut().zip(columns).skip(hidden) {
            if cell.is_none() && column.default.is_none() {
                if column.not_null {
                    return Err(column.blame(Error::invalid("the file lacks it, but it cannot be null")));
                }
                *cell = Some(Value::Null);
            }
        }
        let cells = &self.cells;
        let value = |position: usize| known(&cells[position], &columns[position]);
        // No generated value is larger than a uuid.
        let size = |positions: &[usize]| -> usize {
            positions.iter().map(|&position| value(position).map_or(16, Value::size_bytes)).sum()
        };
        let (key_bytes, body_bytes) = (size(table.key()), size(table.others()));
        if key_bytes > limits::KEY_BYTES {
            return Err(Error::limit(format!("the key is {key_bytes} bytes, over the limit of 4 KiB")));
        }
        if body_bytes > limits::ROW_BYTES {
            return Err(Error::limit(format!("the row is {body_bytes} bytes, over the limit of 4 MiB")));
        }
        self.size_bytes = key_bytes + body_bytes;
        self.key.clear();
        for &position in table.key() {
            let Some(part) = value(position) else {
                self.key.clear();
                break;
            };
            key::encode(part, &mut self.key);
        }
        Ok(())
    }

    pub fn line(&self) -> u64 {
        self.record.line
    }

    /// The current row's encoded key, unless a node generates it.
    pub fn key(&self) -> Option<&[u8]> {
        Some(self.key.as_slice()).filter(|key| !key.is_empty())
    }

    /// The memory that the current row takes.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes + self.cells.len() * size_of::<Value>()
    }

    /// Whether a stored row that is replaced keeps its values in the file's gaps.
    fn keeps_stored(&self) -> bool {
        let options = self.dialect.options;
        options.on_duplicate == OnDuplicate::Replace && !options.overwrite_missing
    }

    /// The columns that the current row sets in a stored row of its key, if it may not replace that row whole.
    pub fn partial_change(&self) -> Option<Vec<(String, Value)>> {
        let others = self.table.others();
        if !self.keeps_stored() || self.key().is_none() || !others.iter().any(|&position| self.gaps[position]) {
            return None;
        }
        let named =
            |position: usize| Some((self.table.columns()[position].name.clone(), self.cells[position].clone()?));
        Some(others.iter().copied().filter(|&position| !self.gaps[position]).filter_map(named).collect())
    }

    /// Takes the current row. Rows that name the same columns as the one before share its names.
    pub fn take(&mut self) -> Result<Row> {
        if !self.cells.iter().map(Option::is_some).eq(self.named.iter().copied()) {
            self.named = self.cells.iter().map(Option::is_some).collect();
            let columns = self.table.columns().iter().zip(&self.named);
            self.names = columns.filter(|(_, is_named)| **is_named).map(|(column, _)| column.name.clone()).collect();
        }
        let mut values = Vec::with_capacity(self.names.len());
        values.extend(self.cells.iter_mut().filter_map(Option::take));
        Row::new(self.names.clone(), values)
    }

    /// Whether the current row is labelled like the sums under a spreadsheet.
    pub fn is_labelled_total(&self) -> bool {
        let is_label = |text: &str| ["total", "totals", "grand total"].iter().any(|it| it.eq_ignore_ascii_case(text));
        self.record.cells().next().is_some_and(|cell| is_label(cell.text.trim()))
    }

    /// What there is to say of the rows read so far.
    pub fn notices(&self) -> Vec<String> {
        let mut notices = self.records.notices();
        let keeping = if self.keeps_stored() {
            "; a stored row keeps its value there, unless --overwrite-missing is given"
        } else {
            ""
        };
        let mut lacking = Vec::new();
        for (position, column) in self.table.columns().iter().enumerate().skip(self.table.is_round_robin().into()) {
            let name = column.name.as_str();
            let oddities = &self.oddities[position];
            if let Some((word, line)) = &oddities.kept_word {
                notices.push(format!(
                    "column {name} is text, so {word} (first on line {line}) is kept as text; if it stands for a \
                     missing value, pass --null '{word}'"
                ));
            }
            if let Some((word, line)) = &oddities.error_word {
                let reading = if column.ty == Type::Text { "text, unless --null names it" } else { "NULL" };
                notices.push(format!(
                    "column {name} holds the spreadsheet's error {word} (first on line {line}), which a new row gets \
                     as {reading}{keeping}"
                ));
            }
            let is_never_named = !self.positions.is_empty() && !self.positions.contains(&position);
            if is_never_named || (oddities.was_lacking && self.keeps_stored()) {
                lacking.push(name);
            }
        }
        if !lacking.is_empty() {
            notices.push(format!(
                "rows of the file lack these columns, in which a new row gets the default or NULL: {}{keeping}",
                lacking.join(", ")
            ));
        }
        notices
    }
}
