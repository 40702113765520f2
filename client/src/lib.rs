//! The async Rust client of withy.
//!
//! It sends each request to the leader of its key, gives every write a request id, and repeats a
//! request on other nodes until its timeout, so a failover shows only as latency. A [`Client`] is
//! cheap to clone and to share, and sharing it pays: gets, puts and deletes that are made at the
//! same time travel in one request.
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
//! let leeds = [("name", "Leeds".into()), ("visits", 0.into())].into();
//! towns.put(leeds, Condition::absent()).await?;
//! let one_more = Update::default().plus("visits", 1);
//! towns.update(vec!["Leeds".into()], one_more, Condition::default()).await?;
//! let rows: Vec<_> = towns.scan(Scan::default().prefix("L")).try_collect().await?;
//!
//! let visit = Txn::default()
//!     .when("kv", vec!["closed".into()], Condition::absent())
//!     .update("towns", vec!["Leeds".into()], Update::default().plus("visits", 1));
//! let counted = client.txn(visit).await?.committed;
//!
//! let query = Sql::new("select name from towns where visits > $1").bind(100);
//! let mut busy = client.sql(query).await?;
//! while let Some(row) = busy.next().await? {
//!     println!("{}", row.values()[0]);
//! }
//!
//! let reset = client.transact(async |tx| {
//!     tx.execute(Sql::new("insert into archive select * from towns")).await?;
//!     tx.execute(Sql::new("update towns set visits = 0")).await
//! }).await?;
//! # Ok(()) }
//! ```

// How a request reaches a node. From the bottom up: transport, routing, retry, connection, batcher.
mod batcher;
mod connection;
mod retry;
mod routing;
mod transport;

// What can be asked of a cluster, by topic.
mod admin;
mod alter;
mod catalog;
mod function;
mod index;
mod kv;
mod lock;
mod query;
mod rows;
mod scan;
mod snapshot;
#[doc(hidden)]
pub mod sort;
mod table;
mod txn;
mod watch;

// The facade over all of them.
mod client;

pub use admin::{
    Difference, HotKey, HotPartition, HotSpots, NodeStatus, NodeUpdate, Partition, Plan, Rebalance,
    Recovery, Share, Status, Step, StrandedGroup, TableHistory, TableSkew, Token, Verification,
    WatchStatus,
};
pub use alter::{Alter, AlterOutcome, JobControl, TableJob};
pub use catalog::TableUpdate;
pub use client::Client;
pub use connection::Options;
pub use function::Called;
pub use index::{IndexClient, IndexStatus};
pub use kv::Entry;
pub use lock::{LockGuard, LockOptions};
pub use query::running::{Queries, QueryInfo};
pub use query::{
    Explanation, Join, JoinType, QueryResult, QueryStats, Session, Sql, Strategy, Transaction,
    ViewClient,
};
pub use rows::{Condition, Update, Write};
pub use scan::{Page, Scan, Stats};
pub use snapshot::Snapshot;
pub use table::TableClient;
pub use transport::Tls;
#[doc(hidden)]
pub use transport::{
    CA_FILE, NODE_FILE, NODE_KEY_FILE, NODE_NAME, Socket, describe, distrust, open_bulk_channel,
    open_channel,
};
pub use txn::{Txn, TxnOutcome};
pub use watch::{Change, Op, Progress, Watch, WatchEvent, Watcher};
pub use withy_model::{
    Alteration, Check, Column, ColumnDefault, Comparison, Decimal, Error, Field, Filter, Function,
    History, Index, IndexKind, IndexSpec, Partitioning, Reason, Result, Role, Row, Table,
    TableSpec, Type, Value, View, parse_columns,
};
