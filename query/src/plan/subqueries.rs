//! Subqueries whose answer depends on all of their rows at once, spelled out as ones that may be joined in parts.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, first_value};
use datafusion::logical_expr::expr::{Exists, InSubquery};
use datafusion::logical_expr::utils::{conjunction, merge_schema, split_conjunction_owned};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Filter, LogicalPlan, LogicalPlanBuilder, Subquery, Volatility, cast, col,
    create_udf, exists, lit, not, scalar_subquery, when,
};

const UNSUPPORTED: &str = "this subquery is not supported; write it as a join. IN, EXISTS, ANY and ALL go in WHERE or \
    HAVING, and a subquery for one value may use the outer query's columns only in an aggregate's WHERE, with =";

pub(super) fn spell_out(plan: LogicalPlan) -> Result<LogicalPlan> {
    let spelled = plan.transform_up_with_subqueries(|plan| {
        let (schema, mut plan) = (merge_schema(&plan.inputs()), plan);
        if let LogicalPlan::Filter(Filter { predicate, .. }) = &mut plan {
            spell_out_condition(predicate, &schema)?;
        } else if let LogicalPlan::Join(join) = &mut plan
            && let Some(condition) = &mut join.filter
        {
            spell_out_condition(condition, &schema)?;
        }
        let is_condition = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        // Every subquery is visited in this form, a lateral one too.
        if let LogicalPlan::Subquery(subquery) = &plan {
            check_correlated(subquery, true)?;
        }
        let guard = |expr: Expr| match expr {
            Expr::SetComparison(_) if !is_condition => plan_err!("{UNSUPPORTED}"),
            Expr::SetComparison(mut test) => {
                check_correlated(&test.subquery, false)?;
                if !test.expr.column_refs().into_iter().any(|it| test.subquery.subquery.schema().has_column(it)) {
                    return Ok(Transformed::no(Expr::SetComparison(test)));
                }
                // Otherwise a column that has the name of the outer one is compared with itself.
                let member = first_column(&test.subquery.subquery).alias("compared member");
                let rows = LogicalPlanBuilder::from(test.subquery.subquery).project([member])?;
                test.subquery.subquery = rows.alias("compared")?.build()?.into();
                Ok(Transformed::yes(Expr::SetComparison(test)))
            }
            Expr::Exists(Exists { ref subquery, .. }) | Expr::InSubquery(InSubquery { ref subquery, .. }) => {
                check_correlated(subquery, false).map(|()| Transformed::no(expr))
            }
            Expr::ScalarSubquery(it) if !is_correlated(&it) && it.subquery.max_rows().is_none_or(|rows| rows > 1) => {
                only_row(&it.subquery).map(Transformed::yes)
            }
            other => Ok(Transformed::no(other)),
        };
        Ok(Transformed::yes(plan.map_expressions(|expr| expr.transform_up(guard))?.data))
    });
    Ok(spelled?.data)
}

/// Takes the optimized plan. After [`spell_out`], no anti join needs to know of NULLs that other nodes hold.
pub(super) fn finish(plan: LogicalPlan) -> Result<LogicalPlan> {
    let plain = plan.transform_up(|mut plan| {
        // A scan's filters are only hints.
        if !matches!(plan, LogicalPlan::TableScan(_)) {
            plan.apply_subqueries(|_| plan_err!("{UNSUPPORTED}"))?;
        }
        let LogicalPlan::Join(join) = &mut plan else { return Ok(Transformed::no(plan)) };
        join.null_aware = false;
        Ok(Transformed::yes(plan))
    });
    Ok(plain?.data)
}

