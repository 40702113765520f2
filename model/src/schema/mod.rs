//! Table definitions, and all that needs one: whole keys and rows, defaults, indexes and filters.
//!
//! A [`TableSpec`] is what a user asks for, and a [`Table`] is one that passed [`check`]. The
//! methods of `Table` are short, and call into the module of their topic.

mod alteration;
mod check;
mod column;
mod constraint;
mod conversion;
mod files;
mod fill;
mod filter;
mod function;
mod index;
mod lineage;
mod load;
mod nearest;
mod retention;
mod row_body;
mod row_key;
mod spec;
mod syntax;
mod table;
mod view;

pub use alteration::{Alteration, Altered, Occasion, alter};
pub use column::{Added, Column, ColumnDefault, ID_COLUMN};
pub use constraint::Check;
pub use conversion::{Conversion, Converted};
pub use files::{FileFormat, FilePart, FileSet, FileVersion};
pub use fill::{Filled, Origin};
pub use filter::{BoundFilter, Comparison, Filter};
pub use function::Function;
pub use index::{Index, IndexKind, IndexSpec};
pub use lineage::{DroppedColumn, Lineage, Stage, table_changed};
pub use load::{Load, LoadKind};
pub use retention::{EXPIRY_COLUMN, ExpiryColumn, History, LOCK_TABLE, check_ttl};
pub use spec::{Partitioning, TableSpec};
pub use syntax::{parse_columns, parse_names, parse_terms, quote_name};
pub use table::Table;
pub use view::{View, ViewField, ViewSource};
