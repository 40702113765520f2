//! Materializing common tables (CTEs): evaluating one once, ahead of its query.
//!
//! DataFusion inlines a copy of a common table at each use. That is right only if every copy gives
//! the same rows, which `random()`, a LIMIT among ties or a sum of floats in another order would
//! not. Such a table is *shared*: it runs first, and the coordinator holds its rows.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::plan_err;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{
    Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, SubqueryAlias, TableType,
};
use parking_lot::Mutex;

use super::optimizer::optimize;
use super::unions::work_table_of;
use crate::exec::Plan;
use crate::plan::subqueries::unnest;
use crate::types::bytes_of;

/// Shared rows reach other nodes as a part of the plan. If they take more than this, the query runs
/// on its coordinator alone.
pub(in crate::plan) const MOST_SENT_BYTES: usize = 1 << 20;

/// The aggregates whose result depends on neither the order of the rows nor their type.
const DETERMINISTIC: [&str; 6] = ["count", "min", "max", "bool_and", "bool_or", "grouping"];

/// The names of the common tables that may run more than once.
#[derive(Default)]
pub(crate) struct Reused {
    /// The statement uses each of these several times.
    pub copied: HashSet<String>,
    /// The statement uses each of these in a subquery, or in a recursive query.
    pub repeated: HashSet<String>,
}

/// A common table that runs once.
#[derive(Clone)]
pub(crate) struct Shared {
    /// An optimized plan. Of the other shared tables, it reads only those that come before it.
    pub plan: LogicalPlan,
    pub rows: Arc<SharedRows>,
}

/// The rows of a shared table. The coordinator fills them in before it places any plan that reads
/// them.
#[derive(Debug)]
pub(crate) struct SharedRows {
    pub name: String,
    pub schema: SchemaRef,
    pub batches: Mutex<Vec<RecordBatch>>,
}

impl SharedRows {
    pub fn new(name: &str, schema: SchemaRef, batches: Vec<RecordBatch>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            schema,
            batches: Mutex::new(batches),
        })
    }
}

#[async_trait]
impl TableProvider for SharedRows {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        columns: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        Ok(MemorySourceConfig::try_new_exec(
            &[self.batches.lock().clone()],
            self.schema(),
            columns.cloned(),
        )?)
    }
}

/// Takes the common tables that must run once out of `plan`.
pub(crate) fn share(
    state: &SessionState,
    plan: LogicalPlan,
    names: &Reused,
) -> Result<(LogicalPlan, Vec<Shared>)> {
    let mut shared: Vec<Shared> = Vec::new();
    if names.copied.is_empty() && names.repeated.is_empty() {
        return Ok((plan, shared));
    }
    let mut originals: Vec<SubqueryAlias> = Vec::new();
    let plan = plan.transform_up_with_subqueries(|plan| {
        let LogicalPlan::SubqueryAlias(table) = &plan else {
            return Ok(Transformed::no(plan));
        };
        let name = table.alias.table();
        let is_copied = names.copied.contains(name);
        let needs_sharing = if is_copied { may_differ } else { is_volatile };
        if !(is_copied || names.repeated.contains(name)) || !has_operator(&plan, needs_sharing)? {
            return Ok(Transformed::no(plan));
        }
        if !is_closed(&plan)? {
            if is_copied && has_operator(&plan, is_volatile)? {
                return plan_err!(
                    "the common table {name} is used more than once, names a column of an outer \
                     query and calls a volatile function such as random(); call that outside it"
                );
            }
            return Ok(Transformed::no(plan));
        }
        if !originals.contains(table) {
            let (optimized, columns) = optimize(state, plan.clone())?;
            let schema = Arc::new(Schema::new(columns));
            let rows = SharedRows::new(name, schema, Vec::new());
            shared.push(Shared {
                plan: optimized,
                rows,
            });
            originals.push(table.clone());
        }
        let place = originals
            .iter()
            .position(|original| original == table)
            .unwrap_or_default();
        let source = provider_as_source(shared[place].rows.clone());
        // Scans compare by name, so each table needs one of its own.
        LogicalPlanBuilder::scan(format!("shared_{place}"), source, None)?
            .alias(table.alias.clone())?
            .build()
            .map(Transformed::yes)
    })?;
    Ok((plan.data, shared))
}

fn has_operator(plan: &LogicalPlan, test: impl Fn(&LogicalPlan) -> bool) -> Result<bool> {
    let visit = |operator: &LogicalPlan| {
        Ok(if test(operator) {
            TreeNodeRecursion::Stop
        } else {
            TreeNodeRecursion::Continue
        })
    };
    Ok(plan.apply_with_subqueries(visit)? == TreeNodeRecursion::Stop)
}

fn is_volatile(operator: &LogicalPlan) -> bool {
    operator.expressions().iter().any(Expr::is_volatile)
}

/// Whether two runs of the operator over the same rows may give different results.
fn may_differ(operator: &LogicalPlan) -> bool {
    match operator {
        LogicalPlan::Limit(_) | LogicalPlan::Distinct(Distinct::On(_)) | LogicalPlan::Window(_) => {
            true
        }
        LogicalPlan::Aggregate(totals)
            if !totals
                .aggr_expr
                .iter()
                .all(|call| is_deterministic(call, &totals.input)) =>
        {
            true
        }
        other => is_volatile(other),
    }
}

fn is_deterministic(call: &Expr, input: &LogicalPlan) -> bool {
    let is_exact = |argument: &Expr| {
        argument
            .get_type(input.schema())
            .is_ok_and(|ty| !ty.is_floating())
    };
    match call {
        Expr::Alias(alias) => is_deterministic(&alias.expr, input),
        Expr::AggregateFunction(call) if matches!(call.func.name(), "sum" | "avg") => {
            call.params.args.iter().all(is_exact)
        }
        Expr::AggregateFunction(call) => DETERMINISTIC.contains(&call.func.name()),
        _ => false,
    }
}

/// Whether it can run by itself: it names no outer column, and no recursive query that it is a part
/// of.
fn is_closed(plan: &LogicalPlan) -> Result<bool> {
    let defines = |name: &str| {
        has_operator(
            plan,
            |it| matches!(it, LogicalPlan::RecursiveQuery(query) if query.name == name),
        )
    };
    let reads_outer_rows = |operator: &LogicalPlan| match operator {
        LogicalPlan::TableScan(scan) => {
            work_table_of(scan).is_some_and(|name| !defines(&name).unwrap_or(false))
        }
        _ => false,
    };
    Ok(!has_operator(plan, reads_outer_rows)? && unnest(plan.clone()).is_ok())
}

/// Whether the shared rows that `plan` reads are over [`MOST_SENT_BYTES`].
pub(crate) fn is_too_large_to_send(plan: &LogicalPlan) -> Result<bool> {
    let mut bytes = 0;
    plan.apply(|operator| {
        if let LogicalPlan::TableScan(scan) = operator
            && let Some(rows) = source_as_provider(&scan.source)?.downcast_ref::<SharedRows>()
        {
            bytes += rows.batches.lock().iter().map(bytes_of).sum::<usize>();
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(bytes > MOST_SENT_BYTES)
}
