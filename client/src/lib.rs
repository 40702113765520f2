//! The async Rust client of withy.
//!
//! It sends each request to the leader of its key, gives every write a request id, and repeats a request on other
//! nodes until its timeout, so a failover shows only as latency. A [`Client`] is cheap to clone and to share, and
//! sharing it pays: gets, puts and deletes that are made at the same time travel in one request.
//!
//! ```no_run
//! # async fn example() -> withy_client::Result<()> {
//! use futures::TryStreamExt;
//! use withy_client::{Client, Condition, Scan, Sql, Txn, Update};
//!
//! let client = Client::connect(["127.0.0.1:7440"]).await?;
//! client.put("greeting", "hello").await?;
//!
//! let towns = client.table("towns").await?;
//! towns.put([("name", "Leeds".into()), ("visits", 0.into())].into(), Condition::absent()).await?;
//! towns.update(vec!["Leeds".into()], Update::default().plus("visits", 1), Condition::default()).await?;
//! let rows: Vec<_> = towns.scan(Scan::default().prefix("L")).try_collect().await?;
//!
//! let visit = Txn::default()
//!     .when("kv", vec!["closed".into()], Condition::absent())
//!     .update("towns", vec!["Leeds".into()], Update::default().plus("visits", 1));
//! let counted = client.txn(visit).await?.committed;
//!
//! let mut busy = client.sql(Sql::new("select name from towns where visits > $1").bind(100)).await?;
//! while let Some(row) = busy.next().await? {
//!     println!("{}", row.values()[0]);
//! }
//! # Ok(()) }
//! ```

mod batch;
mod catalog;
mod channel;
mod client;
mod cluster;
mod credentials;
mod definitions;
mod find;
mod hot;
mod indexes;
mod join;
mod kv;
mod lanes;
mod merged;
mod modify;
mod pages;
mod placement;
mod query;
mod query_result;
mod rebalance;
mod recovery;
mod retry;
mod rows;
mod scan;
mod snapshot;
mod socket;
mod sql;
mod stats;
mod tokens;
mod topology;
mod txn;
mod verify;
mod write;

#[doc(hidden)]
pub use channel::{describe, distrust, open_bulk_channel, open_channel};
pub use client::{Client, Options};
pub use cluster::{NodeStatus, Partition, Status};
pub use credentials::Tls;
#[doc(hidden)]
pub use credentials::{CA_FILE, NODE_FILE, NODE_KEY_FILE, NODE_NAME};
pub use find::IndexClient;
pub use hot::{HotKey, HotPartition, HotSpots, TableSkew};
pub use indexes::IndexStatus;
pub use join::{Explanation, Join, JoinType};
pub use kv::Entry;
pub use placement::NodeUpdate;
pub use query::Strategy;
pub use query_result::{QueryResult, QueryStats};
pub use rebalance::{Plan, Rebalance, Share, Step};
pub use recovery::{Recovery, StrandedGroup};
pub use rows::TableClient;
pub use scan::Scan;
pub use snapshot::Snapshot;
#[doc(hidden)]
pub use socket::Socket;
pub use sql::Sql;
pub use stats::Stats;
pub use tokens::Token;
pub use txn::{Txn, TxnOutcome};
pub use verify::{Difference, Verification};
pub use withy_model::{
    Column, ColumnDefault, Comparison, Decimal, Error, Filter, Index, IndexKind, IndexSpec, Partitioning, Reason,
    Result, Role, Row, Table, TableSpec, Type, Value, parse_columns,
};
pub use write::{Condition, Update, Write};
