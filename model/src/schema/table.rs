//! A checked table definition.
//!
//! In a [`Table`], names are distinct in any letter case, the key's columns exist and are
//! `not null`, defaults suit their columns, and which partition a row goes to depends on the
//! request alone. Columns are only ever appended, and a dropped one keeps its place, so a position
//! means the same in every version.

use std::collections::HashMap;
use std::time::Duration;

use super::constraint::{self, BoundCheck};
use super::{
    Added, BoundFilter, Column, ColumnDefault, EXPIRY_COLUMN, ExpiryColumn, Filled, Filter,
    History, ID_COLUMN, Index, IndexSpec, LOCK_TABLE, Lineage, LoadKind, Origin, Partitioning,
    Stage, TableSpec, check, fill, filter, row_body, row_key, syntax,
};
use crate::{Error, KeyRange, Reason, Result, TableId, Type, Value, excerpt, limits};

const STAND_IN_ENDING: &str = " (next)";

/// The most columns that the error for an unknown column lists.
const LISTED_COLUMNS: usize = 24;

/// One version of a table's definition, checked and normalized.
#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    id: TableId,
    version: u32,
    spec: TableSpec,
    /// The spec's columns, after `_id` if there is one, and with `_expires` and the dropped ones among
    /// them.
    columns: Vec<Column>,
    /// Positions in `columns`: of the key's columns, and of all others.
    key: Vec<usize>,
    others: Vec<usize>,
    expiry: Option<usize>,
    /// By name as written, and by name in lower case.
    positions: HashMap<String, usize>,
    checks: Vec<BoundCheck>,
    indexes: Vec<Index>,
    index_of: Option<TableId>,
}

// Making a definition, and its next version.
impl Table {
    /// Checks a definition, and normalizes its names, defaults and split points.
    pub fn new(id: TableId, version: u32, mut spec: TableSpec) -> Result<Self> {
        check::spec(&mut spec)?;
        if spec.ttl.is_some() && spec.expiry_column.is_none() {
            spec = spec.expiring();
        }
        let mut key_names = spec.key.clone();
        let mut columns = spec.columns.clone();
        if let Some(expiry) = spec.expiry_column {
            check::expiry_column(&spec, expiry)?;
            columns.insert(expiry.position, expiry.column());
        }
        if spec.partitioning == Partitioning::RoundRobin {
            key_names.push(ID_COLUMN.to_owned());
            columns.insert(0, Column::new(ID_COLUMN, Type::Uuid));
        }
        for dropped in &spec.lineage.dropped {
            if dropped.position > columns.len() {
                return Err(Error::invalid("a dropped column lies past the last one"));
            }
            columns.insert(dropped.position, dropped.column());
        }
        let positions = check::positions_by_name(&columns)?;
        let expiry = spec.expiry_column.map(|_| positions[EXPIRY_COLUMN]);
        let mut table = Self {
            id,
            version,
            spec,
            columns,
            key: Vec::new(),
            others: Vec::new(),
            expiry,
            positions,
            checks: Vec::new(),
            indexes: Vec::new(),
            index_of: None,
        };
        table.set_key(&key_names)?;
        table.spec.partitioning = check::partitioning(&table)?;
        let mut checks = std::mem::take(&mut table.spec.checks);
        table.checks = constraint::bind_all(&table, &mut checks)?;
        table.spec.checks = checks;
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
        self.others = (0..self.columns.len())
            .filter(|position| !self.key.contains(position))
            .collect();
        if !self.is_round_robin() {
            self.spec.key = self
                .key_columns()
                .map(|column| column.name.clone())
                .collect();
            self.spec.columns = self.declared().map(|it| self.columns[it].clone()).collect();
        }
        Ok(())
    }

    /// Completes a definition that was read back from storage with what its spec does not hold: its
    /// indexes and [`Self::index_of`]. The version stays.
    pub fn restore(
        mut self,
        indexes: Vec<(TableId, IndexSpec)>,
        index_of: Option<TableId>,
    ) -> Result<Self> {
        self.indexes = indexes
            .into_iter()
            .map(|(id, spec)| Index::new(id, &self, spec))
            .collect::<Result<_>>()?;
        self.index_of = index_of;
        Ok(self)
    }

