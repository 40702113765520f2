//! Joins and SQL, whose results come as a gRPC stream.
//!
//! A query is retried on another node only until its caller has been given a row. After that, a
//! failure is reported as `QUERY_INTERRUPTED`, so a partial result never passes for a whole one.
//!
//! The statements of an SQL transaction share one stream to one node, and are lost with that node.

mod join;
mod kind;
mod result;
pub(crate) mod running;
mod session;
mod sql;
mod start;
mod strategy;
mod stream;
mod transaction;
mod view;

pub use join::{Explanation, Join, JoinType};
pub(crate) use join::{explain_join, run_join};
pub use result::{QueryResult, QueryStats};
pub use session::Session;
pub use sql::Sql;
pub(crate) use sql::{execute, run_sql};
pub use strategy::Strategy;
pub use transaction::Transaction;
pub(crate) use transaction::transact;
pub use view::ViewClient;
