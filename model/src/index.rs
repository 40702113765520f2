//! Index definitions, and the keys of their entries.
//!
//! An index's entries are the rows of a table of their own, with the index's id. Its key is `term` and `row`, both
//! bytes. `term` is each indexed value in the key encoding after a byte 1, or a byte 0 for NULL. `row` is the row's
//! key, except that a unique global index leaves it empty where the term has no NULL, so that equal terms meet at one
//! key; the column `owner` then holds the row's key. The other columns copy the row's indexed and included columns
//! that are not in its key.

use std::sync::Arc;

use crate::table::check_name;
use crate::{Column, Error, Partitioning, Result, Table, TableId, TableSpec, Type, Value, key, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexKind {
    /// Entries lie beside their rows. A write costs no extra round, and a lookup asks every group.
    Local,
    /// Entries lie in the hash partition of their term. A lookup needs the whole term, and asks one partition.
    GlobalHash,
    /// Entries lie in ranges of terms.
    GlobalRange,
}

/// What a user asks for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct IndexSpec {
    pub name: String,
    pub table: String,
    pub columns: Vec<String>,
    pub kind: IndexKind,
    pub unique: bool,
    /// More columns for the entries to hold, so that a lookup of only those fetches no rows.
    pub include: Vec<String>,
}

/// A definition that was checked against its table.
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
        let columns = columns.iter().map(|name| name.as_ref().to_owned()).collect();
        Self { name: name.into(), table: table.into(), columns, kind, unique: false, include: Vec::new() }
    }

    pub fn unique(self) -> Self {
        Self { unique: true, ..self }
    }

    pub fn include(mut self, column: impl Into<String>) -> Self {
        self.include.push(column.into());
        self
    }
}

impl Index {
    /// The position of `owner` in an entry, after `term` and `row`. The copied columns follow.
    pub const OWNER: usize = 2;

    fn new(id: TableId, table: &Table, mut spec: IndexSpec) -> Result<Self> {
        check_name("index", &spec.name)?;
        let named = table.positions(spec.columns.iter().chain(&spec.include).map(String::as_str))?;
        let (term, columns) = (named[..spec.columns.len()].to_vec(), table.columns());
        if term.is_empty() {
            return Err(Error::invalid("an index needs at least one column"));
        }
        if let Some(column) = term.iter().map(|&position| &columns[position]).find(|column| column.ty == Type::Json) {
            return Err(column.blame(Error::invalid("json cannot be indexed")));
        }
        let deciding = &table.key()[..table.partition_columns()];
        if spec.unique && spec.kind == IndexKind::Local && !deciding.iter().all(|position| term.contains(position)) {
            let names: Vec<_> = deciding.iter().map(|&position| columns[position].name.as_str()).collect();
            return Err(Error::invalid(format!(
                "a local index sees one partition, so it can be unique only with the partition columns ({}); use --global",
                names.join(", ")
            )));
        }
        spec.columns = named.iter().map(|&position| columns[position].name.clone()).collect();
        (spec.include, spec.table) = (spec.columns.split_off(term.len()), table.name().to_owned());
        let copied: Vec<_> = named.into_iter().filter(|position| !table.key().contains(position)).collect();
        let own = ["term", "row", "owner"].map(|name| Column::new(name, Type::Bytes));
        let copies = copied.iter().map(|&position| Column::new(format!("c{position}"), columns[position].ty));
        let entries = TableSpec::new(&spec.name, own.into_iter().chain(copies).collect(), &["term", "row"]);
        let entries = entries.partitioned(match spec.kind {
            IndexKind::GlobalRange => Partitioning::Range(Vec::new()),
            IndexKind::GlobalHash | IndexKind::Local => Partitioning::Hash(vec!["term".to_owned()]),
        });
        let entries = Arc::new(Table::new(id, 1, entries)?.restore(Vec::new(), Some(table.id()))?);
        Ok(Self { spec, term, copied, entries })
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

    /// The table of its entries. That of a local index is placed by its rows, whatever its partitioning says.
    pub fn entries(&self) -> &Arc<Table> {
        &self.entries
    }

    /// Encodes the leading values of a term. Refuses them if they are over the limit together.
    pub fn encode_term<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<u8>> {
        let (mut term, mut size) = (Vec::with_capacity(24), 0);
        for value in values {
            size += value.size_bytes();
            if size > limits::KEY_BYTES {
                return Err(Error::limit("the indexed values are over the limit of 4 KiB"));
            }
            term.push(u8::from(!value.is_null()));
            key::encode(value, &mut term);
        }
        Ok(term)
    }

    /// Converts and encodes values for leading columns of the term. None may be NULL.
    pub fn encode_lookup(&self, table: &Table, values: &[Value]) -> Result<Vec<u8>> {
        if values.len() > self.term.len() {
            let (name, columns) = (&self.spec.name, self.spec.columns.join(", "));
            return Err(Error::invalid(format!(
                "index {name} is on ({columns}), but {} values were given",
                values.len()
            )));
        }
        let convert = |(value, &position): (&Value, &usize)| match table.columns()[position].coerce(value.clone())? {
            Value::Null => Err(Error::invalid("no comparison with null holds; scan with `--where 'COLUMN is null'`")),
            value => Ok(value),
        };
        Self::encode_term(&values.iter().zip(&self.term).map(convert).collect::<Result<Vec<_>>>()?)
    }

    /// The key of an entry. With an empty `row` it is the least key of its term, and decides its partition.
    pub fn entry_key(term: &[u8], row: &[u8]) -> Vec<u8> {
        let mut key = Vec::with_capacity(2 * (term.len() + row.len()) + 4);
        key::encode_bytes(term, &mut key);
        key::encode_bytes(row, &mut key);
        key
    }
}

impl Table {
    pub fn indexes(&self) -> &[Index] {
        &self.indexes
    }

    pub fn index(&self, id: TableId) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id() == id)
    }

    /// For the entries of an index: the table that it is on.
    pub fn index_of(&self) -> Option<TableId> {
        self.index_of
    }

    /// The next version, with one more index.
    pub fn with_index(&self, id: TableId, spec: IndexSpec) -> Result<Self> {
        if self.indexes.len() >= limits::INDEXES {
            return Err(Error::limit(format!("table {} is at the limit of {} indexes", self.name(), limits::INDEXES)));
        }
        let mut next = self.clone();
        next.indexes.push(Index::new(id, self, spec)?);
        next.version += 1;
        Ok(next)
    }

    /// The next version, without an index.
    pub fn without_index(&self, id: TableId) -> Self {
        let mut next = self.clone();
        next.indexes.retain(|index| index.id() != id);
        next.version += 1;
        next
    }

    /// Gives a stored definition what its spec does not hold.
    pub fn restore(mut self, indexes: Vec<(TableId, IndexSpec)>, index_of: Option<TableId>) -> Result<Self> {
        self.indexes = indexes.into_iter().map(|(id, spec)| Index::new(id, &self, spec)).collect::<Result<_>>()?;
        self.index_of = index_of;
        Ok(self)
    }
}
