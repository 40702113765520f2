//! Joins and SQL, whose results come as a gRPC stream.
//!
//! A query is retried on another node only until its caller has been given a row. After that, a
//! failure is reported as `QUERY_INTERRUPTED`, so a partial result never passes for a whole one.

mod join;
mod result;
mod sql;
mod start;
mod strategy;

pub use join::{Explanation, Join, JoinType};
pub(crate) use join::{explain_join, run_join};
pub use result::{QueryResult, QueryStats};
pub use sql::Sql;
pub(crate) use sql::run_sql;
pub use strategy::Strategy;