/// A correlated subquery becomes a join by lifting its conditions to the top, past whatever stands above them.
fn check_correlated(subquery: &Subquery, is_value: bool) -> Result<()> {
    let check = |plan: &LogicalPlan| {
        let obstacle = match plan {
            LogicalPlan::Window(_) => "a window function",
            LogicalPlan::Limit(limit) if limit.skip.is_some() => "OFFSET",
            LogicalPlan::Aggregate(it) if matches!(it.group_expr[..], [Expr::GroupingSet(_)]) => "grouping sets",
            LogicalPlan::Aggregate(it) if it.group_expr.is_empty() && !is_value => {
                "an aggregate without GROUP BY under EXISTS, IN, ANY or ALL; compare with (SELECT ...) itself"
            }
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        if plan.exists(|below| Ok(below.contains_outer_reference()))? {
            return plan_err!("a subquery that names a column of the outer query cannot have {obstacle}");
        }
        Ok(TreeNodeRecursion::Continue)
    };
    subquery.subquery.apply(check).map(drop)
}

fn is_correlated(subquery: &Subquery) -> bool {
    !subquery.outer_ref_columns.is_empty()
}

fn first_column(plan: &LogicalPlan) -> Expr {
    Expr::Column(plan.schema().qualified_field(0).into())
}

fn spell_out_condition(condition: &mut Expr, schema: &DFSchema) -> Result<()> {
    if !condition.exists(|it| Ok(matches!(it, Expr::InSubquery(_))))? {
        return Ok(());
    }
    let spell = |part: Expr| match part {
        // Here an unknown drops the row, as a missing match does.
        Expr::InSubquery(InSubquery { negated: false, .. }) => Ok(part),
        _ => Ok(part.transform_up(|expr| with_unknown(expr, schema))?.data),
    };
    let parts = split_conjunction_owned(condition.clone()).into_iter().map(spell).collect::<Result<Vec<_>>>()?;
    *condition = conjunction(parts).unwrap_or(lit(true));
    Ok(())
}

/// `x IN s` with no match is unknown if `s` holds a NULL, or if `x` is NULL and `s` has any row.
fn with_unknown(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::InSubquery(test) = &expr else { return Ok(Transformed::no(expr)) };
    let (rows, member) = (&test.subquery.subquery, first_column(&test.subquery.subquery));
    if !test.expr.nullable(schema).unwrap_or(true) && !member.nullable(rows.schema())? {
        return Ok(Transformed::no(expr));
    }
    let (plan, is_null) = (LogicalPlanBuilder::from(rows.clone()), test.expr.clone().is_null());
    let is_unknown = if is_correlated(&test.subquery) {
        exists(plan.filter(member.is_null())?.build()?.into()).or(is_null.and(exists(rows.clone())))
    } else {
        let counts = [count(lit(1)).alias("all rows"), count(member).alias("known rows")];
        let (all, known) = (col("\"all rows\""), col("\"known rows\""));
        let doubt = when(all.clone().gt(known), lit(2)).when(all.gt(lit(0i64)), lit(1)).otherwise(lit(0))?;
        let doubt = plan.aggregate(Vec::<Expr>::new(), counts)?.project([doubt.alias("doubt")])?.build()?;
        (scalar_subquery(doubt.into()) + cast(is_null, DataType::Int32)).gt_eq(lit(2))
    };
    let found = Expr::InSubquery(InSubquery { negated: false, ..test.clone() });
    let answer = found.or(is_unknown.and(lit(ScalarValue::Boolean(None))));
    Ok(Transformed::yes(if test.negated { not(answer) } else { answer }))
}

/// A subquery that stands for a value becomes a join, which would repeat the outer row for each row past the first.
fn only_row(rows: &Arc<LogicalPlan>) -> Result<Expr> {
    let field = rows.schema().field(0);
    let check = |arguments: &[ColumnarValue]| {
        if arguments[1].to_array(1)?.as_primitive::<Int64Type>().iter().flatten().any(|count| count > 1) {
            return exec_err!("a subquery that stands for one value returned more than one row");
        }
        Ok(arguments[0].clone())
    };
    let (ty, check) = (field.data_type().clone(), Arc::new(check));
    let only = create_udf("only_row", vec![ty.clone(), DataType::Int64], ty, Volatility::Immutable, check);
    let totals = [first_value(first_column(rows), Vec::new()).alias("first row"), count(lit(1)).alias("all rows")];
    let value = only.call(vec![col("\"first row\""), col("\"all rows\"")]).alias(field.name());
    let plan = LogicalPlanBuilder::from(rows.clone()).limit(0, Some(2))?.aggregate(Vec::<Expr>::new(), totals)?;
    Ok(scalar_subquery(plan.project([value])?.build()?.into()))
}
