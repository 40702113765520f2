//! A query that is checked and optimized, but not yet placed on any nodes.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use futures::future::BoxFuture;
use withy_model::{Error, Index, Result, Table};
use withy_node::handle::{Extent, PlanningSnapshot};

use super::logical::{Reused, Shared, optimize, share};
use super::placement::{Placement, place};
use super::provider::Provider;
use super::scope::Scope;
use crate::errors::from_datafusion;

/// The most operators in a plan. A common table counts once for each use, since the plan has a copy
/// of it at each.
pub(crate) const MOST_OPERATORS: usize = 2_048;

pub(crate) fn too_many_operators() -> Error {
    Error::limit(format!(
        "the statement is over the limit of {MOST_OPERATORS} operators"
    ))
}

pub(crate) struct Query {
    pub scope: Scope,
    pub state: SessionState,
    /// The columns of the result.
    pub schema: SchemaRef,
    /// The tables that it reads.
    pub tables: Vec<Arc<Table>>,
    /// The common tables that run once, before `plan` and in this order.
    pub shared: Vec<Shared>,
    pub plan: LogicalPlan,
    /// Plans the same statement against a later catalog.
    pub replan: Option<Replan>,
    /// Whether each operator is measured.
    pub analyzes: bool,
}

type Replan = Box<dyn Fn(Scope) -> BoxFuture<'static, Result<Query>> + Send + Sync>;

impl Query {
    /// Optimizes `plan`. `tables` are its [`scanned_tables`], and `names` are for the columns of
    /// its result.
    pub fn new(
        scope: Scope,
        state: SessionState,
        plan: LogicalPlan,
        reused: &Reused,
        tables: &[Arc<Table>],
        names: Vec<String>,
    ) -> Result<Self> {
        for table in tables {
            table.check_published()?;
        }
        let (plan, shared) = share(&state, plan, reused).map_err(from_datafusion)?;
        let (plan, columns) = optimize(&state, plan).map_err(from_datafusion)?;
        let columns: Vec<Field> = columns
            .into_iter()
            .zip(names)
            .map(|(column, name)| column.with_name(name))
            .collect();
        Ok(Self {
            scope,
            state,
            schema: Arc::new(Schema::new(columns)),
            tables: tables.to_vec(),
            shared,
            plan,
            replan: None,
            analyzes: false,
        })
    }

    /// All that any of its plans may read: its tables, and their indexes that are ready.
    pub fn extents(&self) -> Vec<Extent> {
        let mut ids = BTreeSet::new();
        for table in &self.tables {
            ids.insert(table.id());
            ids.extend(self.scope.indexes(table).map(Index::id));
        }
        ids.into_iter().map(Extent::whole).collect()
    }

    /// Places the query's own plan, or that of one of its shared tables, on the nodes that
    /// `cluster` shows to be up.
    pub async fn place(&self, plan: &LogicalPlan, cluster: &PlanningSnapshot) -> Result<Placement> {
        place(&self.scope, cluster, &self.state, plan)
            .await
            .map_err(from_datafusion)
    }
}

/// The stored table of each scan in `plan`. Fails if the plan is over [`MOST_OPERATORS`].
pub(crate) fn scanned_tables(plan: &LogicalPlan) -> Result<Vec<Arc<Table>>> {
    let mut operators = 0;
    let mut tables = Vec::new();
    let visit = |operator: &LogicalPlan| {
        if let LogicalPlan::TableScan(scan) = operator
            && let Some(provider) = source_as_provider(&scan.source)?.downcast_ref::<Provider>()
        {
            tables.push(provider.table.clone());
        }
        operators += 1;
        Ok(if operators > MOST_OPERATORS {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    if plan.apply_with_subqueries(visit).map_err(from_datafusion)? == TreeNodeRecursion::Stop {
        return Err(too_many_operators());
    }
    Ok(tables)
}
