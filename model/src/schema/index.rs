//! Secondary index definitions, and the keys of their entries.
//!
//! A row's *term* is the values of its indexed columns or expressions. An index's entries are the rows of a table
//! of their own, with the index's id. Its key is `term` and `row`, both bytes. `term` is each
//! indexed value in the key encoding after a byte 1, or a byte 0 for NULL. `row` is the row's key,
//! except that a unique global index leaves it empty where the term has no NULL, so that equal
//! terms meet at one key; the column `owner` then holds the row's key. The other columns copy the
//! row's indexed and included columns that are not in its key.

use std::borrow::Cow;
use std::sync::Arc;

use super::constraint::declared_column;
use super::{Column, Partitioning, Table, TableSpec, check};
use crate::expression::{Expression, rename_column};
use crate::{Error, Feature, Field, Result, TableId, Type, Value, excerpt, key, levels, limits};

/// Where the entries of an index lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// Entries lie beside their rows. A write costs no extra round, and a lookup asks every group.
    Local,
    /// Entries lie in the hash partition of their term. A lookup needs the whole term, and asks one
    /// partition.
    GlobalHash,
    /// Entries lie in ranges of terms.
    GlobalRange,
}

/// An index's definition as a user gives it, before it is checked.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IndexSpec {
    pub name: String,
    pub table: String,
    /// Each is a column's name, or else an expression such as `lower(email)`.
    pub columns: Vec<String>,
    pub kind: IndexKind,
    pub unique: bool,
    /// More columns for the entries to hold (a covering index), so that a lookup of only those
    /// fetches no rows.
    pub include: Vec<String>,
    /// If set, only the rows for which it is true have entries (a partial index).
    pub condition: Option<String>,
}

/// Where one value of a term comes from.
#[derive(Clone, Debug, PartialEq)]
enum Part {
    /// With its position in the table.
    Column(usize),
    Computed(Expression),
}

/// An index's definition that was checked against its table.
#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    spec: IndexSpec,
    parts: Vec<Part>,
    /// For each of `parts`.
    term: Vec<Column>,
    condition: Option<Expression>,
    inputs: Vec<usize>,
    copied: Vec<usize>,
    entries: Arc<Table>,
}

impl IndexSpec {
    pub fn new(
        name: impl Into<String>,
        table: impl Into<String>,
        columns: &[impl AsRef<str>],
        kind: IndexKind,
    ) -> Self {
        let columns = columns
            .iter()
            .map(|name| name.as_ref().to_owned())
            .collect();
        Self {
            name: name.into(),
            table: table.into(),
            columns,
            kind,
            unique: false,
            include: Vec::new(),
            condition: None,
        }
    }

    /// Makes it a partial index, of the rows for which a condition in SQL is true.
    pub fn only_where(self, condition: impl Into<String>) -> Self {
        Self {
            condition: Some(condition.into()),
            ..self
        }
    }

    /// What the cluster must have for it, if that is more than the first release has.
    #[doc(hidden)]
    pub fn newest_feature(&self, table: &Table) -> Option<Feature> {
        let is_expression = |item: &String| table.position(item).is_err();
        (self.condition.is_some() || self.columns.iter().any(is_expression))
            .then_some(levels::COMPUTED_INDEXES)
    }

    /// The same index on a [stand-in](Table::stand_in), under a name that follows from this one's `id`.
    #[doc(hidden)]
    pub fn for_stand_in(&self, table: &Table, id: TableId) -> Self {
        Self {
            name: format!("stand-in {}", id.0),
            table: table.name().to_owned(),
            ..self.clone()
        }
    }

    /// Follows the renaming of a column of `table`, which has the old name.
    pub(super) fn rename_column(&mut self, table: &Table, old: &str, new: &str) -> Result<()> {
        for item in self.columns.iter_mut().chain(&mut self.include) {
            if item == old {
                new.clone_into(item);
            } else if table.position(item).is_err() {
                *item = rename_column(item, old, new)?;
            }
        }
        self.condition = self
            .condition
            .as_ref()
            .map(|it| rename_column(it, old, new))
            .transpose()?;
        Ok(())
    }

    pub fn unique(self) -> Self {
        Self {
            unique: true,
            ..self
        }
    }

    pub fn include(mut self, column: impl Into<String>) -> Self {
        self.include.push(column.into());
        self
    }
}

impl Index {
    /// The position of `owner` in an entry, after `term` and `row`. The copied columns follow.
    pub const OWNER: usize = 2;

