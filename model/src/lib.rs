//! What every part of withy agrees on: types, values, table definitions, filters and their
//! encodings.
//!
//! Nothing here reads a clock, a random source, a disk or the network. The folders build on
//! each other: `values` has types and values, `encoding` turns values into bytes, and `schema` has
//! table definitions and all that needs one. `expression` is the language of their checks and
//! indexes, and `json` has the operations on JSON that it shares with SQL.

mod encoding;
mod error;
mod expression;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ids;
#[doc(hidden)]
pub mod json;
pub mod levels;
pub mod limits;
mod placement;
mod range;
mod role;
mod row;
mod schema;
#[doc(hidden)]
pub mod timeout;
mod values;

pub use encoding::{block, key, packed, stored};
pub use error::{Error, Field, GrpcCode, Reason, Result, excerpt};
pub use ids::{ClusterId, GroupId, NodeId, PartitionId, ReplicaId, RequestId, SnapshotId, TableId};
pub use levels::Feature;
pub use placement::{Descriptor, Member, RangePartition};
pub use range::KeyRange;
pub use role::Role;
pub use row::Row;
pub use schema::{
    Added, Alteration, Altered, BoundFilter, Check, Column, ColumnDefault, Comparison, Conversion,
    Converted, DroppedColumn, EXPIRY_COLUMN, ExpiryColumn, FileFormat, FilePart, FileSet,
    FileVersion, Filled, Filter, Function, History, ID_COLUMN, Index, IndexKind, IndexSpec,
    LOCK_TABLE, Lineage, Load, LoadKind, Occasion, Origin, Partitioning, Stage, Table, TableSpec,
    View, ViewField, ViewSource, alter, check_ttl, parse_columns, parse_names, parse_terms,
    quote_name, table_changed,
};
pub use values::{Decimal, Type, Value, case, cast, json_fields};
