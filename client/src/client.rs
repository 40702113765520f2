//! [`Client`], the crate's front door. Each method documents one operation and calls into the
//! module of its topic. None of those modules knows `Client`: they are handed the [`Connection`].

use std::sync::Arc;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use withy_model::{
    Column, Error, Feature, Function, IndexSpec, Result, Role, Row, Table, TableId, TableSpec,
    Value, View, levels,
};

use crate::admin::{
    HotSpots, NodeUpdate, Partition, Plan, Rebalance, Recovery, Status, TableHistory, Token,
    Verification, histories, hot_spots, partitions, placement, rebalance, recovery, status, tokens,
    verify,
};
use crate::alter::{self, Alter, AlterOutcome, JobControl, TableJob};
use crate::batcher::Batcher;
use crate::catalog::{self, TableUpdate};
use crate::connection::{Connection, Options};
use crate::function::{self, Called};
use crate::index::{IndexClient, IndexStatus, lifecycle};
use crate::kv::{self, Entry};
use crate::lock::{self, LockGuard, LockOptions};
use crate::query::{self, Explanation, Join, QueryResult, Session, Sql, Transaction, ViewClient};
use crate::retry::Effect;
use crate::routing::KV;
use crate::rows::Condition;
use crate::snapshot::Snapshot;
use crate::table::TableClient;
use crate::txn::{self, Txn, TxnOutcome};
use crate::watch::{Watch, Watcher};

/// A connection to a cluster. Clones share it.
#[derive(Clone)]
pub struct Client {
    connection: Connection,
    batcher: Batcher,
}

/// # Connecting
impl Client {
    /// Connects through any of `endpoints` (`host:port`), and learns the other nodes from it.
    ///
    /// Dead endpoints are skipped. Endpoints of different clusters are refused.
    pub async fn connect(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        Self::connect_with(endpoints, Options::default()).await
    }

    /// As [`connect`](Self::connect), with a timeout, TLS or a token.
    pub async fn connect_with(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        options: Options,
    ) -> Result<Self> {
        let connection = Connection::open(endpoints, options).await?;
        let batcher = Batcher::new(&connection);
        Ok(Self {
            connection,
            batcher,
        })
    }

    /// A client on the same connections whose gets, scans and finds a replica may answer alone, also while the
    /// cluster has no majority. They have every write that was acknowledged `staleness` before them, and perhaps
    /// later ones. That holds for the tables and indexes that it opens too. Writes, transactions, snapshots and SQL
    /// are as ever.
    pub async fn with_max_staleness(&self, staleness: Duration) -> Result<Self> {
        self.require_level(levels::FOLLOWER_READS).await?;
        let connection = self.connection.with_staleness(staleness);
        Ok(Self {
            batcher: Batcher::new(&connection),
            connection,
        })
    }
}

/// # The built-in table `kv`
impl Client {
    /// Reads the value of a key, if it has one.
    pub async fn get(&self, key: &str) -> Result<Option<Entry>> {
        kv::get(self.connection.routes(), &self.batcher, key).await
    }

    /// Stores a value, and returns its version.
    pub async fn put(&self, key: &str, value: impl Into<Vec<u8>>) -> Result<u64> {
        self.put_if(key, value, Condition::default()).await
    }

    /// Stores a value if `condition` holds, and returns its version. Otherwise it fails with
    /// [`Reason::ConditionFailed`](crate::Reason::ConditionFailed).
    pub async fn put_if(
        &self,
        key: &str,
        value: impl Into<Vec<u8>>,
        condition: Condition,
    ) -> Result<u64> {
        let value = value.into();
        kv::put(&self.connection, &self.batcher, key, value, None, condition).await
    }

    /// Stores a value that expires after `ttl`, which is from 1 ms to 100 years, and returns its
    /// version.
    pub async fn put_expiring(
        &self,
        key: &str,
        value: impl Into<Vec<u8>>,
        ttl: Duration,
    ) -> Result<u64> {
        self.put_expiring_if(key, value, ttl, Condition::default())
            .await
    }

    /// As [`put_if`](Self::put_if), for a value that expires after `ttl`.
    pub async fn put_expiring_if(
        &self,
        key: &str,
        value: impl Into<Vec<u8>>,
        ttl: Duration,
        condition: Condition,
    ) -> Result<u64> {
        let value = value.into();
        let ttl = Some(ttl);
        kv::put(&self.connection, &self.batcher, key, value, ttl, condition).await
    }

