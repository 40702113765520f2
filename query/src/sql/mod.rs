//! SQL: from the text of a statement to a query or a write.
//!
//! `text` parses it, `clauses` refuses what would be ignored, and `statement` tells its kind.
//! `query` then resolves names and has DataFusion plan it, and `write` carries out CREATE TABLE,
//! DROP TABLE and INSERT. `point` is a shortcut past all of that for a SELECT of a few rows.

mod catalog;
mod clauses;
mod common_tables;
mod depth;
mod dialect;
mod functions;
mod information;
mod long_constants;
mod names;
mod point;
mod positions;
mod query;
mod rows;
mod series;
mod statement;
mod text;
mod unknown_tables;
mod write;

pub(crate) use self::catalog::session_state;
pub(crate) use self::information::{key_name, type_name};
pub(crate) use self::point::{PointRows, Points};
pub(crate) use self::query::{optimize, outline};
pub(crate) use self::statement::{Request, Statement, prepare};
pub(crate) use self::text::count_parameters;
