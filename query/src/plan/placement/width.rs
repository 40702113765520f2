//! How much text an operator's expressions make for each row.
//!
//! A long constant is copied into every row that it is joined to or selected with, and `repeat` can
//! make a long value of a short one. A query with such an expression gets batches of few rows.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, InListExpr, LikeExpr, Literal,
};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr};
use datafusion::physical_plan::aggregates::AggregateExec;

use super::join::Join;
use crate::exec::Plan;

/// Less than this for a row is left to the usual estimates.
const LONG_BYTES: f64 = 1024.0;

pub(super) struct Made {
    /// What one row takes while the operator works on it, beside its columns.
    pub row_bytes: f64,
    /// The size of a text in the operator's result.
    pub text_bytes: f64,
}

/// `text_bytes` is the estimated size of a text in the operator's input.
pub(super) fn of_operator(plan: &Plan, text_bytes: f64) -> Result<Made> {
    let mut values_bytes = 0.0;
    let mut longest_bytes: f64 = 0.0;
    let mut peak_bytes: f64 = 0.0;
    let mut operators = vec![plan];
    while let Some(operator) = operators.pop() {
        operator.apply_expressions(&mut |expr| {
            if !expr.is::<Column>() {
                let width = of_expr(expr, text_bytes);
                values_bytes += width.value_bytes;
                longest_bytes = longest_bytes.max(width.value_bytes);
                peak_bytes = peak_bytes.max(width.peak_bytes);
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        // The two phases of an aggregate are placed as one operator, and so is a tree of joins.
        let is_placed_with_it = |input: &&Plan| {
            (operator.is::<AggregateExec>() && input.is::<AggregateExec>())
                || Join::of(input).is_some()
        };
        operators.extend(operator.children().into_iter().filter(is_placed_with_it));
    }
    let if_long = |bytes: f64| if bytes >= LONG_BYTES { bytes } else { 0.0 };
    Ok(Made {
        row_bytes: if_long(peak_bytes.max(values_bytes)),
        text_bytes: text_bytes.max(if_long(longest_bytes)),
    })
}

struct Width {
    /// The size of the result, if that is text.
    value_bytes: f64,
    /// The most that any one step of the evaluation makes for each row.
    peak_bytes: f64,
    is_constant: bool,
}

fn of_expr(expr: &PhysicalExprRef, text_bytes: f64) -> Width {
    let operands = expr.children().into_iter();
    let operands: Vec<Width> = operands.map(|it| of_expr(it, text_bytes)).collect();
    let function = expr.downcast_ref::<ScalarFunctionExpr>();
    let operator = expr.downcast_ref::<BinaryExpr>().map(|it| *it.op());
    let sizes = operands.iter().map(|it| it.value_bytes);

    let value_bytes = if expr.is::<Column>() {
        text_bytes
    } else if let Some(literal) = expr.downcast_ref::<Literal>() {
        literal
            .value()
            .size()
            .saturating_sub(size_of::<ScalarValue>()) as f64
    } else if let Some(function) = function {
        of_call(function, &operands)
    } else if operator == Some(Operator::StringConcat) {
        sizes.sum()
    } else if expr.is::<CaseExpr>() || expr.is::<CastExpr>() {
        sizes.fold(0.0, f64::max)
    } else {
        0.0
    };
    let is_constant = !expr.is::<Column>()
        && !expr.is_volatile_node()
        && operands.iter().all(|it| it.is_constant);
    let mut peak_bytes = operands.iter().map(|it| it.peak_bytes).fold(0.0, f64::max);
    // A comparison reads a constant where it is. Anything else may copy it for each row.
    let compares = operator.is_some_and(|it| it != Operator::StringConcat)
        || expr.is::<InListExpr>()
        || expr.is::<LikeExpr>();
    if !is_constant && !compares && !operands.is_empty() {
        let constants = operands.iter().filter(|it| it.is_constant);
        let copied_bytes: f64 = constants.map(|it| it.value_bytes).sum();
        peak_bytes = peak_bytes.max(value_bytes).max(copied_bytes);
    }
    Width {
        value_bytes,
        peak_bytes,
        is_constant,
    }
}

fn of_call(call: &ScalarFunctionExpr, arguments: &[Width]) -> f64 {
    let ty = call.return_type();
    if !(ty.is_string() || ty.is_binary() || ty.is_nested()) {
        return 0.0;
    }
    let count = call
        .args()
        .get(1)
        .and_then(|it| it.downcast_ref::<Literal>());
    let sizes = arguments.iter().map(|it| it.value_bytes);
    match (call.name(), count.map(Literal::value)) {
        ("repeat", Some(&ScalarValue::Int64(Some(times)))) => {
            arguments[0].value_bytes * times.max(0) as f64
        }
        ("lpad" | "rpad", Some(&ScalarValue::Int64(Some(length)))) => length.max(0) as f64,
        ("concat" | "concat_ws", _) => sizes.sum(),
        _ => sizes.fold(0.0, f64::max),
    }
}