    /// The built-in `kv(key text, value bytes)`.
    pub fn kv() -> Self {
        let columns = vec![
            Column::new("key", Type::Text),
            Column::new("value", Type::Bytes),
        ];
        Self::new(TableId::KV, 1, TableSpec::new("kv", columns, &["key"]))
            .expect("kv is a valid definition")
    }

    /// The next version, with `column` at the end. Stored rows read its default, `now()` being
    /// `now_micros`.
    pub fn with_column(&self, column: Column, now_micros: i64) -> Result<Self> {
        self.with_numbered_column(column, now_micros, 0)
    }

    /// As [`Self::with_column`], for the catalog change with this number.
    pub fn with_numbered_column(
        &self,
        mut column: Column,
        now_micros: i64,
        catalog_number: u64,
    ) -> Result<Self> {
        column.check()?;
        if self.positions.contains_key(&column.name.to_lowercase()) {
            return Err(Error::new(
                Reason::AlreadyExists,
                format!("there is already a column {}", column.name),
            ));
        }
        let fill = fill::for_stored_rows(&column, now_micros)?;
        let version = self.version + 1;
        column.added = Some(Added {
            version,
            fill,
            catalog_number,
        });
        let mut spec = self.spec.clone();
        spec.columns.push(column);
        let indexes = self.indexes.iter().map(|it| (it.id(), it.spec().clone()));
        let next = Self::new(self.id, version, spec)?.restore(indexes.collect(), None)?;
        next.check_terms_kept(self).map(|()| next)
    }

    /// Refuses a column whose name is the text of an index's expression, which would then stand for that column.
    pub(super) fn check_terms_kept(&self, old: &Self) -> Result<()> {
        let mut pairs = self.indexes.iter().zip(&old.indexes);
        match pairs.find(|(new, old)| !new.positions().eq(old.positions())) {
            Some((index, _)) => Err(Error::invalid(format!(
                "that name is an expression of index {}",
                index.spec().name
            ))),
            None => Ok(()),
        }
    }

    /// The next version, with one more index.
    pub fn with_index(&self, id: TableId, spec: IndexSpec) -> Result<Self> {
        if self.indexes.len() >= limits::INDEXES {
            return Err(Error::limit(format!(
                "table {} is at the limit of {} indexes",
                self.name(),
                limits::INDEXES
            )));
        }
        let mut next = self.next_version();
        next.indexes.push(Index::new(id, self, spec)?);
        Ok(next)
    }

    /// The next version, without an index.
    pub fn without_index(&self, id: TableId) -> Self {
        let mut next = self.next_version();
        next.indexes.retain(|index| index.id() != id);
        next
    }

    /// The next version, with [`TableSpec::cached`] set.
    pub fn with_cached(&self, cached: bool) -> Self {
        let mut next = self.next_version();
        next.spec.cached = cached;
        next
    }

    /// The next version, which has the column `_expires`.
    pub fn with_expiry(&self) -> Result<Self> {
        let version = self.version + 1;
        let mut spec = self.spec.clone();
        spec.expiry_column.get_or_insert(ExpiryColumn {
            position: spec.columns.len(),
            added_version: Some(version),
        });
        Ok(Self {
            indexes: self.indexes.clone(),
            ..Self::new(self.id, version, spec)?
        })
    }

    /// The next version, with [`TableSpec::ttl`] and [`TableSpec::history`] set.
    pub fn with_retention(&self, ttl: Option<Duration>, history: History) -> Result<Self> {
        let mut next = match ttl {
            Some(_) => self.with_expiry()?,
            None => self.next_version(),
        };
        next.spec.ttl = ttl;
        next.spec.history = history;
        check::spec(&mut next.spec)?;
        Ok(next)
    }

    /// The next version, which is not [hidden](Self::is_hidden).
    pub fn published(&self) -> Self {
        let mut next = self.next_version();
        next.spec.load = None;
        next
    }