    /// Deletes a key, and returns whether it had a value.
    pub async fn delete(&self, key: &str) -> Result<bool> {
        kv::delete(self.connection.routes(), &self.batcher, key).await
    }

    /// Begins to watch for changes, as [`TableClient::watch`] does. Rows have the columns `key` and
    /// `value`.
    pub async fn watch(&self, watch: Watch) -> Result<Watcher> {
        Watcher::start(&self.connection, Arc::clone(&*KV), watch).await
    }
}

/// # Tables
impl Client {
    /// Opens a table; `kv` is one too.
    pub async fn table(&self, name: &str) -> Result<TableClient> {
        let table = catalog::open(&self.connection, name).await?;
        Ok(self.table_client(table))
    }

    /// As [`table`](Self::table), but it asks the cluster about `kv` too. Only then does that
    /// table's definition have its time to live, its history and the column `_expires`.
    pub async fn fetch_table(&self, name: &str) -> Result<TableClient> {
        let table = catalog::fetch(&self.connection, name).await?;
        Ok(self.table_client(table))
    }

    /// The definition of every table, in order of name.
    pub async fn tables(&self) -> Result<Vec<Table>> {
        catalog::list(&self.connection).await
    }

    /// Creates a table, and opens it.
    pub async fn create_table(&self, spec: TableSpec) -> Result<TableClient> {
        let table = catalog::create(&self.connection, spec).await?;
        Ok(self.table_client(table))
    }

    /// Appends a column. Stored rows read its default.
    pub async fn add_column(&self, table: &str, column: Column) -> Result<TableClient> {
        let table = catalog::add_column(&self.connection, table, column).await?;
        Ok(self.table_client(table))
    }

    /// Has nodes keep the table's columns in memory for queries, ahead of those of other tables, or
    /// stop doing so.
    pub async fn cache_table(&self, table: &str, cached: bool) -> Result<TableClient> {
        let table = catalog::set_cached(&self.connection, table, cached).await?;
        Ok(self.table_client(table))
    }

    /// Sets a table's time to live, its history, or both.
    pub async fn set_table(&self, table: &str, update: TableUpdate) -> Result<TableClient> {
        let table = catalog::set(&self.connection, table, update).await?;
        Ok(self.table_client(table))
    }

    /// Every table that has a history, in order of name, with its size and its watches.
    pub async fn histories(&self) -> Result<Vec<TableHistory>> {
        histories::list(&self.connection).await
    }

    /// Ends the [loads](TableSpec::load) of hidden tables. All become usable at one instant, or
    /// none does.
    pub async fn publish_tables(&self, ids: &[TableId]) -> Result<()> {
        catalog::publish(&self.connection, ids).await
    }

    /// Creates the hidden [stand-in](Table::stand_in) of a table, for the import with this id.
    #[doc(hidden)]
    pub async fn create_stand_in(&self, table: &Table, load_id: String) -> Result<TableClient> {
        Ok(self.table_client(catalog::create_stand_in(&self.connection, table, load_id).await?))
    }

    /// Puts a stand-in in the place of its table.
    #[doc(hidden)]
    pub async fn swap_table(&self, table: &Table, stand_in: TableId) -> Result<()> {
        catalog::swap(&self.connection, table, stand_in).await
    }

    /// Removes a table. Nodes free the space of its rows afterwards.
    pub async fn drop_table(&self, name: &str) -> Result<()> {
        catalog::drop_table(&self.connection, name, None).await
    }

    /// Gives up the [load](TableSpec::load) of a hidden table, and removes that. It is refused if
    /// the table was published meanwhile, or another has taken its name.
    pub async fn abandon_table(&self, table: &Table) -> Result<()> {
        table.check_still_loading(table.id())?;
        catalog::drop_table(&self.connection, table.name(), Some(table.id())).await
    }

    fn table_client(&self, table: Arc<Table>) -> TableClient {
        TableClient::new(self.connection.clone(), self.batcher.clone(), table)
    }
}

/// # Changing a table's shape
impl Client {
    /// Makes changes at once, or starts the job that they take. See [`Self::wait_for_table_job`].
    pub async fn alter_table(&self, alter: Alter) -> Result<AlterOutcome> {
        alter::alter(&self.connection, alter).await
    }

