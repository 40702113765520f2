//! Keeping DataFusion's shortcuts from changing an answer. These run once its analyzer has put the casts in.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, StringArray};
use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Float64Type};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::functions::core::expr_fn::nullif;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, ScalarUDF, Volatility, cast, create_udf, lit,
};

use super::guards::is_fallible;
use super::rewrite::rewrite;
use crate::values;

pub(super) fn guard(plan: LogicalPlan) -> Result<LogicalPlan> {
    let guarded = plan.transform_up_with_subqueries(|plan| {
        let is_condition = matches!(plan, LogicalPlan::Filter(_) | LogicalPlan::Join(_));
        let is_sort = matches!(plan, LogicalPlan::Sort(_));
        rewrite(plan, |expr, schema| {
            let mut guarded = guard_expr(expr, is_condition, schema)?;
            if is_condition {
                guarded = guarded.transform_data(|expr| hide_fallible(expr, schema))?;
            }
            guarded.transform_data(|expr| values::compare_floats(expr, is_sort, schema))
        })
    });
    Ok(guarded?.data)
}

/// The shortest text that gives the float back.
pub(super) fn float_text() -> ScalarUDF {
    let spell = |floats: &[ColumnarValue]| {
        let floats = floats[0].to_array(1)?;
        let texts = floats.as_primitive::<Float64Type>().iter().map(|float| Some(float?.to_string()));
        Ok(ColumnarValue::Array(Arc::new(texts.collect::<StringArray>())))
    };
    create_udf("float_text", vec![DataType::Float64], DataType::Utf8, Volatility::Immutable, Arc::new(spell))
}

/// The same value, in a form that the optimizer does not look into.
fn hidden(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let null = ScalarValue::try_from(expr.get_type(schema)?)?;
    Ok(Transformed::yes(nullif(expr, lit(null))))
}

/// The optimizer moves the parts of a condition that look cheap to the front, where nothing protects them.
fn hide_fallible(condition: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    condition.transform_up(|it| if is_fallible(&it, schema) { hidden(it, schema) } else { Ok(Transformed::no(it)) })
}

/// `is_condition` says that an unknown counts the same as false here.
pub(crate) fn guard_expr(expr: Expr, is_condition: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    use DataType::{Decimal128, Float64, Timestamp};
    let is_link = matches!(expr, Expr::BinaryExpr(BinaryExpr { op: Operator::And | Operator::Or, .. }));
    let expr = expr.map_children(|operand| guard_expr(operand, is_condition && is_link, schema))?;
    expr.transform_data(|mut expr| {
        let is_attempt = matches!(expr, Expr::TryCast(_));
        let (operand, target) = match &mut expr {
            // The optimizer merges lists on one column as sets, which forgets NULL.
            Expr::InList(it) => {
                let has_null = it.list.iter().any(|item| item.nullable(schema).unwrap_or(true));
                return if it.negated || has_null || !is_condition {
                    hidden(expr, schema)
                } else {
                    Ok(Transformed::no(expr))
                };
            }
            Expr::SimilarTo(it) => return values::similar_to(it, schema).map(Transformed::yes),
            Expr::Cast(it) => (&mut it.expr, it.field.data_type().clone()),
            Expr::TryCast(it) => (&mut it.expr, it.field.data_type().clone()),
            _ => return Ok(Transformed::no(expr)),
        };
        if let Some(literal) =
            values::read_timestamp(operand, &target).or_else(|| values::nearest_float(operand, &target))
        {
            return Ok(Transformed::yes(literal));
        }
        match (operand.get_type(schema).ok(), target) {
            // Arrow multiplies the float by a power of ten, which invents digits.
            (Some(Float64), Decimal128(..)) => {
                **operand = float_text().call(vec![Expr::clone(operand)]);
                Ok(Transformed::yes(expr))
            }
            // Arrow cuts off the fraction, where PostgreSQL rounds.
            (Some(Decimal128(_, 1..)), to) if to.is_integer() => {
                **operand = cast(Expr::clone(operand), Decimal128(DECIMAL128_MAX_PRECISION, 0));
                hidden(expr, schema)
            }
            (Some(from), to) if from.is_floating() && to.is_integer() => {
                **operand = values::round_even().call(vec![cast(Expr::clone(operand), Float64)]);
                Ok(Transformed::yes(expr))
            }
            // The optimizer takes a cast out of a comparison even if the cast drops digits.
            (Some(Decimal128(_, from)), Decimal128(_, to)) if to < from => hidden(expr, schema),
            (Some(Timestamp(from, _)), Timestamp(to, _)) if to != from => hidden(expr, schema),
            // It also forgets that a value which does not fit gives an error, or NULL.
            (Some(from), to) if is_narrower_integer(&to, &from) => hidden(expr, schema),
            (_, to) if is_attempt && to.is_primitive() => hidden(expr, schema),
            _ => Ok(Transformed::no(expr)),
        }
    })
}

fn is_narrower_integer(one: &DataType, other: &DataType) -> bool {
    one.is_integer() && other.is_integer() && one.primitive_width() < other.primitive_width()
}
