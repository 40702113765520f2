//! What every part of withy agrees on: types, values, table definitions, filters and their encodings.
//!
//! Nothing here reads a clock, a random source, a disk or the network.

mod decimal;
mod error;
mod fill;
mod filter;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod ids;
mod index;
mod json;
pub mod key;
pub mod levels;
pub mod limits;
mod load;
pub mod packed;
mod placement;
mod range;
mod role;
mod row;
pub mod stored;
mod syntax;
mod table;
mod text;
mod types;
mod value;
mod varchar;

pub use decimal::Decimal;
pub use error::{Error, Reason, Result, excerpt};
pub use fill::{Filled, Origin};
pub use filter::{BoundFilter, Comparison, Filter};
pub use ids::{ClusterId, GroupId, NodeId, PartitionId, ReplicaId, RequestId, TableId};
pub use index::{Index, IndexKind, IndexSpec};
pub use json::json_fields;
pub use levels::Feature;
pub use load::{Load, LoadKind};
pub use placement::{Descriptor, Member, RangePartition};
pub use range::KeyRange;
pub use role::Role;
pub use row::Row;
pub use syntax::{parse_columns, parse_names, quote_name};
pub use table::{Added, Column, ColumnDefault, ID_COLUMN, Partitioning, Table, TableSpec};
pub use types::Type;
pub use value::Value;
