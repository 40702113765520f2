//! Joins and SQL for withy nodes, planned and run by DataFusion.
//!
//! ```no_run
//! # async fn example() -> withy_model::Result<()> {
//! let node = withy_query::Engine::new().start(withy_node::Config::new("withy-data")).await?;
//! let sql = withy_client::Sql::new("select count(*) from kv");
//! let mut result = node.client().await?.sql(sql).await?;
//! println!("{:?}", result.next().await?);
//! # Ok(()) }
//! ```
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `errors`, `types` | Conversions between withy's errors and types, and DataFusion's |
//! | `work_limits` | How code that computes for long learns that its query was cancelled |
//! | `progress` | What a statement is doing, and whether it may still be stopped |
//! | `pace` | How much slower than it could a node computes |
//! | `functions` | Users' functions in WebAssembly |
//! | `values` | Casts, operators and functions that give PostgreSQL's answers |
//! | `context` | What a node's queries share: threads, memory, the column cache |
//! | `exec` | The operators that DataFusion lacks, and the tasks that run them |
//! | `plan` | Optimizing a logical plan, and deciding where each operator runs |
//! | `coordinator` | Running a plan on the cluster, and explaining it |
//! | `running` | The list of running statements, their timeouts, and the log of slow ones |
//! | `sql` | From a statement's text to a query or a write |
//! | `server` | The gRPC services: `Query`, Flight SQL, and those between nodes |
//! | `engine` | Starting a node with all of this |

#![recursion_limit = "256"]

mod context;
mod coordinator;
mod engine;
mod errors;
mod exec;
mod functions;
mod pace;
mod plan;
mod progress;
mod running;
mod server;
mod sql;
mod types;
mod values;
mod work_limits;

#[doc(hidden)]
pub use context::FileReader;
/// The release of DataFusion that a program's own functions are written against.
pub use datafusion;
pub use engine::Engine;
#[doc(hidden)]
pub use server::sessions;
