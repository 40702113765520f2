//! Adding, subtracting and multiplying decimals whose units fit 64 bits, as nearly all do.
//!
//! No such result can overflow 128 bits, so a batch needs no check for each row. One that has a
//! longer value is left to Arrow, whose results these equal.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Datum, Decimal128Array};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::DataType::{self, Decimal128};
use datafusion::arrow::datatypes::Decimal128Type;
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, TypeSignature, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::super::udf::function;

/// 10 to this power fits 64 bits.
const MOST_PLACES_ADDED: i8 = 18;

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    let operators = [Operator::Plus, Operator::Minus, Operator::Multiply];
    operators.into_iter().filter_map(function_of)
}

/// Its third argument is a sample of its result's type.
fn function_of(op: Operator) -> Option<ScalarUDF> {
    let make = |name, run| {
        function(
            name,
            TypeSignature::Any(3),
            |types| Ok(types[2].clone()),
            run,
        )
    };
    Some(match op {
        Operator::Plus => make("decimal_add", |call| sum(&call, 1, numeric::add)),
        Operator::Minus => make("decimal_subtract", |call| sum(&call, -1, numeric::sub)),
        Operator::Multiply => make("decimal_multiply", |call| {
            combine(&call, numeric::mul, |one, other| {
                i128::from(one) * i128::from(other)
            })
        }),
        _ => return None,
    })
}

/// Replaces `+`, `-` or `*` of two decimals by its function here.
pub(crate) fn lower_decimal_operator(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let Expr::BinaryExpr(operation) = &expr else {
        return Ok(Transformed::no(expr));
    };
    let places_of = |operand: &Expr| places(&operand.get_type(schema).ok()?);
    let operands = || places_of(&operation.left).zip(places_of(&operation.right));
    match function_of(operation.op).and_then(|function| Some((function, operands()?))) {
        Some((function, (one, other))) if (one - other).abs() <= MOST_PLACES_ADDED => {
            let sample = lit(ScalarValue::new_default(&expr.get_type(schema)?)?);
            let operands = vec![*operation.left.clone(), *operation.right.clone(), sample];
            Ok(Transformed::yes(function.call(operands)))
        }
        _ => Ok(Transformed::no(expr)),
    }
}

fn places(ty: &DataType) -> Option<i8> {
    match *ty {
        Decimal128(_, places @ 0..) => Some(places),
        _ => None,
    }
}

type Kernel = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

fn sum(call: &ScalarFunctionArgs, sign: i64, otherwise: Kernel) -> Result<ColumnarValue> {
    let [one, other] = [0, 1].map(|it| places(&call.args[it].data_type()).unwrap_or(0));
    let one_factor = 10_i64.pow((other - one).max(0) as u32);
    let other_factor = sign * 10_i64.pow((one - other).max(0) as u32);
    combine(call, otherwise, |one, other| {
        i128::from(one) * i128::from(one_factor) + i128::from(other) * i128::from(other_factor)
    })
}

fn combine(
    call: &ScalarFunctionArgs,
    otherwise: Kernel,
    work: impl Fn(i64, i64) -> i128,
) -> Result<ColumnarValue> {
    let left = call.args[0].to_array(1)?;
    let right = call.args[1].to_array(1)?;
    let left = left.as_primitive::<Decimal128Type>();
    let right = right.as_primitive::<Decimal128Type>();
    let mut are_short = true;
    let mut row = |&one: &i128, &other: &i128| {
        are_short &= i128::from(one as i64) == one && i128::from(other as i64) == other;
        work(one as i64, other as i64)
    };
    let (units, nulls): (Vec<i128>, _) = match (&left.values()[..], &right.values()[..]) {
        (ones, others) if ones.len() == others.len() => (
            ones.iter().zip(others).map(|(a, b)| row(a, b)).collect(),
            NullBuffer::union(left.nulls(), right.nulls()),
        ),
        ([one], others) if left.is_valid(0) => (
            others.iter().map(|it| row(one, it)).collect(),
            right.nulls().cloned(),
        ),
        (ones, [other]) if right.is_valid(0) => (
            ones.iter().map(|it| row(it, other)).collect(),
            left.nulls().cloned(),
        ),
        _ => return apply(&call.args[0], &call.args[1], otherwise),
    };
    if !are_short {
        return apply(&call.args[0], &call.args[1], otherwise);
    }
    let result =
        Decimal128Array::new(units.into(), nulls).with_data_type(call.return_type().clone());
    Ok(ColumnarValue::Array(Arc::new(result)))
}
