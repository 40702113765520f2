//! The operators and functions of PostgreSQL's `jsonb`, for the type `json`. `withy_model::json` computes them.
//!
//! `syntax` turns operators into calls of the `functions`, `coercion` gives those their arguments' types, and `rows` runs
//! them. JSON is text in Arrow, so only its mark tells `||` and `=` on it from those on text.

mod aggregates;
mod coercion;
mod conversion;
mod functions;
mod rows;
mod syntax;

pub(super) use self::aggregates::aggregates;
pub(crate) use self::aggregates::is_json_aggregate;
pub(super) use self::coercion::{JsonPlanner, coerce, coerce_compared};
pub(crate) use self::coercion::{as_written, is_json, json_key, mark_choice, use_json_key};
pub(super) use self::functions::functions;
pub(super) use self::syntax::rewrite;
pub(crate) use self::syntax::{expansion, rewrite_subscripts};
