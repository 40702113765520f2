//! Conversions of table and index definitions.
//!
//! One message serves both ways. As a `TableSpec` or an `IndexSpec` it is what a user asks for, and
//! the fields that the cluster sets are ignored. As a `Table` it is a stored definition, and they
//! count.

use withy_model::{
    Added, Check, Column, ColumnDefault, Error, ExpiryColumn, History, Index, IndexKind, IndexSpec,
    Lineage, Load, LoadKind, Partitioning, Result, Table, TableId, TableSpec,
};

use crate::v1::alteration::Layout;
use crate::v1::column::{Default as DefaultMessage, Function};
use crate::v1::history::Mode;
use crate::v1::index;
use crate::v1::table::Partitioning as Kind;
use crate::{decode_all, decode_duration, encode_all, encode_duration, v1};

impl From<Column> for v1::Column {
    fn from(column: Column) -> Self {
        Self {
            name: column.name,
            r#type: column.ty.to_string(),
            max_chars: column.max_chars,
            not_null: column.not_null,
            default: column.default.map(|default| match default {
                ColumnDefault::Constant(value) => DefaultMessage::DefaultValue(value.into()),
                ColumnDefault::Now => DefaultMessage::DefaultFunction(Function::Now.into()),
                ColumnDefault::Uuid => DefaultMessage::DefaultFunction(Function::Uuid.into()),
                ColumnDefault::Serial => DefaultMessage::DefaultFunction(Function::Serial.into()),
                ColumnDefault::Identity => {
                    DefaultMessage::DefaultFunction(Function::Identity.into())
                }
            }),
            added_version: column.added.as_ref().map_or(0, |added| added.version),
            added_at: column
                .added
                .as_ref()
                .map_or(0, |added| added.catalog_number),
            added_fill: column.added.map(|added| added.fill.into()),
        }
    }
}

/// Ignores the fields that are output only.
impl TryFrom<v1::Column> for Column {
    type Error = Error;

    fn try_from(message: v1::Column) -> Result<Self> {
        let mut column = Self::declare(message.name, &message.r#type)?;
        if column.max_chars.is_some() && message.max_chars.is_some() {
            return Err(column.blame(Error::invalid(
                "give either the type varchar(n), or text with max_chars",
            )));
        }
        column.max_chars = column.max_chars.or(message.max_chars);
        column.not_null = message.not_null;
        column.default = match message.default {
            None => None,
            Some(DefaultMessage::DefaultValue(value)) => {
                Some(ColumnDefault::Constant(value.try_into()?))
            }
            Some(DefaultMessage::DefaultFunction(function)) => match function.try_into() {
                Ok(Function::Unspecified) => None,
                Ok(Function::Now) => Some(ColumnDefault::Now),
                Ok(Function::Uuid) => Some(ColumnDefault::Uuid),
                Ok(Function::Serial) => Some(ColumnDefault::Serial),
                Ok(Function::Identity) => Some(ColumnDefault::Identity),
                Err(_) => {
                    return Err(Error::invalid(format!(
                        "{function} is not a default function"
                    )));
                }
            },
        };
        Ok(column)
    }
}

impl From<Check> for v1::CheckConstraint {
    fn from(Check { name, expression }: Check) -> Self {
        Self { name, expression }
    }
}

impl From<v1::CheckConstraint> for Check {
    fn from(v1::CheckConstraint { name, expression }: v1::CheckConstraint) -> Self {
        Self { name, expression }
    }
}

impl From<Load> for v1::Load {
    fn from(load: Load) -> Self {
        let kind = match load.kind {
            LoadKind::Restore => v1::load::Kind::Restore,
            LoadKind::Import => v1::load::Kind::Import,
        };
        Self {
            kind: kind.into(),
            id: load.id,
        }
    }
}

impl TryFrom<v1::Load> for Load {
    type Error = Error;

