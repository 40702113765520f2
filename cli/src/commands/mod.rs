//! The commands. Each has a module with its `Args` and its `run`, a variant here, and a line in the
//! dispatch.

mod backup;
mod bench;
mod call;
mod certs;
mod cluster;
mod completions;
mod delete;
mod demo;
mod export;
#[cfg(feature = "sql")]
mod files;
mod find;
mod function;
mod get;
mod import;
mod index;
mod join;
mod lock;
mod node;
mod partition;
mod purge;
mod put;
mod query;
mod rebalance;
mod restore;
mod scan;
mod sql;
mod start;
mod status;
mod table;
mod token;
mod txn;
mod update;
mod verify;
mod watch;

use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{self, Output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a tour of a temporary cluster
    ///
    /// Starts real nodes in a temporary folder, loads and indexes sample tables, shows commands
    /// with their results, kills a node to show that writes go on, adds a node and rebalances,
    /// verifies the data, and cleans up.
    Demo(Box<demo::Args>),
    /// Run a node: found a cluster, join one, or resume from a data folder
    ///
    /// With no flags it is a complete one-node store. It prints one line once it serves, and stops
    /// cleanly on Ctrl-C or SIGTERM. Logs go to stderr; WITHY_LOG sets their level, as in
    /// WITHY_LOG=withy=debug.
    ///
    /// A flag that is left out is taken from its variable, as --data-dir from WITHY_DATA_DIR, or
    /// else from --config.
    Start(Box<start::Args>),
    /// Show the cluster's health and its nodes
    ///
    /// It answers without a majority, and exits 1 if the cluster is not healthy.
    Status(Box<status::Args>),
    /// Store a value, or replace a whole row
    Put(Box<put::Args>),
    /// Read a value or a row by its key
    Get(Box<get::Args>),
    /// Change columns of one row, atomically
    Update(Box<update::Args>),
    /// Delete one row by its key, or every row that matches
    Delete(Box<delete::Args>),
    /// List or count rows, in key order
    Scan(Box<scan::Args>),
    /// List or count the rows that an index finds, in the index's order
    ///
    /// --eq, --prefix, --from and --to are over the index's columns. A global index that is
    /// partitioned by hash needs --eq for each of them. If the index holds all of --columns, no
    /// rows are fetched.
    Find(Box<find::Args>),
    /// Join two tables where their rows lie
    ///
    /// A column that both tables have is named TABLE.COLUMN, or left.COLUMN and right.COLUMN in a
    /// self-join. Rows come in no order. --timeout bounds reaching a node, not the join.
    Join(Box<join::Args>),
    /// Run SQL statements, or open a shell
    ///
    /// It takes SELECT, EXPLAIN, SHOW, DESCRIBE, INSERT, UPDATE, DELETE, TRUNCATE, CREATE and DROP,
    /// and transactions from BEGIN to COMMIT. Statements run in turn until the first error. A
    /// transaction that is left open is rolled back. --timeout bounds reaching a node, not a query.
    Sql(Box<sql::Args>),
    /// Check, read and write rows of any tables, all at one instant or not at all
    ///
    /// It reads the transaction as JSON and answers in JSON. If a condition does not hold, nothing
    /// is written and it exits 1.
    Txn(Box<txn::Args>),
    /// Print the changes to a table as they happen
    ///
    /// Each change comes once and in order, and those of one transaction together. If its node
    /// fails, the watch goes on at another. --timeout bounds only its start. A table's first watch
    /// turns its history on, for 24 hours.
    Watch(Box<watch::Args>),
    /// Run a command while holding a named lock
    ///
    /// It waits its turn, runs the command with WITHY_FENCE set to a number that rises with each
    /// holder, and exits with the command's status. If it cannot renew the lock, it ends the
    /// command before the lock can pass on, and exits 3.
    Lock(Box<lock::Args>),
    /// Create, list, describe, change and drop tables
    Table(Box<table::Args>),
    /// Create, list and drop indexes
    Index(Box<index::Args>),
    /// Create, list and drop functions in WebAssembly, which SQL and `withy call` can run
    Function(Box<function::Args>),
    /// Run a function once for each line of input, spread over the nodes
    ///
    /// Each call goes to a node that has room, and a dead node's go to another. The results come
    /// in the order of the input. A call that fails has a null result and its error on stderr, and
    /// the command then exits 2 at its end.
    Call(Box<call::Args>),
    /// Load a CSV, TSV, JSON Lines or Parquet file into a table
    Import(Box<import::Args>),
    /// Write a snapshot of a table out as CSV, TSV, JSON Lines or Parquet
    Export(Box<export::Args>),
    /// Write one snapshot of every table to a folder or an S3-compatible store
    ///
    /// Writes go on meanwhile. S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and heeds
    /// AWS_REGION and AWS_ENDPOINT_URL.
    Backup(Box<backup::Args>),
    /// Bring the tables of a backup into a cluster that does not have them
    ///
    /// It checks the backup before it writes, and overwrites nothing. If it is cut off, run it
    /// again to go on.
    Restore(Box<restore::Args>),
    /// Show where partitions and rows lie, move and split partitions, and find hot spots
    Partition(Box<partition::Args>),
    /// Give each node its fair share of the data, moving as little as possible
    Rebalance(Box<rebalance::Args>),
    /// List, change, drain and remove nodes
    Node(Box<node::Args>),
    /// Change the number of replicas, or recover from a lost majority
    Cluster(Box<cluster::Args>),
    /// Compare the replicas of each group, and each index with its table
    ///
    /// It reads all of the data, however long that takes, and exits 1 if it finds a difference that
    /// is not repaired.
    Verify(Box<verify::Args>),
    /// List the running statements and open transactions, or cancel one
    Query(Box<query::Args>),
    /// Erase from all nodes' files what was deleted, overwritten, expired or dropped
    ///
    /// It takes at least half a minute after the last write, and says what it waits for. The wait has no limit unless
    /// --timeout is given.
    Purge,
    /// Make and renew the certificates for TLS
    Certs(Box<certs::Args>),
    /// Create, list and revoke the tokens of a cluster with TLS
    Token(Box<token::Args>),
    /// Print the script that makes a shell complete commands and flags
    Completions(Box<completions::Args>),
    /// Measure throughput and latency under a workload
    Bench(Box<bench::Args>),
}