    /// The latest job on a table, which may have ended.
    pub async fn table_job(&self, table: &str) -> Result<TableJob> {
        alter::job(&self.connection, table, 0).await
    }

    /// Waits until a job is done, or fails as it did. It has no time limit, and outlasts failing nodes.
    pub async fn wait_for_table_job(&self, id: u32) -> Result<TableJob> {
        alter::watch(&self.connection, id, |_| {}).await
    }

    /// As [`wait_for_table_job`](Self::wait_for_table_job), and calls `progress` with each status on the way.
    pub async fn watch_table_job(
        &self,
        id: u32,
        progress: impl FnMut(&TableJob),
    ) -> Result<TableJob> {
        alter::watch(&self.connection, id, progress).await
    }

    /// Steers the job that changes a table, or else the builds of its indexes.
    pub async fn control_table_job(&self, table: &str, control: JobControl) -> Result<()> {
        alter::control(&self.connection, table, control).await
    }
}

/// # Views
///
/// SQL creates and drops them. Statements and joins read them as they do tables. An external table counts as a
/// view that has [`files`](View::files).
impl Client {
    /// Opens a view, to scan or to count its rows.
    pub async fn view(&self, name: &str) -> Result<ViewClient> {
        ViewClient::open(&self.connection, name).await
    }

    /// Every view, in order of name.
    pub async fn views(&self) -> Result<Vec<View>> {
        catalog::views(&self.connection).await
    }

    /// Stores a view that [`Self::views`] gave. What it reads must exist.
    pub async fn restore_view(&self, view: View) -> Result<()> {
        catalog::restore_view(&self.connection, view).await
    }
}

/// # Users' functions
impl Client {
    /// Checks a WebAssembly module, and makes its function callable from SQL and by [`Self::call`].
    pub async fn create_function(&self, function: Function) -> Result<()> {
        function::create(&self.connection, function).await
    }

    /// The function with this name.
    pub async fn function(&self, name: &str) -> Result<Function> {
        function::find(&self.connection, name).await
    }

    /// Every function, in order of name.
    pub async fn functions(&self) -> Result<Vec<Function>> {
        function::list(&self.connection).await
    }

    /// Removes a function. It is refused while a view calls that.
    pub async fn drop_function(&self, name: &str) -> Result<()> {
        function::remove(&self.connection, name).await
    }

    /// Calls a stored function with each list of `arguments`, on the `nodes` with these names, or with none on all.
    /// The next call goes to whichever has room, and those of a node that fails are made again elsewhere. The results
    /// come in order. An error of the stream ends it.
    pub async fn call(
        &self,
        function: &Function,
        arguments: impl Stream<Item = Vec<Value>> + Send + 'static,
        nodes: &[&str],
    ) -> Result<BoxStream<'static, Result<Called>>> {
        function::spread(&self.connection, function, arguments.boxed(), nodes).await
    }
}

/// # Indexes
impl Client {
    /// Opens an index. Until it is built, its lookups fail with
    /// [`Reason::IndexNotReady`](crate::Reason::IndexNotReady).
    pub async fn index(&self, name: &str) -> Result<IndexClient> {
        IndexClient::open(&self.connection, name).await
    }

    /// Every index, in order of name.
    pub async fn indexes(&self) -> Result<Vec<IndexStatus>> {
        lifecycle::list(&self.connection).await
    }

    /// Defines an index and starts its build, which goes on in the cluster. See
    /// [`Self::wait_for_index`].
    pub async fn create_index(&self, spec: IndexSpec) -> Result<IndexStatus> {
        lifecycle::create(&self.connection, spec, None).await
    }

    /// As [`create_index`](Self::create_index), but the build indexes at most `rate_rows` in a
    /// second, not 50,000. 0 means no limit.
    pub async fn create_index_at(&self, spec: IndexSpec, rate_rows: u32) -> Result<IndexStatus> {
        lifecycle::create(&self.connection, spec, Some(rate_rows)).await
    }

    /// Says how far an index's build is. If the build failed, this fails with the same error.
    pub async fn index_status(&self, name: &str) -> Result<IndexStatus> {
        lifecycle::status(&self.connection, name).await
    }

