//! A withy node, to run as a server or inside a Rust program.
//!
//! ```no_run
//! # async fn example() -> withy_model::Result<()> {
//! let node = withy_node::Node::start(withy_node::Config::new("withy-data")).await?;
//! node.client().await?.put("greeting", "hello").await?;
//! node.stop().await;
//! # Ok(()) }
//! ```

mod access;
mod addresses;
mod admission;
mod api;
mod catalog;
mod config;
mod folder;
mod founding;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod gateway;
mod health;
mod host;
mod hot;
mod indexes;
mod level;
mod meta;
mod node;
mod peer;
mod recovery;
mod refounding;
mod replica;
mod request_key;
mod roster;
#[doc(hidden)]
pub mod site;
mod stalls;
mod steward;
mod survey;
mod transactions;
mod verify;
mod view;
mod web;

pub use config::Config;
pub use node::Node;
pub use withy_store::EngineKind;
