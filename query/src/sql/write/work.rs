//! A transaction as SQL drives it, and the tries at one statement in it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use futures::future::BoxFuture;
use withy_model::{Error, Origin, Reason, RequestId, Result, Table, limits};
use withy_node::handle::transaction::{Setback, Transaction, conflict, is_large};
use withy_node::handle::{NodeHandle, TableRights};

use crate::context::QueryContext;
use crate::exec::tasks::Executor;
use crate::plan::{Scope, TransactionView};
use crate::progress;
use crate::sql::answer::Rows;

/// What it takes to keep a written row, beside its key and its body.
const ROW_OVERHEAD_BYTES: usize = 256;
/// After so many setbacks a statement locks its tables, which lets it finish.
const PATIENT_TRIES: u32 = 5;
const MOST_TRIES: u32 = 32;

pub(in crate::sql) type Step<T> = Result<T, Setback>;

/// What a statement did.
pub(in crate::sql) struct Outcome {
    pub written: Option<u64>,
    pub rows: Option<Rows>,
}

/// A statement that changes or locks rows.
pub(in crate::sql) trait Mutation: Sync {
    /// One try. Unless it has an outcome, it has written nothing. With `None` it declines.
    fn run<'a>(&'a self, work: &'a mut Work<'_>) -> BoxFuture<'a, Step<Option<Outcome>>>;

    /// The tables that it may read or write, in lower case.
    fn table_names(&self) -> Vec<String>;

    fn rights(&self) -> &TableRights;
}

/// An open transaction. Dropping it rolls it back.
pub(in crate::sql) struct Open {
    pub txn: Transaction,
    pub began: DateTime<Utc>,
    /// Whether it has run a SELECT with FOR UPDATE.
    pub has_locked_rows: bool,
    memory: MemoryReservation,
    /// The query of each view that it has read.
    views: HashMap<String, String>,
}

impl Open {
    pub fn new(context: &QueryContext, txn: Transaction) -> Self {
        Self {
            txn,
            began: Utc::now(),
            has_locked_rows: false,
            memory: MemoryConsumer::new("a transaction").register(&context.pending),
            views: HashMap::new(),
        }
    }

    /// The tables that have some of these names, or are under views that have. Fails if one of those views
    /// was replaced since the transaction read it.
    pub fn find_tables(&mut self, scope: &Scope, names: &[String]) -> Result<Vec<Arc<Table>>> {
        let mut pending = names.to_vec();
        let mut seen = HashSet::new();
        while let Some(name) = pending.pop() {
            let Some(view) = scope
                .snapshot
                .view(&name)
                .filter(|it| seen.insert(it.name.clone()))
            else {
                continue;
            };
            if *self
                .views
                .entry(view.name.clone())
                .or_insert_with(|| view.query.clone())
                != view.query
            {
                return Err(conflict(format_args!(
                    "the definition of view {} has changed",
                    view.name
                )));
            }
            pending.extend(view.sources.into_iter().map(|it| it.name));
        }
        scope.find_all(names)
    }

    /// What a query of these tables needs to run in the transaction.
    pub async fn view(&mut self, tables: &[Arc<Table>]) -> Step<TransactionView> {
        let mut lease = None;
        if !tables.is_empty() {
            lease = Some(self.txn.before_query(tables).await?);
        }
        Ok(TransactionView {
            lease,
            reads: self.txn.statement_reads().clone(),
            writes: self.txn.writes().clone(),
            began: self.began,
            unnoted: None,
        })
    }

    /// Gives back the memory of rows that were replaced or never written, unless a savepoint may need them.
    fn trim_memory(&self) {
        let writes = self.txn.writes();
        if self.txn.undo_rows() == 0 {
            self.memory
                .resize(writes.bytes() + writes.rows() * ROW_OVERHEAD_BYTES);
        }
    }
}

/// The work on one statement.
pub(in crate::sql) struct Work<'a> {
    pub executor: &'a Arc<Executor>,
    pub open: &'a mut Open,
    /// Whether it may leave reading its rows to the commit, which comes right after it.
    pub is_blind: bool,
    /// How many tries have come to nothing.
    pub setbacks: u32,
    /// Where the generated values of its next row come from.
    pub origin: Origin,
    /// Whether its next try locks its tables.
    pub wants_locks: bool,
    /// Whether it has left a unique index to the commit.
    pub has_unchecked_terms: bool,
}

