//! Integer arithmetic and sums that fail where DataFusion's would wrap around.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Datum};
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType::{self, Decimal128, Decimal256, Float64, Int64};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ScalarUDF,
    Volatility, Window, binary_expr, cast, create_udf, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::rewrite::rewrite;
use crate::values;

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;
type Operation = (Operator, &'static str, Kernel);

const OPERATIONS: [Operation; 3] = [
    (Operator::Plus, "checked_add", numeric::add),
    (Operator::Minus, "checked_subtract", numeric::sub),
    (Operator::Multiply, "checked_multiply", numeric::mul),
];

fn function((_, name, kernel): Operation) -> ScalarUDF {
    let run = move |operands: &[ColumnarValue]| apply(&operands[0], &operands[1], kernel);
    create_udf(name, vec![Int64, Int64], Int64, Volatility::Immutable, Arc::new(run))
}

pub(super) fn functions() -> [ScalarUDF; 3] {
    OPERATIONS.map(function)
}

/// The operands and the operation, if `expr` is one on integers that can overflow.
fn arithmetic(expr: &Expr, schema: &DFSchema) -> Option<([Expr; 2], Operation)> {
    let (left, op, right) = match expr {
        Expr::BinaryExpr(BinaryExpr { left, op, right }) => (&**left, *op, &**right),
        Expr::Negative(operand) => (&lit(0i64), Operator::Minus, &**operand),
        _ => return None,
    };
    let operation = OPERATIONS.into_iter().find(|it| it.0 == op)?;
    let widened = |operand: &Expr| match operand.get_type(schema).ok()? {
        Int64 => Some(operand.clone()),
        other => other.is_integer().then(|| cast(operand.clone(), Int64)),
    };
    Some(([widened(left)?, widened(right)?], operation))
}

/// Rewrites one operation before the optimizer sees it: to 64 bits, and checked if the optimizer would work it out.
pub(super) fn check_constant(expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let Some(([left, right], operation)) = arithmetic(&expr, schema) else { return Transformed::no(expr) };
    let value = || {
        let [left, right] = [&left, &right].map(|operand| operand.as_literal()?.to_scalar().ok());
        ScalarValue::try_from_array(&operation.2(&left?, &right?).ok()?, 0).ok()
    };
    let checked = match value() {
        Some(value) => lit(value),
        None if expr.any_column_refs() || expr.contains_outer() => binary_expr(left, operation.0, right),
        None => function(operation).call(vec![left, right]),
    };
    let is_changed = checked != expr;
    Transformed::new_transformed(checked, is_changed)
}

/// Checks the operations that are left in an optimized plan.
pub(super) fn check_all(plan: LogicalPlan) -> Result<LogicalPlan> {
    let check = |expr: Expr, schema: &DFSchema| match arithmetic(&expr, schema) {
        Some((operands, operation)) if expr.get_type(schema)? == Int64 => {
            Ok(Transformed::yes(function(operation).call(operands.into())))
        }
        _ => Ok(Transformed::no(expr)),
    };
    Ok(plan.transform_up(|plan| rewrite(plan, |expr, schema| expr.transform_down(|expr| check(expr, schema))))?.data)
}

/// Works out each total in a type that gets it right, and turns it back. The plan must be optimized.
pub(super) fn widen_sums(plan: LogicalPlan) -> Result<LogicalPlan> {
    let widened = plan.transform_up(|plan| {
        let (wide, total_count) = match &plan {
            LogicalPlan::Aggregate(Aggregate { input, group_expr, aggr_expr, .. }) => {
                let totals = widen(aggr_expr, input.schema())?;
                let wide = Aggregate::try_new(input.clone(), group_expr.clone(), totals)?;
                (LogicalPlan::Aggregate(wide), aggr_expr.len())
            }
            LogicalPlan::Window(Window { input, window_expr, .. }) => {
                let wide = Window::try_new(widen(window_expr, input.schema())?, input.clone())?;
                (LogicalPlan::Window(wide), window_expr.len())
            }
            _ => return Ok(Transformed::no(plan)),
        };
        let first_total = plan.schema().fields().len() - total_count;
        let has_float = plan.schema().fields().iter().skip(first_total).any(|field| *field.data_type() == Float64);
        if !has_float && wide.schema().logically_equivalent_names_and_types(plan.schema()) {
            return Ok(Transformed::no(plan));
        }
        let mut columns = Vec::new();
        for ((table, field), column) in plan.schema().iter().zip(wide.schema().columns()) {
            let column = Expr::Column(column);
            let is_total = columns.len() >= first_total;
            let restored = match field.data_type() {
                Float64 if is_total => values::restore_float(column, wide.schema()),
                ty if column.get_type(wide.schema())? == *ty => column,
                ty => values::fitted(column, ty)?,
            };
            columns.push(restored.alias_qualified(table.cloned(), field.name()));
        }
        Ok(Transformed::yes(LogicalPlan::Projection(Projection::try_new(columns, Arc::new(wide))?)))
    });
    Ok(widened?.data)
}

/// Where values of `ty` must be added up. With at most 24 digits, 128 bits last for 10^14 rows.
fn wider(ty: DataType) -> Option<DataType> {
    match ty {
        Int64 => Some(Decimal128(28, 0)),
        Decimal128(digits @ 25.., scale) => Some(Decimal256(digits, scale)),
        _ => None,
    }
}

fn widen(totals: &[Expr], schema: &DFSchema) -> Result<Vec<Expr>> {
    let widen = |mut expr: Expr| {
        let arguments = match &mut expr {
            Expr::AggregateFunction(it) if it.func.name() == "sum" => &mut it.params.args[..],
            Expr::WindowFunction(it) if matches!(&it.fun, WindowFunctionDefinition::AggregateUDF(f) if f.name() == "sum") => {
                &mut it.params.args[..]
            }
            _ => &mut [],
        };
        let Some(ty) = arguments.first().and_then(|it| wider(it.get_type(schema).ok()?)) else {
            return Ok(values::float_total(expr, schema));
        };
        arguments[0] = cast(arguments[0].clone(), ty);
        // DataFusion slides a sum of distinct values only as 64 bits that wrap.
        if let Expr::WindowFunction(it) = &expr
            && it.params.distinct
            && !it.params.window_frame.is_ever_expanding()
        {
            return plan_err!("the window of a sum(DISTINCT ...) must start at UNBOUNDED PRECEDING");
        }
        Ok(Transformed::yes(expr))
    };
    totals.iter().map(|total| Ok(total.clone().transform_up(widen)?.data)).collect()
}