    fn try_from(message: v1::Load) -> Result<Self> {
        let kind = match message.kind() {
            v1::load::Kind::Restore => LoadKind::Restore,
            v1::load::Kind::Import => LoadKind::Import,
            v1::load::Kind::Unspecified => {
                return Err(Error::invalid(format!(
                    "{} is not a kind of load",
                    message.kind
                )));
            }
        };
        Ok(Self {
            kind,
            id: message.id,
        })
    }
}

impl From<History> for v1::History {
    fn from(history: History) -> Self {
        let (mode, keep) = match history {
            History::Auto => (Mode::Auto, None),
            History::Watched => (Mode::Watched, None),
            History::Kept(keep) => (Mode::Kept, Some(encode_duration(keep))),
            History::Off => (Mode::Off, None),
        };
        Self {
            mode: mode.into(),
            keep,
        }
    }
}

impl TryFrom<v1::History> for History {
    type Error = Error;

    fn try_from(message: v1::History) -> Result<Self> {
        Ok(match (Mode::try_from(message.mode), message.keep) {
            (Ok(Mode::Auto), None) => Self::Auto,
            (Ok(Mode::Watched), None) => Self::Watched,
            (Ok(Mode::Kept), Some(keep)) => Self::Kept(decode_duration("a history", keep)?),
            (Ok(Mode::Off), None) => Self::Off,
            _ => return Err(Error::invalid("a history is AUTO, OFF, or KEPT with keep")),
        })
    }
}

impl From<Partitioning> for Layout {
    fn from(partitioning: Partitioning) -> Self {
        let mut layout = Self::default();
        let kind = match partitioning {
            Partitioning::Hash(columns) => {
                layout.hash_columns = columns;
                Kind::Hash
            }
            Partitioning::Range(points) => {
                layout.split_at = encode_all(points);
                Kind::Range
            }
            Partitioning::RoundRobin => Kind::RoundRobin,
            Partitioning::Replicated => Kind::Replicated,
        };
        layout.set_partitioning(kind);
        layout
    }
}

impl TryFrom<Layout> for Partitioning {
    type Error = Error;

    fn try_from(layout: Layout) -> Result<Self> {
        let kind = layout.partitioning();
        let Layout {
            partitioning,
            hash_columns,
            split_at,
        } = layout;
        let has_stray_field = (!hash_columns.is_empty() && kind != Kind::Hash)
            || (!split_at.is_empty() && kind != Kind::Range);
        match kind {
            Kind::Unspecified => Err(Error::invalid(format!(
                "{partitioning} is not a partitioning"
            ))),
            _ if has_stray_field => Err(Error::invalid(
                "hash_columns is only for HASH, and split_at only for RANGE",
            )),
            Kind::Hash => Ok(Self::Hash(hash_columns)),
            Kind::Range => Ok(Self::Range(decode_all(split_at)?)),
            Kind::RoundRobin => Ok(Self::RoundRobin),
            Kind::Replicated => Ok(Self::Replicated),
        }
    }
}

impl From<TableSpec> for v1::Table {
    fn from(spec: TableSpec) -> Self {
        let layout = Layout::from(spec.partitioning);
        Self {
            name: spec.name,
            columns: encode_all(spec.columns),
            key: spec.key,
            partitioning: layout.partitioning,
            hash_columns: layout.hash_columns,
            split_at: layout.split_at,
            cached: spec.cached,
            load: spec.load.map(Into::into),
            ttl: spec.ttl.map(encode_duration),
            expiry_column: spec.expiry_column.map(|column| v1::ExpiryColumn {
                position: column.position as u32,
                added_version: column.added_version.unwrap_or(0),
            }),
            history: (spec.history != History::Auto).then(|| spec.history.into()),
            checks: encode_all(spec.checks),
            lineage: (spec.lineage != Lineage::default()).then(|| spec.lineage.into()),
            ..Self::default()
        }
    }
}

/// Ignores the fields that are output only.
impl TryFrom<v1::Table> for TableSpec {
    type Error = Error;

