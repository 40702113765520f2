//! What one statement is planned against: the tables and nodes at one moment, and its client's
//! choices.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use datafusion::common::internal_datafusion_err;
use withy_model::{Result, Table, TableId};
use withy_node::handle::PlanningSnapshot;
use withy_proto::peer::ScanStep;

use crate::context::QueryContext;

/// The only catalog.
pub(crate) const CATALOG: &str = "withy";
/// The schema that holds every stored table.
pub(crate) const SCHEMA: &str = "public";

/// How the two sides of a join are brought together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Strategy {
    /// The planner chooses, from the tables' layouts and sizes.
    Auto,
    /// Both sides are partitioned on the join key, and nothing moves.
    Colocated,
    /// One side or both are shuffled by the join key.
    Repartition,
    /// One side is copied to every node.
    Broadcast,
    /// One side's keys are looked up in the other's primary key or global index.
    Lookup,
}

impl Strategy {
    /// The name that users see.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Colocated => "colocated",
            Self::Repartition => "repartition",
            Self::Broadcast => "broadcast",
            Self::Lookup => "lookup",
        }
    }
}

/// One statement's view of the catalog. DataFusion sees every name in lower case, so any spelling
/// finds it.
#[derive(Clone)]
pub(crate) struct Scope {
    pub context: Arc<QueryContext>,
    pub snapshot: Arc<PlanningSnapshot>,
    /// For every join on equal columns.
    pub strategy: Strategy,
    /// How the statement spells each name that it quotes, and `_id` if it has that, by the name in
    /// lower case.
    pub spellings: Arc<HashMap<String, String>>,
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scope")
    }
}

impl Scope {
    pub async fn new(context: &Arc<QueryContext>, strategy: Strategy) -> Result<Self> {
        let snapshot = Arc::new(context.node.planning_snapshot().await?);
        Ok(Self {
            context: context.clone(),
            snapshot,
            strategy,
            spellings: Arc::default(),
        })
    }

    /// The table of this name, in any letter case.
    pub fn find(&self, name: &str) -> Option<Arc<Table>> {
        let lower = name.to_lowercase();
        self.snapshot
            .tables()
            .find(|table| table.name().to_lowercase() == lower)
            .cloned()
    }

    /// As [`Self::find`], with the node's usual error if there is no such table.
    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.find(name)
            .map_or_else(|| self.snapshot.table(name), Ok)
    }

    /// The table that a scan of this statement reads.
    pub(super) fn table_of(&self, scan: &ScanStep) -> datafusion::error::Result<&Arc<Table>> {
        self.snapshot
            .table_with_id(TableId(scan.table))
            .ok_or_else(|| internal_datafusion_err!("a scan has no table"))
    }
}
