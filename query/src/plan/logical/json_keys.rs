//! Has groups, DISTINCT and windows go by the values of JSON, and not by its text.

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::{Aggregate, Distinct, Expr, LogicalPlan};
use withy_model::Type;

use super::group_keys::group_by_sort_keys;
use super::rewrite::rewrite;
use crate::types::type_of;
use crate::values::{is_json, json_key, mark_choice, use_json_key};

/// It comes before subqueries are unnested, whose own groups must keep `1.0` and `1` apart.
pub(super) fn compare_by_value(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut has_new_marks = false;
    let keyed = plan.transform_up_with_subqueries(|plan| {
        let marked = rewrite(plan, |expr, schema| {
            expr.transform_up(|it| Ok(mark_choice(it, schema)))
        })?;
        has_new_marks |= marked.transformed;
        if !has_new_marks {
            return key_operator(marked.data);
        }
        Ok(Transformed::yes(
            key_operator(marked.data.recompute_schema()?)?.data,
        ))
    });
    Ok(keyed?.data)
}

fn key_operator(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let refusal = "json cannot be a key of grouping sets; take a part of it as text, with ->>";
    match plan {
        LogicalPlan::Distinct(Distinct::All(input))
            if input
                .schema()
                .fields()
                .iter()
                .any(|it| type_of(it) == Type::Json) =>
        {
            let keys = input
                .schema()
                .columns()
                .into_iter()
                .map(Expr::Column)
                .collect();
            key_operator(LogicalPlan::Aggregate(Aggregate::try_new(
                input,
                keys,
                Vec::new(),
            )?))
        }
        LogicalPlan::Distinct(Distinct::On(mut distinct)) => {
            let order = distinct
                .sort_expr
                .iter_mut()
                .flatten()
                .map(|it| &mut it.expr);
            let is_changed = use_keys(
                distinct.on_expr.iter_mut().chain(order),
                distinct.input.schema(),
            );
            Ok(Transformed::new_transformed(
                LogicalPlan::Distinct(Distinct::On(distinct)),
                is_changed,
            ))
        }
        LogicalPlan::Window(_) => rewrite(plan, |call, schema| {
            call.transform_up(|it| Ok(key_window(it, schema)))
        }),
        _ => group_by_sort_keys(plan, is_json, json_key, refusal),
    }
}

fn key_window(mut call: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let Expr::WindowFunction(window) = &mut call else {
        return Transformed::no(call);
    };
    let is_count_of_values = window.params.distinct && window.fun.name() == "count";
    let params = &mut window.params;
    let order = params.order_by.iter_mut().map(|it| &mut it.expr);
    let counted = params.args.iter_mut().filter(|_| is_count_of_values);
    let is_changed = use_keys(
        params.partition_by.iter_mut().chain(order).chain(counted),
        schema,
    );
    Transformed::new_transformed(call, is_changed)
}

/// Whether any of them is JSON.
fn use_keys<'a>(keys: impl Iterator<Item = &'a mut Expr>, schema: &DFSchema) -> bool {
    keys.map(|key| use_json_key(key, schema))
        .filter(|&it| it)
        .count()
        > 0
}
