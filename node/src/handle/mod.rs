//! What a node offers to a service that is mounted on it, such as SQL. It is no part of the public
//! API.
//!
//! A [`NodeHandle`] takes and gives plain Rust values and errors, so the service may speak any
//! protocol. It goes through the same `gateway` and `control` as the node's own handlers.

mod cursor;
mod definitions;
mod door;
pub(crate) mod lease;
mod node_handle;
mod parts;
mod planning;
mod serials;
mod short_reads;
mod spans;
pub mod transaction;

use tonic::service::Routes;
pub use withy_store::{Changes, Feed, SpanSource, SpanVersion};

pub use self::cursor::{Cursor, Rows};
pub use self::definitions::Definitions;
pub use self::door::{Door, Pass, Requester, Visitor};
pub use self::lease::Lease;
pub use self::node_handle::NodeHandle;
pub(crate) use self::parts::HandleParts;
pub use self::planning::{PlanningSnapshot, Size};
pub use self::short_reads::{KnownCatalog, ShortPage, ShortRead};
pub use crate::cluster::TableRights;
pub use crate::gateway::snapshots::Extent;
pub use crate::gateway::txn::TxnOutcome;
pub use crate::gateway::{Action, Applied, Condition, Expiry, Key, Operation, RowInput};

/// What a service adds to its node.
pub struct Mounted {
    /// Served on the node's port, behind its guard. `server::access::routes` must list each of
    /// them.
    pub routes: Routes,
    /// Takes the connections that speak PostgreSQL's protocol.
    pub door: Option<Door>,
    /// Read at each scrape of the node's metrics.
    pub gauges: Box<dyn Fn() -> Vec<Gauge> + Send + Sync>,
    /// For the status page.
    pub queries: ListQueries,
    /// Empties its cache of columns, files too.
    pub forget_columns: Box<dyn Fn() + Send + Sync>,
}

/// Lists the cluster's statements that someone may see.
pub type ListQueries = std::sync::Arc<
    dyn Fn(Requester) -> futures::future::BoxFuture<'static, withy_proto::v1::ListQueriesResponse>
        + Send
        + Sync,
>;

pub struct Gauge {
    /// Without the prefix `withy_`.
    pub name: &'static str,
    pub help: &'static str,
    pub value: u64,
}

/// Tells apart the connections that calls come on. It is in a request's extensions.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ConnectionId(pub u64);