    /// Whether an import fills it to take another table's place.
    #[doc(hidden)]
    pub fn is_stand_in(&self) -> bool {
        self.is_being_imported() && self.name().ends_with(STAND_IN_ENDING)
    }

    /// The definition of a new table that can take this one's place, once it has all rows.
    #[doc(hidden)]
    pub fn stand_in(&self) -> TableSpec {
        let mut spec = self.spec.clone();
        spec.name = format!(
            "{}{STAND_IN_ENDING}",
            &spec.name[..spec
                .name
                .floor_char_boundary(limits::NAME_BYTES - STAND_IN_ENDING.len())]
        );
        spec.lineage = Lineage::default();
        spec.history = History::default();
        spec.columns
            .iter_mut()
            .for_each(|column| column.added = None);
        if spec.expiry_column.is_some() {
            spec.expiring()
        } else {
            spec
        }
    }

    /// The next version, in another stage.
    pub fn in_stage(&self, stage: Stage) -> Self {
        let mut next = self.next_version();
        next.spec.lineage.stage = stage;
        next
    }

    fn next_version(&self) -> Self {
        let mut next = self.clone();
        next.version += 1;
        next
    }
}

// Reading the definition.
impl Table {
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

    /// The definition, without `_id` and `_expires`.
    pub fn spec(&self) -> &TableSpec {
        &self.spec
    }

    pub fn partitioning(&self) -> &Partitioning {
        &self.spec.partitioning
    }

    pub fn is_round_robin(&self) -> bool {
        self.spec.partitioning == Partitioning::RoundRobin
    }

    /// The id that the table was created with. It outlasts renames, TRUNCATE and new shapes.
    pub fn origin(&self) -> TableId {
        self.spec.lineage.origin.unwrap_or(self.id)
    }

    pub fn stage(&self) -> Stage {
        self.spec.lineage.stage
    }

    /// How long groups keep its changes, for watches or for a job. `None` if they keep none.
    pub fn history_kept(&self) -> Option<Duration> {
        match self.stage() {
            Stage::Live => self.spec.history.keep(),
            Stage::Followed | Stage::Frozen => Some(limits::LONGEST_TTL),
            Stage::Retired | Stage::Shadow => None,
        }
    }

    /// Every column, the hidden and the [dropped](Column::is_dropped) ones too. `_id` is the first of a
    /// round-robin table.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The position of `_expires`, if the table's rows may expire.
    pub fn expiry_position(&self) -> Option<usize> {
        self.expiry
    }

