//! Comparing decimals with floats, and dates with timestamps.
//!
//! DataFusion would turn the float into a decimal of 15 places, which fails for large ones and is inexact for many
//! that were typed as `1234.56`. Here such a literal becomes the decimal that it spells, and a decimal that is compared
//! with any other float becomes a float. Dates become microseconds, since DataFusion's nanoseconds end in 2262.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, Operator, cast, lit};
use withy_model::{Decimal, Type, limits};

use super::check_constant;
use super::rewrite::rewrite;
use crate::types::{arrow_type, precision_of};

/// It also readies integer arithmetic for the optimizer, with [`check_constant`].
pub(super) fn align(plan: LogicalPlan) -> Result<LogicalPlan> {
    let aligned = plan.transform_up_with_subqueries(|mut plan| {
        let schema = merge_schema(&plan.inputs());
        if let LogicalPlan::Join(join) = &mut plan {
            for (left, right) in &mut join.on {
                align_operands(vec![left, right], &schema);
            }
        }
        rewrite(plan, |expr, schema| {
            expr.transform_up(|mut expr| {
                let is_changed = align_operands(compared(&mut expr), schema);
                Transformed::new_transformed(expr, is_changed).transform_data(|expr| Ok(check_constant(expr, schema)))
            })
        })
    });
    Ok(aligned?.data)
}

fn compared(expr: &mut Expr) -> Vec<&mut Expr> {
    use Operator::*;
    match expr {
        Expr::BinaryExpr(it)
            if matches!(it.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            vec![&mut it.left, &mut it.right]
        }
        Expr::Between(it) => vec![&mut it.expr, &mut it.low, &mut it.high],
        Expr::InList(it) => it.list.iter_mut().chain([&mut *it.expr]).collect(),
        _ => Vec::new(),
    }
}

fn as_decimal(expr: &Expr) -> Option<Expr> {
    let Some(ScalarValue::Float64(Some(float))) = expr.as_literal() else { return None };
    let decimal @ Decimal { units, scale } = Decimal::parse(&float.to_string())?;
    let digits = precision_of(decimal);
    (digits <= limits::DECIMAL_DIGITS).then(|| lit(ScalarValue::Decimal128(Some(units), digits, scale as i8)))
}

/// Returns whether it changed any.
fn align_operands(operands: Vec<&mut Expr>, schema: &DFSchema) -> bool {
    let (mut decimals, mut floats, mut dates, mut times) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for operand in operands {
        match operand.get_type(schema) {
            Ok(DataType::Decimal128(..)) => decimals.push(operand),
            Ok(DataType::Float64) => floats.push(operand),
            Ok(DataType::Date32) => dates.push(operand),
            Ok(DataType::Timestamp(..)) => times.push(operand),
            _ => {}
        }
    }
    if !dates.is_empty() && !times.is_empty() {
        dates.into_iter().chain(times).for_each(|it| *it = cast(it.clone(), arrow_type(Type::Timestamp)));
        return true;
    }
    if decimals.is_empty() || floats.is_empty() {
        return false;
    }
    // Sums of literals, such as 0.06 - 0.01, are meant as decimals too, and rounding to 15 places makes them so.
    let is_sum =
        |expr: &Expr| !expr.exists(|it| Ok(!matches!(it, Expr::BinaryExpr(_) | Expr::Literal(..)))).unwrap_or(true);
    if floats.iter().all(|float| if float.as_literal().is_some() { as_decimal(float).is_some() } else { is_sum(float) })
    {
        floats.into_iter().for_each(|float| *float = as_decimal(float).unwrap_or_else(|| float.clone()));
    } else {
        decimals.into_iter().for_each(|decimal| *decimal = cast(decimal.clone(), DataType::Float64));
    }
    true
}