    /// Checks `spec`, and spells its names as `table` does.
    pub(super) fn new(id: TableId, table: &Table, mut spec: IndexSpec) -> Result<Self> {
        check::name("index", &spec.name)?;
        let (parts, term): (Vec<_>, Vec<_>) = spec
            .columns
            .iter()
            .map(|it| bind_part(table, it))
            .collect::<Result<_>>()?;
        let plain = term
            .iter()
            .zip(&parts)
            .filter(|it| matches!(it.1, Part::Column(_)));
        let names = plain.map(|it| &it.0.name).chain(&spec.include);
        let named = table.positions(names.map(String::as_str))?;
        let (indexed, included) = named.split_at(named.len() - spec.include.len());
        check_term(table, &spec, &term, indexed)?;
        let bind_condition = |text: &str| {
            let bound =
                Expression::condition(text.trim_ascii(), &|name| declared_column(table, name));
            bound.map_err(|error| error.context(excerpt(text)))
        };
        let condition = spec.condition.as_deref().map(bind_condition).transpose()?;
        spec.table = table.name().to_owned();
        spec.columns = term.iter().map(|it| it.name.clone()).collect();
        spec.include = column_names(table, included);
        spec.condition = condition.as_ref().map(|it| it.text().to_owned());
        let mut inputs = indexed.to_vec();
        for part in &parts {
            if let Part::Computed(expression) = part {
                inputs.extend(expression.columns());
            }
        }
        inputs.extend(condition.iter().flat_map(Expression::columns));
        let mut copied = named;
        copied.retain(|position| !table.key().contains(position));
        let entries = Arc::new(entries_table(id, table, &spec, &copied)?);
        Ok(Self {
            spec,
            parts,
            term,
            condition,
            inputs,
            copied,
            entries,
        })
    }

    pub fn id(&self) -> TableId {
        self.entries.id()
    }

    pub fn spec(&self) -> &IndexSpec {
        &self.spec
    }

    pub fn is_local(&self) -> bool {
        self.spec.kind == IndexKind::Local
    }

    /// The name and the type of each value of a term. An expression's text is its name.
    pub fn term(&self) -> &[Column] {
        &self.term
    }

    /// For each value of a term, the position of its column in the table. `None` for an expression.
    pub fn positions(&self) -> impl Iterator<Item = Option<usize>> {
        self.parts.iter().map(|part| match part {
            Part::Column(position) => Some(*position),
            Part::Computed(_) => None,
        })
    }

    /// The positions of the indexed columns, unless it is on an expression or is partial.
    pub fn plain_term(&self) -> Option<&[usize]> {
        let is_plain = self.condition.is_none() && self.positions().all(|it| it.is_some());
        is_plain.then_some(&self.inputs)
    }

    /// The positions of the columns that decide whether a row has a term, and which. Some may come twice.
    pub fn inputs(&self) -> &[usize] {
        &self.inputs
    }

    /// The place in the term of the column that `text` names, or of the expression that it spells.
    pub fn place_of(&self, text: &str) -> Option<usize> {
        self.parts
            .iter()
            .zip(&self.term)
            .position(|(part, column)| match part {
                Part::Column(_) => column.name.to_lowercase() == text.to_lowercase(),
                Part::Computed(expression) => expression.is_spelled(text),
            })
    }

    /// Whether `text` spells the condition of a partial index.
    pub fn has_condition(&self, text: &str) -> bool {
        self.condition
            .as_ref()
            .is_some_and(|it| it.is_spelled(text))
    }

