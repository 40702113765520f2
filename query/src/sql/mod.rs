//! SQL: from the text of a statement to its answer.
//!
//! A `session` takes statements, and keeps the transaction that they run in. `text` parses one,
//! `clauses` refuses what would be ignored, and `statement` tells its kind. `query` then resolves
//! names and has DataFusion plan it, `write` changes and locks rows, and `define` changes
//! the catalog. `point` is a shortcut past all planning for a statement about a few rows.

mod answer;
mod catalog;
mod clauses;
mod common_tables;
mod define;
mod depth;
mod dialect;
mod external;
mod functions;
mod information;
mod literals;
mod long_constants;
mod names;
mod point;
mod positions;
mod query;
mod rows;
mod series;
mod session;
mod statement;
mod text;
mod tokens;
mod unknown_tables;
mod write;

pub(crate) use self::answer::{Answer, Rows, plan_schema};
pub(crate) use self::catalog::{session_state, translate};
pub(crate) use self::functions::is_built_in;
pub use self::functions::is_catalog_name;
pub(crate) use self::information::type_name;
pub use self::information::{default_of, key_name};
pub(crate) use self::query::{optimize, outline, plan_pair};
pub use self::session::SessionState;
pub(crate) use self::session::{Session, Statements};
pub(crate) use self::statement::{GivenRows, Request, Statement, prepare};
pub(crate) use self::text::check_syntax;
pub use self::text::count_parameters;
pub(crate) use self::tokens::{find_json_operators, name_conflict_targets};
pub(crate) use self::write::with_assignments_as_query;
