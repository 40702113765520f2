//! Putting casts into a plan, in place of DataFusion's rule for it.
//!
//! Its choices are kept, but each expression is first shown to [`align`], when its operands have their final types.
//! That may change a column's type, so every operator and every subquery that names the column learns of it here.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRewriter};
use datafusion::common::{DFSchema, DFSchemaRef, ExprSchema};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::coerce_plan_expr_for_schema;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, RecursiveQuery};
use datafusion::optimizer::AnalyzerRule;
use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercionRewriter;

use super::numbers::{align, align_operator};
use super::rewrite::rewrite;

pub(crate) fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    vec![Arc::new(ResolveGroupingFunction::new()), Arc::new(Coercion)]
}

#[derive(Debug)]
struct Coercion;

impl AnalyzerRule for Coercion {
    fn name(&self) -> &str {
        "coercion"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        Ok(coerce_plan(plan, &[], &DFSchema::empty())?.data)
    }
}

/// `outer` has the columns of the queries around `plan`, innermost last. If `plan` is or holds a subquery with no
/// operator of its own to belong to, as the right side of a lateral join does, that can name the columns `beside` it.
fn coerce_plan(plan: LogicalPlan, outer: &[&DFSchema], beside: &DFSchema) -> Result<Transformed<LogicalPlan>> {
    if matches!(plan, LogicalPlan::Subquery(_)) {
        let mut around = outer.to_vec();
        around.push(beside);
        return plan.map_children(|rows| coerce_plan(rows, &around, &DFSchema::empty()));
    }
    let promised = matches!(plan, LogicalPlan::RecursiveQuery(_)).then(|| plan.schema().clone());
    let mut left: Option<DFSchemaRef> = None;
    let plan = plan.map_children(|input| {
        let input = coerce_plan(input, outer, left.as_deref().unwrap_or(beside))?;
        left = Some(input.data.schema().clone());
        Ok(input)
    })?;
    if let (Some(promised), LogicalPlan::RecursiveQuery(query)) = (promised, &plan.data) {
        return keep_types(query.clone(), &promised).map(Transformed::yes);
    }
    let columns = merge_schema(&plan.data.inputs());
    let plan = plan.data.map_subqueries(|subquery| coerce_plan(subquery, outer, &columns))?.data;
    let mut plan = rewrite(plan, |expr, schema| coerce_expr(expr, schema, outer))?.data;
    if let LogicalPlan::Filter(filter) = &mut plan {
        filter.predicate = std::mem::take(&mut filter.predicate).cast_to(&DataType::Boolean, &columns)?;
    }
    let plan = TypeCoercionRewriter::new(&columns).coerce_plan(align_operator(plan)?)?;
    plan.recompute_schema().map(Transformed::yes)
}

/// The second term of a recursive query was planned to read rows of the types that were `promised` for the first.
fn keep_types(mut query: RecursiveQuery, promised: &DFSchema) -> Result<LogicalPlan> {
    for term in [&mut query.static_term, &mut query.recursive_term] {
        *term = Arc::new(coerce_plan_expr_for_schema(LogicalPlan::clone(term), promised)?);
    }
    LogicalPlan::RecursiveQuery(query).recompute_schema()
}

pub(crate) fn coerce_expr(expr: Expr, schema: &DFSchema, outer: &[&DFSchema]) -> Result<Transformed<Expr>> {
    let mut rewriter = TypeCoercionRewriter::new(schema);
    expr.transform_up(|mut expr| {
        if let Expr::OuterReferenceColumn(field, column) = &mut expr
            && let Some(found) = outer.iter().rev().find_map(|columns| columns.field_from_column(column).ok())
        {
            *field = Arc::new(field.as_ref().clone().with_data_type(found.data_type().clone()));
        }
        Ok(Transformed::yes(rewriter.f_up(align(expr, schema)?)?.data))
    })
}
