//! A query that is checked and optimized, and the columns of its result.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source_as_provider;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use withy_model::{Error, Result};
use withy_node::site::Chart;

use crate::errors::from_datafusion;
use crate::plan::{self, Placement, Provider};
use crate::session::Scope;
use crate::types::cast_strictly;

/// A common table is counted each time that it is used, since it runs each time.
pub(crate) const MOST_OPERATORS: usize = 2_048;

pub(crate) fn too_many_operators() -> Error {
    Error::limit(format!("the statement is over the limit of {MOST_OPERATORS} operators"))
}

pub(crate) struct Query {
    pub scope: Scope,
    pub state: SessionState,
    pub schema: SchemaRef,
    plan: LogicalPlan,
}

impl Query {
    pub fn new(scope: Scope, state: SessionState, plan: LogicalPlan) -> Result<Self> {
        let (mut operators, mut spellings) = (0, HashMap::new());
        let visit = |operator: &LogicalPlan| {
            if let LogicalPlan::TableScan(scan) = operator
                && let Some(provider) = source_as_provider(&scan.source)?.downcast_ref::<Provider>()
            {
                spellings.extend(provider.table.columns().iter().map(|it| (it.name.to_lowercase(), it.name.clone())));
            }
            operators += 1;
            Ok(if operators > MOST_OPERATORS { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue })
        };
        if plan.apply_with_subqueries(visit).map_err(from_datafusion)? == TreeNodeRecursion::Stop {
            return Err(too_many_operators());
        }
        spellings.extend(HashMap::clone(&scope.spellings));
        let names = result_names(&plan, &spellings);
        let plan = plan::optimize(&state, plan).map_err(from_datafusion)?;
        let field = |(field, name): (&Arc<Field>, String)| Field::clone(field).with_name(name).with_nullable(true);
        let schema = Arc::new(Schema::new(plan.schema().fields().iter().zip(names).map(field).collect::<Vec<_>>()));
        Ok(Self { scope, state, schema, plan })
    }

    pub async fn place(&self, chart: &Chart) -> Result<Placement> {
        plan::place(&self.scope, chart, &self.state, &self.plan).await.map_err(from_datafusion)
    }

    /// Gives a batch of the result the schema that was promised.
    pub fn conform(&self, batch: &RecordBatch) -> datafusion::error::Result<RecordBatch> {
        let pairs = batch.columns().iter().zip(self.schema.fields());
        let columns = pairs.map(|(column, field)| cast_strictly(column, field.data_type()));
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(self.schema.clone(), columns.collect::<Result<_, _>>()?, &options)?)
    }
}

/// Distinct names, in the letter case that the statement's quotes or the tables gave them.
fn result_names(plan: &LogicalPlan, spellings: &HashMap<String, String>) -> Vec<String> {
    let (schema, mut taken, mut names) = (plan.schema(), HashSet::new(), Vec::new());
    for (table, field) in schema.iter() {
        let name = spellings.get(field.name()).unwrap_or(field.name());
        let is_shared = schema.fields().iter().filter(|other| other.name() == field.name()).count() > 1;
        let mut name = table.filter(|_| is_shared).map_or(name.clone(), |table| format!("{}.{name}", table.table()));
        while !taken.insert(name.clone()) {
            name.push('_');
        }
        names.push(name);
    }
    names
}