    /// Waits until an index is ready, or fails as its build did. It has no time limit, and outlasts
    /// failing nodes.
    pub async fn wait_for_index(&self, name: &str) -> Result<IndexStatus> {
        lifecycle::watch(&self.connection, name, |_| {}).await
    }

    /// As [`wait_for_index`](Self::wait_for_index), and calls `progress` with each status on the
    /// way.
    pub async fn watch_index(
        &self,
        name: &str,
        progress: impl FnMut(&IndexStatus),
    ) -> Result<IndexStatus> {
        lifecycle::watch(&self.connection, name, progress).await
    }

    /// Removes an index, built or not. Nodes free its space afterwards.
    pub async fn drop_index(&self, name: &str) -> Result<()> {
        lifecycle::drop_index(&self.connection, name).await
    }
}

/// # Transactions and snapshots
impl Client {
    /// Runs a transaction, strictly serializably and once.
    ///
    /// A condition that does not hold is no error: the [`TxnOutcome`] reports it. A write that is
    /// refused is an error, and nothing is written.
    pub async fn txn(&self, txn: Txn) -> Result<TxnOutcome> {
        txn::commit(&self.connection, txn).await
    }

    /// An optimistic read-modify-write. Reads `keys` at one instant, gives their rows to `change`,
    /// and commits the transaction that it returns if none of them has changed. Otherwise it starts
    /// over, and after the client's timeout fails with
    /// [`Reason::Contended`](crate::Reason::Contended).
    ///
    /// `change` may be called many times. An error from it ends the call. So does a failed
    /// condition of its transaction, and [`TxnOutcome::failed_condition`] then counts only that
    /// transaction's conditions.
    pub async fn modify(
        &self,
        keys: &[(&str, Vec<Value>)],
        change: impl FnMut(&[Option<Row>]) -> Result<Txn>,
    ) -> Result<TxnOutcome> {
        txn::modify(&self.connection, keys, change).await
    }

    /// Opens a snapshot of these tables, or of all if none is named, with the indexes that are
    /// ready.
    ///
    /// It has each transaction whole or not at all, and every write that was acknowledged before
    /// the call.
    pub async fn snapshot(&self, tables: &[&str]) -> Result<Snapshot> {
        Snapshot::open(&self.connection, tables).await
    }
}

/// # Locks
impl Client {
    /// Waits for the lock of this name, which waiters get in the order that they came.
    ///
    /// The timeout bounds each request, never the wait. Dropping the future gives up the place in
    /// the queue, in the background.
    pub async fn lock(&self, name: &str) -> Result<LockGuard> {
        self.lock_with(name, LockOptions::default()).await
    }

    /// As [`lock`](Self::lock), with another time to live, or without waiting.
    pub async fn lock_with(&self, name: &str, options: LockOptions) -> Result<LockGuard> {
        lock::acquire(&self.connection, name, options).await
    }

    /// As [`lock_with`](Self::lock_with), but if `cancel` completes first, it leaves the queue and
    /// then gives `None`. It is for a program that is about to exit, and so cannot leave that to
    /// the background.
    pub async fn lock_until(
        &self,
        name: &str,
        options: LockOptions,
        cancel: impl Future<Output = ()>,
    ) -> Result<Option<LockGuard>> {
        lock::acquire_until(&self.connection, name, options, cancel).await
    }
}

/// # Joins and SQL
impl Client {
    /// Runs a statement at one snapshot. It returns once there is a first row, or it is known that
    /// there is none.
    ///
    /// Until then a node that fails is replaced by another. The timeout bounds reaching a node,
    /// never the query. A statement that writes is a transaction of its own. It is repeated as
    /// other writes are, takes effect once, and is done when this returns. BEGIN and COMMIT need a
    /// [`session`](Self::session).
    pub async fn sql(&self, sql: Sql) -> Result<QueryResult> {
        query::run_sql(&self.connection, sql).await
    }

    /// As [`sql`](Self::sql), and returns the number of rows that the statement wrote.
    pub async fn execute(&self, sql: Sql) -> Result<u64> {
        query::execute(&self.connection, sql).await
    }

    /// Makes a session, which takes BEGIN, COMMIT and ROLLBACK as statements. It calls no node yet.
    pub fn session(&self) -> Session {
        Session::new(&self.connection)
    }