impl Command {
    /// `definition` builds clap's definition of the whole command line, which `withy completions`
    /// needs.
    pub async fn run(
        self,
        context: &Context,
        definition: fn() -> clap::Command,
    ) -> Result<(), Failure> {
        let handles_csv =
            context.output == Output::Csv || matches!(self, Self::Import(_) | Self::Export(_));
        if context.verbatim && !handles_csv {
            return Err(Failure::usage(
                "--verbatim is for CSV: it goes with --output csv, import or export",
            ));
        }
        output::set_guard(context.guard(false)?);
        match self {
            Self::Demo(args) => demo::run(*args).await,
            Self::Start(args) => start::run(*args, context).await,
            Self::Status(args) => status::run(*args, context).await,
            Self::Put(args) => put::run(*args, context).await,
            Self::Get(args) => get::run(*args, context).await,
            Self::Update(args) => update::run(*args, context).await,
            Self::Delete(args) => delete::run(*args, context).await,
            Self::Scan(args) => scan::run(*args, context).await,
            Self::Find(args) => find::run(*args, context).await,
            Self::Join(args) => join::run(*args, context).await,
            Self::Sql(args) => sql::run(*args, context).await,
            Self::Txn(args) => txn::run(*args, context).await,
            Self::Watch(args) => watch::run(*args, context).await,
            Self::Lock(args) => lock::run(*args, context).await,
            Self::Table(args) => table::run(*args, context).await,
            Self::Index(args) => index::run(*args, context).await,
            Self::Function(args) => function::run(*args, context).await,
            Self::Call(args) => call::run(*args, context).await,
            Self::Import(args) => import::run(*args, context).await,
            Self::Export(args) => export::run(*args, context).await,
            Self::Backup(args) => backup::run(*args, context).await,
            Self::Restore(args) => restore::run(*args, context).await,
            Self::Partition(args) => partition::run(*args, context).await,
            Self::Rebalance(args) => rebalance::run(*args, context).await,
            Self::Node(args) => node::run(*args, context).await,
            Self::Cluster(args) => cluster::run(*args, context).await,
            Self::Verify(args) => verify::run(*args, context).await,
            Self::Query(args) => query::run(*args, context).await,
            Self::Purge => purge::run(context).await,
            Self::Certs(args) => certs::run(*args, context),
            Self::Token(args) => token::run(*args, context).await,
            Self::Completions(args) => completions::run(*args, definition()),
            Self::Bench(args) => bench::run(*args, context).await,
        }
    }
}
