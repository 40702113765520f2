//! PostgreSQL's protocol on a withy node's port, over the sessions of `withy_query`.
//!
//! ```no_run
//! # async fn example() -> withy_model::Result<()> {
//! let engine = withy_postgres::with_protocol(withy_query::Engine::new());
//! let node = engine.start(withy_node::Config::new("withy-data")).await?;
//! # Ok(()) }
//! ```
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | `failure` | Errors as PostgreSQL reports them |
//! | `types` | PostgreSQL's types, and their values as text and in binary |
//! | `settings` | What SET and SHOW know |
//! | `catalog` | `pg_catalog`, and the queries of it |
//! | `copy` | The three formats of COPY |
//! | `statement` | From a statement's text to who runs it |
//! | `wire` | Messages on a stream |
//! | `connection` | One client, from its first message to its last |

mod catalog;
mod connection;
mod copy;
mod failure;
#[cfg(test)]
mod seeded;
mod settings;
mod statement;
mod types;
mod wire;

use withy_query::Engine;

/// Has the engine's node speak PostgreSQL's protocol too.
pub fn with_protocol(engine: Engine) -> Engine {
    engine.postgres_door(connection::door)
}
