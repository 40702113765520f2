//! A withy node, to run as a server or inside a Rust program.
//!
//! ```no_run
//! # async fn example() -> withy_model::Result<()> {
//! let node = withy_node::Node::start(withy_node::Config::new("withy-data")).await?;
//! node.client().await?.put("greeting", "hello").await?;
//! node.stop().await;
//! # Ok(()) }
//! ```
//!
//! The modules are layers. Each uses only those above it in this table, owns its state, and is
//! handed the parts that it needs when `bootstrap` builds it.
//!
//! | Module | Job |
//! |---|---|
//! | `context` | This node's identity, settings, folder, clock and shutdown |
//! | `cluster` | The cluster's state as the meta group holds it, and pure edits of that state |
//! | `transport` | Connections to other nodes |
//! | `routing` | Finding and calling a group's leader, the retry loop, changing the cluster's state |
//! | `replica` | This node's Raft replicas, and the runner for their leaders' jobs |
//! | `txn` | Writes at a leader: two-phase commit, conflicts, resolving intents, expiry |
//! | `dispatch` | Answering a call for a replica here, from a peer or from this node's router |
//! | `gateway` | A client's request, from any node: get, write, transaction, scan, find, snapshot |
//! | `control` | Administration: the catalog, placement, index builds, verification, recovery |
//! | `handle` | What a mounted service, such as SQL, may ask of the node |
//! | `watch` | Watches: merging the groups' histories, and sharing that among watchers |
//! | `reshape` | The jobs that change a table's shape, by copying it and replaying its changes |
//! | `locks` | Named locks, as expiring rows that their waiters watch |
//! | `server` | Listeners, access control, and the gRPC and HTTP handlers |
//! | `bootstrap` | Founding, joining, starting and stopping |

mod bootstrap;
mod cluster;
mod context;
mod control;
mod dispatch;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
#[doc(hidden)]
pub mod handle;
mod locks;
mod replica;
mod reshape;
mod routing;
mod server;
mod transport;
mod txn;
mod watch;

pub use bootstrap::Node;
pub use context::Config;
pub use withy_store::EngineKind;
