//! Table definitions.
//!
//! A [`TableSpec`] is what a user asks for. A [`Table`] is one that was checked: its names are distinct in any letter
//! case, its key columns exist and are `not null`, its defaults suit their columns, and which partition a row goes to
//! depends on the request alone. Columns are only ever appended, so a position means the same in every version.

use std::collections::HashMap;

use crate::error::excerpt;
use crate::{Error, Index, Load, Reason, Result, TableId, Type, Value, limits};

/// The generated key of a round-robin table.
pub const ID_COLUMN: &str = "_id";

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// For text: the most characters that a stored value may have. It is the `n` of `varchar(n)`.
    pub max_chars: Option<u32>,
    pub not_null: bool,
    pub default: Option<ColumnDefault>,
    /// Set by the cluster on a column that came after its table.
    pub added: Option<Added>,
}

/// What a put that leaves a column out stores there.
#[derive(Clone, Debug, PartialEq)]
pub enum ColumnDefault {
    Constant(Value),
    Now,
    Uuid,
}

/// Rows stored before the table's `version` read `fill` in the column.
#[derive(Clone, Debug, PartialEq)]
pub struct Added {
    pub version: u32,
    pub fill: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Partitioning {
    /// By the hash of these leading columns of the key; none means the whole key.
    Hash(Vec<String>),
    /// By ranges of the key, at first cut at these values of its first column.
    Range(Vec<Value>),
    /// Dealt in turn, for a table with no key.
    RoundRobin,
    /// Whole on every node.
    Replicated,
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TableSpec {
    pub name: String,
    pub columns: Vec<Column>,
    pub key: Vec<String>,
    pub partitioning: Partitioning,
    /// Whether nodes keep the columns that queries have read in memory, ahead of those of other tables.
    pub cached: bool,
    /// The job that is still filling the table, which is hidden until that publishes it.
    pub load: Option<Load>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    id: TableId,
    pub(crate) version: u32,
    spec: TableSpec,
    /// The spec's columns, after `_id` if there is one.
    columns: Vec<Column>,
    key: Vec<usize>,
    others: Vec<usize>,
    /// By name as written, and by name in lower case.
    positions: HashMap<String, usize>,
    pub(crate) indexes: Vec<Index>,
    pub(crate) index_of: Option<TableId>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, max_chars: None, not_null: false, default: None, added: None }
    }

    /// Converts a value to this column's type.
    pub fn coerce(&self, value: Value) -> Result<Value> {
        value.coerce(self.ty).map_err(|error| self.blame(error))
    }

    /// Converts a value to be stored in this column.
    pub fn admit(&self, value: Value) -> Result<Value> {
        let value = self.admit_any_length(value)?;
        self.check_length(&value).map_err(|error| self.blame(error))?;
        Ok(value)
    }

    /// Converts a value that is looked for, or that bounds a range. One that is too long to store just matches no row.
    pub(crate) fn admit_any_length(&self, value: Value) -> Result<Value> {
        match self.coerce(value)? {
            Value::Null if self.not_null => Err(Error::invalid(format!("column {} cannot be null", self.name))),
            value => Ok(value),
        }
    }

    /// Names this column in an error.
    pub fn blame(&self, error: Error) -> Error {
        error.context(format_args!("column {}", self.name))
    }

    fn check(&mut self) -> Result<()> {
        check_name("column", &self.name)?;
        if [ID_COLUMN, "_version"].iter().any(|reserved| reserved.eq_ignore_ascii_case(&self.name)) {
            return Err(Error::invalid(format!("the column name {} is reserved; choose another", self.name)));
        }
        self.check_max_chars().map_err(|error| self.blame(error))?;
        self.default = match self.default.take() {
            Some(ColumnDefault::Constant(value)) => match self.admit(value)? {
                Value::Null => None,
                value if value.size_bytes() > limits::DEFAULT_BYTES => {
                    return Err(self.blame(Error::limit("the default is over the limit of 1 KiB")));
                }
                value => Some(ColumnDefault::Constant(value)),
            },
            Some(ColumnDefault::Now) if !matches!(self.ty, Type::Timestamp | Type::Date) => {
                return Err(self.blame(Error::invalid("now() needs a timestamp or a date")));
            }
            Some(ColumnDefault::Uuid) if self.ty != Type::Uuid => {
                return Err(self.blame(Error::invalid("uuid() needs the type uuid")));
            }
            default => default,
        };
        Ok(())
    }
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() > limits::NAME_BYTES {
        let message = format!("the {what} name {} is over the limit of {} bytes", excerpt(name), limits::NAME_BYTES);
        return Err(Error::limit(message));
    }
    if name.is_empty() || name.trim() != name || name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "the {what} name {} is empty, has space around it, or holds a control character",
            excerpt(name)
        )));
    }
    Ok(())
}

