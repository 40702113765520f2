//! Has groups, DISTINCT and windows go by the values of JSON, and not by its text.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::error::Result;
use datafusion::functions_window::expr_fn::first_value;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprFunctionExt, LogicalPlan, LogicalPlanBuilder,
};
use withy_model::Type;

use super::group_keys::group_by_sort_keys;
use super::rewrite::rewrite;
use super::totals::project;
use crate::types::type_of;
use crate::values::{is_json, json_key, mark_choice, use_json_key};

/// It comes before subqueries are unnested, whose own groups must keep `1.0` and `1` apart.
pub(super) fn compare_by_value(plan: LogicalPlan) -> Result<LogicalPlan> {
    let mut is_changed = false;
    let keyed = plan.transform_up_with_subqueries(|plan| {
        let marked = rewrite(plan, |expr, schema| {
            expr.transform_up(|it| Ok(mark_choice(it, schema)))
        })?;
        is_changed |= marked.transformed;
        let plan = if is_changed {
            marked.data.recompute_schema()?
        } else {
            marked.data
        };
        let keyed = key_operator(plan)?;
        is_changed |= keyed.transformed;
        Ok(Transformed::new_transformed(keyed.data, is_changed))
    });
    Ok(keyed?.data)
}

fn key_operator(plan: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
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
        LogicalPlan::Aggregate(ref totals)
            if matches!(totals.group_expr[..], [Expr::GroupingSet(_)]) =>
        {
            Ok(spell_keys_alike(totals)?.map_or(Transformed::no(plan), Transformed::yes))
        }
        _ => group_by_sort_keys(plan, is_json, json_key),
    }
}

/// Has grouping sets go by one spelling of each JSON value, which a window picks. `None` if no key is JSON.
fn spell_keys_alike(totals: &Aggregate) -> Result<Option<LogicalPlan>> {
    let mut keys = grouping_set_to_exprlist(&totals.group_expr)?;
    keys.retain(|it| is_json(it, totals.input.schema()));
    if keys.is_empty() {
        return Ok(None);
    }
    let name = |place: usize| format!("spelled key {place}");
    let mut rows = LogicalPlanBuilder::from(totals.input.clone());
    for (place, &key) in keys.iter().enumerate() {
        let value = key.clone().unalias();
        let first = first_value(value.clone())
            .partition_by(vec![json_key(value)])
            .build()?;
        rows = rows.window([first.alias(name(place))])?;
    }
    let replace = |expr: Expr| {
        Ok(match keys.iter().position(|&key| *key == expr) {
            Some(place) => Transformed::yes(Expr::Column(Column::from_name(name(place)))),
            None => Transformed::no(expr),
        })
    };
    let in_grouping = |call: Expr| match &call {
        Expr::AggregateFunction(it) if it.func.name() == "grouping" => call.map_children(replace),
        _ => Ok(Transformed::no(call)),
    };
    let sets = totals.group_expr[0].clone().map_children(replace)?.data;
    let calls = totals
        .aggr_expr
        .iter()
        .map(|it| Ok(it.clone().transform_up(in_grouping)?.data));
    let groups = Aggregate::try_new(
        rows.build()?.into(),
        vec![sets],
        calls.collect::<Result<_>>()?,
    )?;
    // The sets' own column goes once `grouping` is resolved, so nothing may name it.
    let shown = |schema: &DFSchema| {
        Vec::from_iter(
            schema
                .columns()
                .into_iter()
                .filter(|it| it.name != Aggregate::INTERNAL_GROUPING_ID),
        )
    };
    let items = shown(&groups.schema)
        .into_iter()
        .map(Expr::Column)
        .collect();
    project(LogicalPlan::Aggregate(groups), items, shown(&totals.schema)).map(Some)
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
