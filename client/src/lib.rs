//! The async Rust client of withy.
//!
//! It sends each request to the leader of its key, gives every write a request id, and repeats a request on other
//! nodes until its timeout, so a failover shows only as latency. A [`Client`] is cheap to clone and to share, and
//! sharing it pays: gets, puts and deletes that are made at the same time travel in one request.
//!
//! ```no_run
//! # async fn example() -> withy_client::Result<()> {
//! use futures::TryStreamExt;
//! use withy_client::{Client, Condition, Scan, Update};
//!
//! let client = Client::connect(["127.0.0.1:7440"]).await?;
//! client.put("greeting", "hello").await?;
//!
//! let towns = client.table("towns").await?;
//! towns.put([("name", "Leeds".into()), ("visits", 0.into())].into(), Condition::absent()).await?;
//! towns.update(vec!["Leeds".into()], Update::default().plus("visits", 1), Condition::default()).await?;
//! let rows: Vec<_> = towns.scan(Scan::default().prefix("L")).try_collect().await?;
//! # Ok(()) }
//! ```

mod batch;
mod catalog;
mod channel;
mod client;
mod cluster;
mod hot;
mod kv;
mod lanes;
mod merged;
mod placement;
mod rebalance;
mod recovery;
mod retry;
mod rows;
mod scan;
mod socket;
mod topology;
mod write;

#[doc(hidden)]
pub use channel::{describe, open_channel};
pub use client::{Client, Options};
pub use cluster::{NodeStatus, Partition, Status};
pub use hot::{HotKey, HotPartition, HotSpots, TableSkew};
pub use kv::Entry;
pub use placement::NodeUpdate;
pub use rebalance::{Plan, Rebalance, Share, Step};
pub use recovery::{Recovery, StrandedGroup};
pub use rows::TableClient;
pub use scan::Scan;
#[doc(hidden)]
pub use socket::Socket;
pub use withy_model::{
    Column, ColumnDefault, Comparison, Decimal, Error, Filter, Partitioning, Reason, Result, Row, Table, TableSpec,
    Type, Value, parse_columns,
};
pub use write::{Condition, Update, Write};