impl TableSpec {
    /// A table hashed on its whole key, or round-robin if `key` is empty.
    pub fn new(name: impl Into<String>, columns: Vec<Column>, key: &[impl AsRef<str>]) -> Self {
        let partitioning = if key.is_empty() { Partitioning::RoundRobin } else { Partitioning::Hash(Vec::new()) };
        Self {
            name: name.into(),
            columns,
            key: key.iter().map(|name| name.as_ref().to_owned()).collect(),
            partitioning,
            cached: false,
            load: None,
        }
    }

    pub fn partitioned(self, partitioning: Partitioning) -> Self {
        Self { partitioning, ..self }
    }
}

impl Table {
    /// Checks a definition, and brings its names, defaults and boundaries to their one form.
    pub fn new(id: TableId, version: u32, mut spec: TableSpec) -> Result<Self> {
        check_name("table", &spec.name)?;
        if let Some(load) = &spec.load {
            check_name("load", &load.id)?;
        }
        if spec.columns.is_empty() {
            return Err(Error::invalid("a table needs at least one column"));
        }
        if spec.columns.len().max(spec.key.len()) > limits::COLUMNS {
            return Err(Error::limit(format!("the table is over the limit of {} columns", limits::COLUMNS)));
        }
        spec.columns.iter_mut().try_for_each(Column::check)?;
        let mut key_names = spec.key.clone();
        let mut columns = spec.columns.clone();
        match (key_names.is_empty(), spec.partitioning == Partitioning::RoundRobin) {
            (true, true) => {
                key_names.push(ID_COLUMN.to_owned());
                columns.insert(0, Column::new(ID_COLUMN, Type::Uuid));
            }
            (true, false) => return Err(Error::invalid("a table with no key is round-robin; give it a key")),
            (false, true) => return Err(Error::invalid("a round-robin table has no key; leave the key out")),
            (false, false) => {}
        }
        let mut positions = HashMap::new();
        for (position, column) in columns.iter().enumerate() {
            if positions.insert(column.name.to_lowercase(), position).is_some() {
                return Err(Error::invalid(format!("two columns are named {}", column.name)));
            }
            positions.insert(column.name.clone(), position);
        }
        let mut table = Self {
            id,
            version,
            spec,
            columns,
            key: Vec::new(),
            others: Vec::new(),
            positions,
            indexes: Vec::new(),
            index_of: None,
        };
        table.set_key(&key_names)?;
        table.spec.partitioning = table.checked_partitioning()?;
        Ok(table)
    }

    fn set_key(&mut self, names: &[String]) -> Result<()> {
        self.key = self.positions(names.iter().map(String::as_str))?;
        for &position in &self.key {
            let column = &mut self.columns[position];
            if column.ty == Type::Json {
                return Err(column.blame(Error::invalid("json cannot be part of a key")));
            }
            column.not_null = true;
        }
        self.others = (0..self.columns.len()).filter(|position| !self.key.contains(position)).collect();
        if !self.is_round_robin() {
            self.spec.key = self.key_columns().map(|column| column.name.clone()).collect();
            self.spec.columns.clone_from(&self.columns);
        }
        Ok(())
    }

    fn checked_partitioning(&self) -> Result<Partitioning> {
        let (partitioning, deciding) = match &self.spec.partitioning {
            Partitioning::Hash(names) => {
                if !self.key.starts_with(&self.positions(names.iter().map(String::as_str))?) {
                    let key = self.spec.key.join(",");
                    return Err(Error::invalid(format!("the hashed columns must be the first ones of the key {key}")));
                }
                let whole = names.is_empty() || names.len() == self.key.len();
                let hashed = if whole { Vec::new() } else { self.spec.key[..names.len()].to_vec() };
                (Partitioning::Hash(hashed), self.partition_columns())
            }
            Partitioning::Range(points) => (Partitioning::Range(self.checked_boundaries(points)?), self.key.len()),
            other => (other.clone(), 0),
        };
        match self.key_columns().take(deciding).find(|column| column.default == Some(ColumnDefault::Now)) {
            Some(column) => Err(column.blame(Error::invalid(
                "it decides the partition, so it cannot default to now(): a retry could land elsewhere",
            ))),
            None => Ok(partitioning),
        }
    }