    /// The positions of the columns that have names: all but the dropped ones.
    pub fn named(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&position| !self.columns[position].is_dropped)
    }

    /// The positions of the columns that users declared: all named ones but `_id` and `_expires`.
    pub fn declared(&self) -> impl Iterator<Item = usize> {
        let named = self.named().skip(usize::from(self.is_round_robin()));
        named.filter(|&position| Some(position) != self.expiry)
    }

    /// The positions of the key's columns, in the key's order.
    pub fn key(&self) -> &[usize] {
        &self.key
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().map(|&position| &self.columns[position])
    }

    /// Whether a key column defaults to `now()`, so that two tries at one write may get different keys.
    pub fn has_clock_in_key(&self) -> bool {
        self.key_columns()
            .any(|column| column.default == Some(ColumnDefault::Now))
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
        self.positions
            .get(name)
            .or_else(|| self.positions.get(&name.to_lowercase()))
            .copied()
            .ok_or_else(|| self.no_such_column(name))
    }

    /// Finds several columns, and refuses one that is named twice.
    pub fn positions<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<usize>> {
        let mut seen = vec![false; self.columns.len()];
        let mut positions = Vec::new();
        for name in names {
            let position = self.position(name)?;
            if seen[position] {
                return Err(Error::invalid(format!("column {name} is named twice")));
            }
            seen[position] = true;
            positions.push(position);
        }
        Ok(positions)
    }

    fn no_such_column(&self, name: &str) -> Error {
        if name == EXPIRY_COLUMN {
            let message = format!(
                "table {} has no column {name} yet; it gets that with its first time to live",
                self.name()
            );
            return Error::new(Reason::ColumnNotFound, message);
        }
        if let Some(fate) = self.spec.lineage.fate_of(name) {
            let message = format!("column {name} of table {} was {fate}", self.name());
            return Error::new(Reason::ColumnNotFound, message);
        }
        let listed = self.spec.columns.iter().take(LISTED_COLUMNS);
        let known: Vec<_> = listed.map(|column| column.name.as_str()).collect();
        let message = format!(
            "table {} has no column {}; it has {}",
            self.name(),
            excerpt(name),
            known.join(", ")
        );
        Error::new(Reason::ColumnNotFound, message)
    }

    /// Whether this is the table of locks, and not one to which a user has given its name.
    pub fn holds_locks(&self) -> bool {
        let key = self.key_columns().map(|it| (it.name.as_str(), it.ty));
        self.name() == LOCK_TABLE
            && key.eq([("name", Type::Text), ("fence", Type::Int)])
            && self.partition_columns() == 1
            && self.expiry_position().is_some()
    }

    /// The name of a check that needs the column at `position`, if one does.
    pub(super) fn check_on(&self, position: usize) -> Option<&str> {
        let mut checks = self.checks.iter();
        checks.find_map(|it| it.columns().contains(&position).then(|| it.name()))
    }

    pub fn indexes(&self) -> &[Index] {
        &self.indexes
    }

    pub fn unique_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes().iter().filter(|index| index.spec().unique)
    }

    pub fn index(&self, id: TableId) -> Option<&Index> {
        self.indexes.iter().find(|index| index.id() == id)
    }

    /// If this table holds the entries of an index: the table that the index is on.
    pub fn index_of(&self) -> Option<TableId> {
        self.index_of
    }

    /// Whether a [load](crate::Load) is still filling the table.
    pub fn is_hidden(&self) -> bool {
        self.spec.load.is_some()
    }

    pub fn is_being_imported(&self) -> bool {
        let load = self.spec.load.as_ref();
        load.is_some_and(|load| load.kind == LoadKind::Import)
    }

    /// `ready`, `restoring` or `importing`, as listings show it.
    pub fn state(&self) -> &'static str {
        match &self.spec.load {
            None => "ready",
            Some(load) => load.table_state(),
        }
    }

    /// Refuses a hidden table, and says how to finish or drop it.
    pub fn check_published(&self) -> Result<()> {
        match &self.spec.load {
            None => Ok(()),
            Some(load) => Err(load.refusal(self.name())),
        }
    }

    /// For the load of the hidden table `id`: refuses any other table, and its own once that is
    /// published.
    pub fn check_still_loading(&self, id: TableId) -> Result<()> {
        if id == self.id() && self.is_hidden() {
            return Ok(());
        }
        let name = self.name();
        let message = format!(
            "the load of table {name} is over: it was published, dropped or replaced by another import"
        );
        Err(Error::new(Reason::Refused, message))
    }
}

// Keys, rows and filters. Those that run for each row are inlined, so that delegating adds no call.
impl Table {
    /// The key of a whole row that suits this table.
    #[inline]
    pub fn row_key(&self, row: &[Value]) -> Result<Vec<u8>> {
        row_key::of_row(self, row)
    }

    /// Converts and encodes one value for each column of the key.
    #[inline]
    pub fn encode_key(&self, values: Vec<Value>) -> Result<Vec<u8>> {
        row_key::encode(self, values)
    }

    /// Converts and encodes values for leading columns of the key.
    #[inline]
    pub fn encode_key_prefix(&self, values: impl Into<Vec<Value>>) -> Result<Vec<u8>> {
        row_key::encode_prefix(self, values.into())
    }

    /// The values of the whole columns at the start of `key`.
    #[inline]
    pub fn decode_key_prefix(&self, key: &[u8]) -> Vec<Value> {
        row_key::decode_prefix(self, key)
    }

