//! Joins and SQL for withy nodes, planned and run by DataFusion.
//!
//! ```no_run
//! # async fn example() -> withy_model::Result<()> {
//! let node = withy_query::Engine::new().start(withy_node::Config::new("withy-data")).await?;
//! let mut result = node.client().await?.sql(withy_client::Sql::new("select count(*) from kv")).await?;
//! println!("{:?}", result.next().await?);
//! # Ok(()) }
//! ```
//!
//! A request becomes a logical plan in `sql` or `join`. `plan` decides where each operator runs, `coordinator` runs
//! the plan on the nodes' `tasks`, and `api` sends the result. `steps` holds the operators that DataFusion lacks.

#![recursion_limit = "256"]

mod api;
mod cache;
mod coordinator;
mod engine;
mod errors;
mod explain;
mod join;
mod memory;
mod plan;
mod query;
mod runtime;
mod session;
mod sql;
mod station;
mod steps;
mod tasks;
mod types;
mod values;

/// The release of DataFusion that a program's own functions are written against.
pub use datafusion;
pub use engine::Engine;