impl<'a> Work<'a> {
    pub fn new(executor: &'a Arc<Executor>, open: &'a mut Open, id: Option<RequestId>) -> Self {
        let origin = Origin {
            request: id.unwrap_or_else(|| RequestId(uuid::Uuid::from_u128(rand::random()))),
            number: 0,
            now_micros: open.began.timestamp_micros(),
        };
        Self {
            executor,
            open,
            is_blind: false,
            setbacks: 0,
            origin,
            wants_locks: false,
            has_unchecked_terms: false,
        }
    }

    pub fn node(&self) -> &'a NodeHandle {
        &self.executor.context.node
    }

    /// Tries a statement until it has an outcome, fails or declines.
    pub async fn finish(&mut self, statement: &dyn Mutation) -> Result<Option<Outcome>> {
        loop {
            match self.try_once(statement).await {
                Ok(outcome) => return Ok(outcome),
                Err(Setback::Failed(error)) => return Err(error),
                Err(Setback::Again) => self.start_again()?,
            }
        }
    }

    /// Counts a setback, and fails after too many.
    pub fn start_again(&mut self) -> Result<()> {
        if self.may_try_again() {
            Ok(())
        } else {
            Err(conflict("the statement's tables keep changing"))
        }
    }

    /// Counts a setback.
    pub fn may_try_again(&mut self) -> bool {
        self.setbacks += 1;
        self.is_blind = false;
        self.wants_locks |= self.setbacks >= PATIENT_TRIES;
        self.setbacks < MOST_TRIES
    }

    pub async fn try_once(&mut self, statement: &dyn Mutation) -> Step<Option<Outcome>> {
        if self.setbacks > 0 {
            self.node().until_thawed(&statement.table_names()).await;
        }
        if self.wants_locks {
            let catalog = self.node().fresh_catalog().await?;
            let names = statement.table_names();
            let tables = names.iter().filter_map(|name| catalog.table(name).cloned());
            let tables = tables.filter(|table| statement.rights().allows(table));
            progress::during(progress::A_TABLE, self.open.txn.lock(tables.collect())).await?;
        }
        self.origin.number = 0;
        self.has_unchecked_terms = false;
        let step = statement.run(self).await;
        self.open.trim_memory();
        step
    }

    /// Has the statement start again with its tables locked, unless `table` is.
    fn need_locks(&mut self, table: &Table) -> Step<()> {
        if self.open.txn.is_locked(table.id()) {
            return Ok(());
        }
        self.wants_locks = true;
        Err(Setback::Again)
    }

    /// Makes sure that the statement can add so many rows and bytes to the transaction's writes.
    pub fn check_room(&mut self, table: &Arc<Table>, rows: usize, bytes: usize) -> Step<()> {
        self.open.txn.use_table(table)?;
        let writes = self.open.txn.writes();
        if writes
            .of(table.id())
            .is_some_and(|it| it.table.version() != table.version())
        {
            return Err(conflict(format_args!(
                "the definition of {} has changed",
                table.name()
            ))
            .into());
        }
        let rows = writes.rows() + rows;
        let bytes = writes.bytes() + bytes;
        if rows > limits::TRANSACTION_ROWS || bytes > limits::TRANSACTION_BYTES {
            return Err(Error::limit(format!(
                "a transaction writes at most {} rows and {} MiB; go in parts, each with a range of the key \
                 in its WHERE, or use `withy import`, or TRUNCATE outside a transaction",
                limits::TRANSACTION_ROWS,
                limits::TRANSACTION_BYTES >> 20
            )).into());
        }
        if is_large(rows, bytes) || self.open.txn.has_locks() {
            self.need_locks(table)?;
        }
        Ok(())
    }

    /// Takes the memory for more rows.
    pub fn reserve(&self, rows: usize, bytes: usize) -> Result<()> {
        let full = |_| {
            Error::new(
                Reason::Overloaded,
                "the node's memory for uncommitted rows is used up; try again, or write less at a time",
            )
        };
        self.open
            .memory
            .try_grow(bytes + rows * ROW_OVERHEAD_BYTES)
            .map_err(full)
    }
}