    /// Begins an SQL transaction. BEGIN travels with the first statement, and until that is
    /// answered a node that fails is replaced by another.
    pub async fn transaction(&self) -> Result<Transaction> {
        Transaction::begin(&self.connection).await
    }

    /// Runs `work` in an SQL transaction, and commits it. An error from `work` rolls it back.
    ///
    /// If the transaction loses to another, or a node fails under it before COMMIT, it starts over,
    /// so `work` may be called many times. After the client's timeout it fails with the last error.
    pub async fn transact<T>(
        &self,
        work: impl AsyncFnOnce(&mut Transaction) -> Result<T> + Clone,
    ) -> Result<T> {
        query::transact(&self.connection, work).await
    }

    /// Runs a join at one snapshot. It returns once there is a first row, or it is known that there
    /// is none.
    ///
    /// Until then a node that fails is replaced by another. The timeout bounds reaching a node,
    /// never the join.
    pub async fn join(&self, join: Join) -> Result<QueryResult> {
        query::run_join(&self.connection, join).await
    }

    /// Says how a join would run, and does not run it.
    pub async fn explain_join(&self, join: Join) -> Result<Explanation> {
        query::explain_join(&self.connection, join).await
    }
}

/// # Health and repair
impl Client {
    /// Reports the health of the cluster and of each node. It works without a majority.
    pub async fn status(&self) -> Result<Status> {
        status::fetch(&self.connection).await
    }

    /// Fails unless the cluster has the feature's level. Call it before sending a field that an
    /// older node would ignore.
    #[doc(hidden)]
    pub async fn require_level(&self, feature: Feature) -> Result<()> {
        status::require_level(&self.connection, feature).await
    }

    /// Lists the running statements and open transactions of all nodes. Only an admin sees those of other tokens.
    pub async fn queries(&self) -> Result<crate::Queries> {
        crate::query::running::list(&self.connection).await
    }

    /// Ends a statement on every node, and rolls its transaction back.
    pub async fn cancel_query(&self, id: &str) -> Result<()> {
        crate::query::running::cancel(&self.connection, id).await
    }

    /// Returns once nothing that was deleted, overwritten, expired or dropped before the call is in any member's files.
    /// It has no time limit, and tells `waiting` what holds it up after each step.
    pub async fn purge(&self, waiting: impl FnMut(&[String])) -> Result<()> {
        crate::admin::purge::run(&self.connection, waiting).await
    }

    /// Finds the busiest partitions and keys, and skewed tables.
    pub async fn hot_spots(&self) -> Result<HotSpots> {
        hot_spots::fetch(&self.connection).await
    }

    /// Compares the replicas of one table, or of all, and each index with its table. It reads all
    /// of their data, and the client's timeout does not cut it short.
    ///
    /// With `repair` it corrects indexes, and rebuilds each replica that differs from its group's
    /// majority.
    pub async fn verify(&self, table: Option<&str>, repair: bool) -> Result<Verification> {
        verify::run(&self.connection, table, repair).await
    }

    /// Says what [`recover`](Self::recover) would do, and changes nothing.
    pub async fn plan_recovery(&self, dead: &[impl AsRef<str>]) -> Result<Recovery> {
        recovery::recover(&self.connection, dead, Effect::Reads).await
    }

    /// Rebuilds the groups that lost their majority, and bars the nodes of these names for good.
    /// Writes may be lost.
    ///
    /// It waits five minutes for the answer, or the client's timeout if that is longer. It can be
    /// run again.
    pub async fn recover(&self, dead: &[impl AsRef<str>]) -> Result<Recovery> {
        recovery::recover(&self.connection, dead, Effect::Writes).await
    }
}

/// # Nodes and partitions
impl Client {
    /// Sets the copies of each partition, from 1 to 9. Replicas are added or dropped in the
    /// background.
    pub async fn set_replicas(&self, replicas: u32) -> Result<()> {
        placement::update_cluster(&self.connection, Some(replicas), None).await
    }

    /// Changes a node's weight or zone, or activates it. No data moves until the next rebalance.
    pub async fn update_node(&self, name: &str, update: NodeUpdate) -> Result<()> {
        placement::update_node(&self.connection, name, update).await
    }

    /// Starts to move everything off a node, unless that would cost a copy or a majority.
    ///
    /// It is done once [`status`](Self::status) shows the node as `drained`.
    pub async fn drain_node(&self, name: &str) -> Result<Rebalance> {
        placement::drain_node(&self.connection, name, false).await
    }