    fn try_from(message: v1::Table) -> Result<Self> {
        let v1::Table {
            name,
            columns,
            key,
            partitioning,
            hash_columns,
            split_at,
            cached,
            load,
            ttl,
            expiry_column,
            history,
            checks,
            ..
        } = message;
        let is_keyless = key.is_empty() && hash_columns.is_empty();
        let mut layout = Layout {
            partitioning,
            hash_columns,
            split_at,
        };
        if partitioning == i32::from(Kind::Unspecified) {
            layout.set_partitioning(if is_keyless {
                Kind::RoundRobin
            } else {
                Kind::Hash
            });
        }
        let partitioning = layout.try_into()?;
        let mut spec = Self::new(name, decode_all(columns)?, &key).partitioned(partitioning);
        spec.cached = cached;
        spec.checks = checks.into_iter().map(Check::from).collect();
        spec.load = load.map(Load::try_from).transpose()?;
        spec.ttl = ttl
            .map(|it| decode_duration("a time to live", it))
            .transpose()?;
        spec.history = match history.map(History::try_from).transpose()? {
            None | Some(History::Watched) => History::Auto,
            Some(chosen) => chosen,
        };
        if expiry_column.is_some() {
            spec = spec.expiring();
        }
        Ok(spec)
    }
}

impl From<&Table> for v1::Table {
    fn from(table: &Table) -> Self {
        let index = |index: &Index| v1::Index {
            id: index.id().0,
            ..index.spec().clone().into()
        };
        let indexes = table.indexes().iter().map(index).collect();
        let index_of = table.index_of().unwrap_or_default().0;
        Self {
            id: table.id().0,
            version: table.version(),
            indexes,
            index_of,
            ..table.spec().clone().into()
        }
    }
}

impl TryFrom<v1::Table> for Table {
    type Error = Error;

    fn try_from(mut message: v1::Table) -> Result<Self> {
        let id = TableId(message.id);
        let version = message.version;
        let index_of = message.index_of;
        let indexes = std::mem::take(&mut message.indexes)
            .into_iter()
            .map(|index| Ok((TableId(index.id), index.try_into()?)));
        let added: Vec<_> = message
            .columns
            .iter()
            .map(|column| {
                (
                    column.added_version,
                    column.added_at,
                    column.added_fill.clone(),
                )
            })
            .collect();
        let expiry_column = message.expiry_column.map(|column| ExpiryColumn {
            position: column.position as usize,
            added_version: (column.added_version != 0).then_some(column.added_version),
        });
        let history = message.history.map(History::try_from).transpose()?;
        let lineage = message.lineage.take().unwrap_or_default();
        let mut spec = TableSpec::try_from(message)?;
        spec.lineage = lineage.try_into()?;
        spec.expiry_column = expiry_column;
        spec.history = history.unwrap_or_default();
        for (column, (version, catalog_number, fill)) in spec.columns.iter_mut().zip(added) {
            if let Some(fill) = fill {
                column.added = Some(Added {
                    version,
                    catalog_number,
                    fill: column.coerce(fill.try_into()?)?,
                });
            }
        }
        let index_of = (index_of != 0).then_some(TableId(index_of));
        Self::new(id, version, spec)?.restore(indexes.collect::<Result<_>>()?, index_of)
    }
}

impl From<IndexSpec> for v1::Index {
    fn from(spec: IndexSpec) -> Self {
        let kind = match spec.kind {
            IndexKind::Local => index::Kind::Local,
            IndexKind::GlobalHash => index::Kind::GlobalHash,
            IndexKind::GlobalRange => index::Kind::GlobalRange,
        };
        let IndexSpec {
            name,
            table,
            columns,
            unique,
            include,
            condition,
            ..
        } = spec;
        Self {
            name,
            table,
            columns,
            kind: kind.into(),
            unique,
            include,
            condition: condition.unwrap_or_default(),
            ..Self::default()
        }
    }
}

/// Ignores the fields that are output only.
impl TryFrom<v1::Index> for IndexSpec {
    type Error = Error;

    fn try_from(message: v1::Index) -> Result<Self> {
        let kind = match message.kind() {
            index::Kind::Local => IndexKind::Local,
            index::Kind::GlobalHash => IndexKind::GlobalHash,
            index::Kind::GlobalRange => IndexKind::GlobalRange,
            index::Kind::Unspecified => {
                return Err(Error::invalid("an index needs a kind: local or global"));
            }
        };
        let mut spec = Self::new(message.name, message.table, &message.columns, kind);
        spec.unique = message.unique;
        spec.include = message.include;
        spec.condition = Some(message.condition).filter(|it| !it.is_empty());
        Ok(spec)
    }
}