    /// The term of a row, of which `cell` gives the [inputs](Self::inputs). `None` if a partial index leaves the row
    /// out. It fails if an expression does.
    pub fn term_of<'a>(
        &self,
        cell: impl Fn(usize) -> &'a Value,
    ) -> Result<Option<Vec<Cow<'a, Value>>>> {
        let blame = |error: Error| {
            let name = &self.spec.name;
            error
                .context(format_args!("index {name}"))
                .with(Field::Index, name)
        };
        if let Some(condition) = &self.condition
            && condition.test(&cell).map_err(blame)? != Some(true)
        {
            return Ok(None);
        }
        let value = |(part, column): (&Part, &Column)| match part {
            Part::Column(position) => Ok(Cow::Borrowed(cell(*position))),
            Part::Computed(expression) => expression
                .value(&cell, column.ty)
                .map(Cow::Owned)
                .map_err(blame),
        };
        self.parts
            .iter()
            .zip(&self.term)
            .map(value)
            .collect::<Result<_>>()
            .map(Some)
    }

    /// The positions in the table of the columns that an entry copies.
    pub fn copied(&self) -> &[usize] {
        &self.copied
    }

    /// The table of its entries. A local index's entries lie with their rows, whatever this table's
    /// partitioning says.
    pub fn entries(&self) -> &Arc<Table> {
        &self.entries
    }

    /// Encodes the leading values of a term. Refuses them if they are over the limit together.
    pub fn encode_term<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<u8>> {
        let mut term = Vec::with_capacity(24);
        let mut size = 0;
        for value in values {
            size += value.size_bytes();
            if size > limits::KEY_BYTES {
                return Err(Error::limit(
                    "the indexed values are over the limit of 4 KiB",
                ));
            }
            term.push(u8::from(!value.is_null()));
            key::encode(value, &mut term);
        }
        Ok(term)
    }

    /// Converts and encodes values for leading columns of the term. None may be NULL.
    pub fn encode_lookup(&self, values: &[Value]) -> Result<Vec<u8>> {
        if values.len() > self.term.len() {
            let name = &self.spec.name;
            let columns = self.spec.columns.join(", ");
            return Err(Error::invalid(format!(
                "index {name} is on ({columns}), but {} values were given",
                values.len()
            )));
        }
        let mut converted = Vec::with_capacity(values.len());
        for (value, column) in values.iter().zip(&self.term) {
            let value = column.coerce(value.clone())?;
            if value.is_null() {
                return Err(Error::invalid(
                    "no comparison with null holds; scan with `--where 'COLUMN is null'`",
                ));
            }
            converted.push(value);
        }
        Self::encode_term(&converted)
    }

    /// The key of an entry. With an empty `row` it is the least key of its term, and decides its
    /// partition.
    pub fn entry_key(term: &[u8], row: &[u8]) -> Vec<u8> {
        let mut key = Vec::with_capacity(2 * (term.len() + row.len()) + 4);
        key::encode_bytes(term, &mut key);
        key::encode_bytes(row, &mut key);
        key
    }
}

fn column_names(table: &Table, positions: &[usize]) -> Vec<String> {
    positions
        .iter()
        .map(|&position| table.columns()[position].name.clone())
        .collect()
}

/// Reads one item of [`IndexSpec::columns`].
fn bind_part(table: &Table, text: &str) -> Result<(Part, Column)> {
    let position = match (table.position(text), Expression::only_column(text)) {
        (Ok(position), _) => position,
        (Err(unknown), _)
            if !text.contains(|it| "(>|+*/%?:".contains(it)) && !text.contains(" - ") =>
        {
            return Err(unknown);
        }
        (Err(_), Some(name)) => table.position(&name)?,
        (Err(_), None) => {
            let text = text.trim_ascii();
            let bound = Expression::term(text, &|name| declared_column(table, name));
            let (expression, ty) = bound.map_err(|error| error.context(excerpt(text)))?;
            return Ok((Part::Computed(expression), Column::new(text, ty)));
        }
    };
    let column = &table.columns()[position];
    Ok((Part::Column(position), Column::new(&column.name, column.ty)))
}

/// Checks that `term` can be indexed as `spec` asks. `indexed` has the positions of its plain columns.
fn check_term(table: &Table, spec: &IndexSpec, term: &[Column], indexed: &[usize]) -> Result<()> {
    if term.is_empty() {
        return Err(Error::invalid("an index needs at least one column"));
    }
    if term.len() > limits::COLUMNS {
        return Err(Error::limit(format!(
            "the index is over the limit of {} columns",
            limits::COLUMNS
        )));
    }
    if let Some(column) = term.iter().find(|it| it.ty == Type::Json) {
        return Err(column.blame(Error::invalid("json cannot be indexed")));
    }
    let partition_columns = &table.key()[..table.partition_columns()];
    let decides_partition = partition_columns
        .iter()
        .all(|position| indexed.contains(position));
    if spec.unique && spec.kind == IndexKind::Local && !decides_partition {
        return Err(Error::invalid(format!(
            "a local index sees one partition, so it can be unique only with the partition \
             columns ({}); use --global",
            column_names(table, partition_columns).join(", ")
        )));
    }
    Ok(())
}

/// The definition of the table that holds the index's entries.
fn entries_table(id: TableId, table: &Table, spec: &IndexSpec, copied: &[usize]) -> Result<Table> {
    let mut columns =
        Vec::from(["term", "row", "owner"].map(|name| Column::new(name, Type::Bytes)));
    for &position in copied {
        columns.push(Column::new(
            format!("c{position}"),
            table.columns()[position].ty,
        ));
    }
    let partitioning = match spec.kind {
        IndexKind::GlobalRange => Partitioning::Range(Vec::new()),
        IndexKind::GlobalHash | IndexKind::Local => Partitioning::Hash(vec!["term".to_owned()]),
    };
    let entries = TableSpec::new(&spec.name, columns, &["term", "row"]).partitioned(partitioning);
    Table::new(id, 1, entries)?.restore(Vec::new(), Some(table.id()))
}