    /// The part of `key` that decides its partition, or `None` if `key` is too short to tell.
    #[inline]
    pub fn partition_key<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        row_key::partition_prefix(self, key)
    }

    /// The keys whose leading columns are `equal`, and whose next ones start with `prefix` and lie
    /// in `from..to`.
    pub fn key_range(
        &self,
        equal: &[Value],
        prefix: Option<Value>,
        from: &[Value],
        to: &[Value],
    ) -> Result<KeyRange> {
        row_key::range(self, equal, prefix, from, to)
    }

    /// Makes a whole row of a put: converts the values given for distinct `positions`, and gives
    /// the other columns their defaults. A serial or identity column must be among those given.
    #[inline]
    pub fn fill(&self, positions: &[usize], given: Vec<Value>, origin: &Origin) -> Result<Filled> {
        fill::row(self, positions, given, origin)
    }

    /// Makes a whole row suit this table, as [`Self::fill`] does for the values of a put.
    pub fn admit(&self, row: &mut [Value]) -> Result<()> {
        fill::admit(self, row)
    }

    /// The [body](crate::stored) of a whole row that suits this table. Refuses one that is over the
    /// limit, or that violates a [check](crate::Check).
    #[inline]
    pub fn encode_body(&self, row: &[Value]) -> Result<Vec<u8>> {
        row_body::encode(self, row)
    }

    /// Refuses a row that violates a [check](crate::Check). `known` gives the value at a position,
    /// and a check that names one for which it gives none is left out.
    #[inline]
    pub fn enforce_checks<'a>(&self, known: impl Fn(usize) -> Option<&'a Value>) -> Result<()> {
        for check in &self.checks {
            if check.columns().iter().all(|&it| known(it).is_some()) {
                check.enforce(self, &|position| known(position).unwrap_or(&Value::Null))?;
            }
        }
        Ok(())
    }

    /// The body of a row that was already stored. Its size is not checked, since added columns may
    /// have taken it over the limit.
    #[inline]
    pub fn reencode_body(&self, row: &[Value]) -> Vec<u8> {
        row_body::encode_any_size(self, row, 0)
    }

    /// Whether a body still has a value of a dropped column.
    pub fn has_dropped_value(&self, body: &[u8]) -> Result<bool> {
        row_body::has_dropped_value(self, body)
    }

    /// Decodes into `row`, one value for each column. Columns that are not `wanted` are left NULL.
    #[inline]
    pub fn decode_into(
        &self,
        key: &[u8],
        body: &[u8],
        wanted: impl Fn(usize) -> bool,
        row: &mut Vec<Value>,
    ) -> Result<()> {
        row_body::decode_into(self, key, body, wanted, row)
    }

    /// When the row with this body expires, in microseconds since 1970.
    #[inline]
    pub fn expiry_of(&self, body: &[u8]) -> Result<Option<i64>> {
        match self.expiry_position() {
            Some(position) => row_body::time_at(self, body, position),
            None => Ok(None),
        }
    }

    /// Refuses a client's [block](crate::block) unless each row is, byte for byte, what a put under
    /// this version of the definition could store.
    pub fn check_block(&self, block: &[u8]) -> Result<()> {
        row_body::check_block(self, block)
    }

    /// Decodes every column.
    pub fn decode_row(&self, key: &[u8], body: &[u8]) -> Result<Vec<Value>> {
        let mut row = Vec::new();
        self.decode_into(key, body, |_| true, &mut row)?;
        Ok(row)
    }

    /// Checks a client's filters, and [normalizes](Column::normalize) them so that
    /// [`bind`](Self::bind) takes them.
    ///
    /// The node that takes a request does this before a filter goes to a peer or into the log.
    pub fn normalize(&self, filters: Vec<Filter>) -> Result<Vec<Filter>> {
        filter::normalize_all(self, filters)
    }

    /// Finds each filter's column and converts its value, which must fit the column.
    ///
    /// Replicas of different releases do this to the same log entry, so they must agree on every
    /// filter in a log.
    pub fn bind(&self, filters: Vec<Filter>) -> Result<Vec<BoundFilter>> {
        filter::bind_all(self, filters)
    }

    /// Reads `note=wet` or `note = 'it''s wet'` as a column's name and the text of its value.
    pub fn parse_assignment(&self, text: &str) -> Result<(String, String)> {
        syntax::parse_assignment(self, text)
    }
}
