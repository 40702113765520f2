//! The commands. Each has a file with its `Args` and its `run`, a variant here, and a line in the dispatch.

mod bench;
mod cluster;
mod delete;
mod demo;
mod export;
mod get;
mod import;
mod node;
mod partition;
mod put;
mod rebalance;
mod scan;
mod start;
mod status;
mod table;
mod update;

use crate::context::Context;
use crate::failure::Failure;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a tour of a temporary cluster
    ///
    /// Starts real nodes in a temporary folder, loads sample tables, shows commands with their results, kills a node
    /// to show that writes go on, adds a node and rebalances, and cleans up.
    Demo(Box<demo::Args>),
    /// Run a node: found a cluster, join one, or resume from a data folder
    ///
    /// With no flags it is a complete one-node store. It prints one line once it serves, and stops cleanly on Ctrl-C
    /// or SIGTERM. Logs go to stderr; WITHY_LOG sets their level, as in WITHY_LOG=withy=debug.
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
    /// Create, list, describe, change and drop tables
    Table(Box<table::Args>),
    /// Load a CSV, TSV or JSON Lines file into a table
    Import(Box<import::Args>),
    /// Write a table out as CSV or JSON Lines
    Export(Box<export::Args>),
    /// Show where partitions and rows lie, move and split partitions, and find hot spots
    Partition(Box<partition::Args>),
    /// Give each node its fair share of the data, moving as little as possible
    Rebalance(Box<rebalance::Args>),
    /// List, change, drain and remove nodes
    Node(Box<node::Args>),
    /// Change the number of replicas, or recover from a lost majority
    Cluster(Box<cluster::Args>),
    /// Measure throughput and latency under a workload
    Bench(Box<bench::Args>),
}

impl Command {
    pub async fn run(self, context: &Context) -> Result<(), Failure> {
        match self {
            Self::Demo(args) => demo::run(*args, context).await,
            Self::Start(args) => start::run(*args, context).await,
            Self::Status(args) => status::run(*args, context).await,
            Self::Put(args) => put::run(*args, context).await,
            Self::Get(args) => get::run(*args, context).await,
            Self::Update(args) => update::run(*args, context).await,
            Self::Delete(args) => delete::run(*args, context).await,
            Self::Scan(args) => scan::run(*args, context).await,
            Self::Table(args) => table::run(*args, context).await,
            Self::Import(args) => import::run(*args, context).await,
            Self::Export(args) => export::run(*args, context).await,
            Self::Partition(args) => partition::run(*args, context).await,
            Self::Rebalance(args) => rebalance::run(*args, context).await,
            Self::Node(args) => node::run(*args, context).await,
            Self::Cluster(args) => cluster::run(*args, context).await,
            Self::Bench(args) => bench::run(*args, context).await,
        }
    }
}