    /// Starts to drain a node, which then leaves the cluster for good.
    pub async fn remove_node(&self, name: &str) -> Result<Rebalance> {
        placement::drain_node(&self.connection, name, true).await
    }

    /// Every partition, with the rows of all tables.
    pub async fn partitions(&self) -> Result<Vec<Partition>> {
        partitions::all(&self.connection).await
    }

    /// The partitions that can hold a global index's entries, with what they hold of it.
    pub async fn index_partitions(&self, index: &str) -> Result<Vec<Partition>> {
        partitions::of_index(&self.connection, index).await
    }

    /// Splits a range of a global range index in two, at these values of its leading columns.
    pub async fn split_index(&self, index: &str, at: Vec<Value>) -> Result<()> {
        partitions::split_index(&self.connection, index, at).await
    }

    /// Starts a job that moves one replica between the nodes of these names. It also pins the
    /// partition, so that rebalance plans leave it there.
    pub async fn move_partition(&self, id: u32, from: &str, to: &str) -> Result<Rebalance> {
        partitions::move_replica(&self.connection, id, from, to).await
    }

    /// Lets plans move a pinned partition again.
    pub async fn release_partition(&self, id: u32) -> Result<()> {
        partitions::release(&self.connection, id).await
    }
}

/// # Rebalancing
impl Client {
    /// Sets whether a healthy cluster that is out of balance starts a job by itself.
    pub async fn set_auto_rebalance(&self, on: bool) -> Result<()> {
        placement::update_cluster(&self.connection, None, Some(on)).await
    }

    /// Works out how to even out the nodes. No data moves.
    pub async fn plan_rebalance(&self) -> Result<Plan> {
        rebalance::plan(&self.connection).await
    }

    /// Starts a job that runs the plan of this id, or a fresh one. The job goes on without the
    /// caller.
    ///
    /// Its moves together copy at most `rate_bytes` a second: 64 MiB by default, and with no limit
    /// at 0.
    pub async fn apply_rebalance(
        &self,
        plan_id: Option<&str>,
        rate_bytes: Option<u64>,
    ) -> Result<Rebalance> {
        rebalance::apply(&self.connection, plan_id, rate_bytes).await
    }

    /// Says how far the job is.
    pub async fn rebalance_status(&self) -> Result<Rebalance> {
        rebalance::status(&self.connection).await
    }

    /// Pauses the job. Replicas that are still being copied are dropped, and copied again after a
    /// resume.
    pub async fn pause_rebalance(&self) -> Result<Rebalance> {
        rebalance::pause(&self.connection).await
    }

    /// Lets a paused job go on, or changes the rate of one that runs. `None` keeps the rate.
    pub async fn resume_rebalance(&self, rate_bytes: Option<u64>) -> Result<Rebalance> {
        rebalance::resume(&self.connection, rate_bytes).await
    }

    /// Ends the job, and every drain that is not finished. Finished moves stay, and the others are
    /// undone.
    pub async fn cancel_rebalance(&self) -> Result<Rebalance> {
        rebalance::cancel(&self.connection).await
    }
}

/// # Tokens
///
/// Each of these needs the role `admin`.
impl Client {
    /// Creates a token, and returns its secret, which cannot be had again.
    pub async fn create_token(&self, name: &str, role: Role) -> Result<String> {
        tokens::create(&self.connection, name, role, &[]).await
    }

    /// As [`create_token`](Self::create_token), for a token that can use only these tables, whatever they are
    /// later called. Its role cannot be `admin`.
    pub async fn create_token_for(
        &self,
        name: &str,
        role: Role,
        tables: &[&str],
    ) -> Result<String> {
        if tables.is_empty() {
            return Err(Error::invalid("a token for some tables needs at least one"));
        }
        status::require_level(&self.connection, levels::TABLE_TOKENS).await?;
        tokens::create(&self.connection, name, role, tables).await
    }

    /// Every token, in order of name.
    pub async fn tokens(&self) -> Result<Vec<Token>> {
        tokens::list(&self.connection).await
    }

    /// Revokes a token. Within seconds every node refuses it.
    pub async fn revoke_token(&self, name: &str) -> Result<()> {
        tokens::revoke(&self.connection, name).await
    }
}