    fn checked_boundaries(&self, points: &[Value]) -> Result<Vec<Value>> {
        if points.len() > limits::SPLIT_POINTS {
            return Err(Error::limit(format!("over the limit of {} split points", limits::SPLIT_POINTS)));
        }
        let keyed = points.iter().map(|point| {
            let value = self.columns[self.key[0]].admit_any_length(point.clone())?;
            Ok((self.encode_key_prefix([value.clone()])?, value))
        });
        Ok(keyed.collect::<Result<std::collections::BTreeMap<_, _>>>()?.into_values().collect())
    }

    /// The built-in `kv(key text, value bytes)`.
    pub fn kv() -> Self {
        let columns = vec![Column::new("key", Type::Text), Column::new("value", Type::Bytes)];
        Self::new(TableId::KV, 1, TableSpec::new("kv", columns, &["key"])).expect("kv is a valid definition")
    }

    /// The next version, with `column` at the end. Stored rows read its default, `now()` being `now_micros`.
    pub fn with_column(&self, mut column: Column, now_micros: i64) -> Result<Self> {
        column.check()?;
        if self.positions.contains_key(&column.name.to_lowercase()) {
            return Err(Error::new(Reason::AlreadyExists, format!("there is already a column {}", column.name)));
        }
        let fill = match &column.default {
            Some(ColumnDefault::Constant(value)) => value.clone(),
            Some(ColumnDefault::Now) => crate::fill::now(column.ty, now_micros),
            Some(ColumnDefault::Uuid) => {
                return Err(column.blame(Error::invalid("an added column cannot default to uuid()")));
            }
            None if column.not_null => {
                return Err(column.blame(Error::invalid("an added column that is not null needs a default")));
            }
            None => Value::Null,
        };
        let version = self.version + 1;
        column.added = Some(Added { version, fill });
        let mut spec = self.spec.clone();
        spec.columns.push(column);
        Ok(Self { indexes: self.indexes.clone(), ..Self::new(self.id, version, spec)? })
    }

    /// The next version, with [`TableSpec::cached`] set.
    pub fn with_cached(&self, cached: bool) -> Self {
        let mut next = self.clone();
        (next.spec.cached, next.version) = (cached, self.version + 1);
        next
    }

    /// The next version, which is no longer hidden.
    pub fn published(&self) -> Self {
        let mut next = self.clone();
        next.spec.load = None;
        next.version += 1;
        next
    }

    pub fn id(&self) -> TableId {
        self.id
    }

    /// Rises with each change of the definition.
    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// The definition, without `_id`.
    pub fn spec(&self) -> &TableSpec {
        &self.spec
    }

    pub fn partitioning(&self) -> &Partitioning {
        &self.spec.partitioning
    }

    pub fn is_round_robin(&self) -> bool {
        self.spec.partitioning == Partitioning::RoundRobin
    }

    /// Every column, `_id` first in a round-robin table.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The positions of the key's columns, in the key's order.
    pub fn key(&self) -> &[usize] {
        &self.key
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&position| &self.columns[position])
    }

    /// The positions of the columns outside the key.
    pub fn others(&self) -> &[usize] {
        &self.others
    }

    /// How many leading columns of the key decide a row's partition.
    pub fn partition_columns(&self) -> usize {
        match &self.spec.partitioning {
            Partitioning::Hash(names) if !names.is_empty() => names.len(),
            Partitioning::Replicated => 0,
            _ => self.key.len(),
        }
    }

    /// Finds a column, in any letter case.
    pub fn position(&self, name: &str) -> Result<usize> {
        self.positions.get(name).or_else(|| self.positions.get(&name.to_lowercase())).copied().ok_or_else(|| {
            let known: Vec<_> = self.spec.columns.iter().take(24).map(|column| column.name.as_str()).collect();
            let message = format!("table {} has no column {}; it has {}", self.name(), excerpt(name), known.join(", "));
            Error::new(Reason::ColumnNotFound, message)
        })
    }

    /// Finds several columns, and refuses one that is named twice.
    pub fn positions<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<usize>> {
        let mut seen = vec![false; self.columns.len()];
        let find = |name| match self.position(name)? {
            position if std::mem::replace(&mut seen[position], true) => {
                Err(Error::invalid(format!("column {name} is named twice")))
            }
            position => Ok(position),
        };
        names.into_iter().map(find).collect()
    }
}
