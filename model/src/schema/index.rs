//! Secondary index definitions, and the keys of their entries.
//!
//! A row's *term* is the values of its indexed columns. An index's entries are the rows of a table
//! of their own, with the index's id. Its key is `term` and `row`, both bytes. `term` is each
//! indexed value in the key encoding after a byte 1, or a byte 0 for NULL. `row` is the row's key,
//! except that a unique global index leaves it empty where the term has no NULL, so that equal
//! terms meet at one key; the column `owner` then holds the row's key. The other columns copy the
//! row's indexed and included columns that are not in its key.

use std::sync::Arc;

use super::{Column, Partitioning, Table, TableSpec, check};
use crate::{Error, Result, TableId, Type, Value, key, limits};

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
    pub columns: Vec<String>,
    pub kind: IndexKind,
    pub unique: bool,
    /// More columns for the entries to hold (a covering index), so that a lookup of only those
    /// fetches no rows.
    pub include: Vec<String>,
}

/// An index's definition that was checked against its table.
#[derive(Clone, Debug, PartialEq)]
pub struct Index {
    spec: IndexSpec,
    term: Vec<usize>,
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
        }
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
        let names = spec.columns.iter().chain(&spec.include).map(String::as_str);
        let named = table.positions(names)?;
        let (term, included) = named.split_at(spec.columns.len());
        check_term(table, &spec, term)?;
        spec.table = table.name().to_owned();
        spec.columns = column_names(table, term);
        spec.include = column_names(table, included);
        let term = term.to_vec();
        let mut copied = named;
        copied.retain(|position| !table.key().contains(position));
        let entries = Arc::new(entries_table(id, table, &spec, &copied)?);
        Ok(Self {
            spec,
            term,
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

    /// The positions of the indexed columns in the table.
    pub fn term(&self) -> &[usize] {
        &self.term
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
    pub fn encode_lookup(&self, table: &Table, values: &[Value]) -> Result<Vec<u8>> {
        if values.len() > self.term.len() {
            let name = &self.spec.name;
            let columns = self.spec.columns.join(", ");
            return Err(Error::invalid(format!(
                "index {name} is on ({columns}), but {} values were given",
                values.len()
            )));
        }
        let mut converted = Vec::with_capacity(values.len());
        for (value, &position) in values.iter().zip(&self.term) {
            let value = table.columns()[position].coerce(value.clone())?;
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

/// Checks that the columns at the positions `term` can be indexed as `spec` asks.
fn check_term(table: &Table, spec: &IndexSpec, term: &[usize]) -> Result<()> {
    if term.is_empty() {
        return Err(Error::invalid("an index needs at least one column"));
    }
    for &position in term {
        let column = &table.columns()[position];
        if column.ty == Type::Json {
            return Err(column.blame(Error::invalid("json cannot be indexed")));
        }
    }
    let partition_columns = &table.key()[..table.partition_columns()];
    let decides_partition = partition_columns
        .iter()
        .all(|position| term.contains(position));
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
