//! PostgreSQL's ordering of floats: -0 equals 0, and NaN equals itself and is greater than every
//! other float.
//!
//! Arrow compares the bits instead. A stored NaN has the bits that sort last, but a computed one
//! may have its sign bit set, so each is made canonical where it is computed. A zero keeps its
//! sign, except as an operand that DataFusion hashes or sorts by its bits. Its comparisons, joins
//! and groups take the two zeros for equal already.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::DataType::{Float64, Int64};
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature,
};

use super::aggregates;
use super::numbers::is_checked;
use super::udf::function;

const PLAIN_NAN: &str = "plain_nan";
const FLOAT_KEY: &str = "float_key";

pub(super) fn functions() -> Vec<ScalarUDF> {
    vec![plain_nan(), float_key(), float_rank(), float_of_rank()]
}

fn map_floats(call: &ScalarFunctionArgs, change: impl Fn(f64) -> f64) -> Result<ColumnarValue> {
    let floats = call.args[0].to_array(1)?;
    Ok(ColumnarValue::Array(Arc::new(
        floats
            .as_primitive::<Float64Type>()
            .unary::<_, Float64Type>(change),
    )))
}

pub(super) fn canonical_nan(float: f64) -> f64 {
    if float.is_nan() { f64::NAN } else { float }
}

/// Maps floats that PostgreSQL takes for equal to the same bits.
pub(super) fn normalize_float(float: f64) -> f64 {
    if float == 0.0 {
        0.0
    } else {
        canonical_nan(float)
    }
}

fn plain_nan() -> ScalarUDF {
    function(
        PLAIN_NAN,
        TypeSignature::Exact(vec![Float64]),
        |_| Ok(Float64),
        |call| map_floats(&call, canonical_nan),
    )
}

fn float_key() -> ScalarUDF {
    function(
        FLOAT_KEY,
        TypeSignature::Exact(vec![Float64]),
        |_| Ok(Float64),
        |call| map_floats(&call, normalize_float),
    )
}

/// Turns a float's bits into an integer that sorts as the float does. It is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn float_rank() -> ScalarUDF {
    fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let floats = call.args[0].to_array(1)?;
        let rank = |float: f64| flip_negative(canonical_nan(float).to_bits() as i64);
        Ok(ColumnarValue::Array(Arc::new(
            floats
                .as_primitive::<Float64Type>()
                .unary::<_, Int64Type>(rank),
        )))
    }
    function(
        "float_rank",
        TypeSignature::Exact(vec![Float64]),
        |_| Ok(Int64),
        run,
    )
}

fn float_of_rank() -> ScalarUDF {
    fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ranks = call.args[0].to_array(1)?;
        let float = |rank: i64| f64::from_bits(flip_negative(rank) as u64);
        Ok(ColumnarValue::Array(Arc::new(
            ranks
                .as_primitive::<Int64Type>()
                .unary::<_, Float64Type>(float),
        )))
    }
    function(
        "float_of_rank",
        TypeSignature::Exact(vec![Int64]),
        |_| Ok(Float64),
        run,
    )
}

fn is_float(expr: &Expr, schema: &DFSchema) -> bool {
    expr.get_type(schema).is_ok_and(|it| it == Float64)
}

fn operand_of<'a>(expr: &'a Expr, name: &str) -> Option<&'a Expr> {
    match expr {
        Expr::ScalarFunction(call) if call.func.name() == name => call.args.first(),
        _ => None,
    }
}

/// The argument of `expr` if that is a call of `float_key`, and otherwise `expr` itself.
pub(crate) fn float_key_operand(expr: &Expr) -> &Expr {
    operand_of(expr, FLOAT_KEY).unwrap_or(expr)
}

/// Adds the calls that normalize NaN and -0 throughout `expr`, whose casts must all be in place.
pub(crate) fn compare_floats(expr: Expr, schema: &DFSchema) -> Result<Expr> {
    Ok(expr.transform_up(|expr| normalize_node(expr, schema))?.data)
}

/// Wraps `expr` in `float_key` if it is a float. Returns whether it did.
pub(super) fn wrap_in_float_key(expr: &mut Expr, schema: &DFSchema) -> bool {
    let is_changed = is_float(expr, schema);
    if is_changed {
        *expr = float_key().call(vec![std::mem::take(expr).unalias()]);
    }
    is_changed
}

fn normalize_node(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut is_changed = false;
    for operand in matched_by_bits(&mut expr) {
        is_changed |= wrap_in_float_key(operand, schema);
    }
    if may_make_nan(&expr) && is_float(&expr, schema) {
        return Ok(Transformed::yes(plain_nan().call(vec![expr])));
    }
    Ok(Transformed::new_transformed(expr, is_changed))
}

/// The operands of `expr` that DataFusion hashes or sorts by their bits.
fn matched_by_bits(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::InList(it) => it.list.iter_mut().chain([&mut *it.expr]).collect(),
        Expr::Case(it) if it.expr.is_some() => it
            .when_then_expr
            .iter_mut()
            .map(|(when, _)| &mut **when)
            .chain(it.expr.as_deref_mut())
            .collect(),
        Expr::AggregateFunction(it) if it.params.distinct => it
            .params
            .order_by
            .iter_mut()
            .map(|sort| &mut sort.expr)
            .chain(&mut it.params.args)
            .collect(),
        Expr::WindowFunction(it) => {
            let call = &mut it.params;
            let mut keys: Vec<&mut Expr> = call.partition_by.iter_mut().collect();
            keys.extend(call.order_by.iter_mut().map(|sort| &mut sort.expr));
            if call.distinct {
                keys.extend(&mut call.args);
            }
            keys
        }
        _ => Vec::new(),
    }
}

/// Whether `expr` may give a NaN that is not canonical.
fn may_make_nan(expr: &Expr) -> bool {
    match expr {
        Expr::ScalarFunction(call) => {
            !is_checked(call.name()) && !matches!(call.name(), FLOAT_KEY | PLAIN_NAN)
        }
        Expr::Negative(_) => true,
        _ => false,
    }
}

/// Rewrites an aggregate or window call that DataFusion gets wrong for floats. The result of the
/// call must go through [`restore_float`].
pub(crate) fn rewrite_float_aggregate(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_of_floats = |arguments: &[Expr]| matches!(arguments, [only] if is_float(only, schema));
    match &mut expr {
        // With GROUP BY, DataFusion's `min` and `max` ignore NaN and start from the largest finite
        // float. Integers that sort as the floats do have neither problem.
        Expr::AggregateFunction(it)
            if matches!(it.func.name(), "min" | "max") && is_of_floats(&it.params.args) =>
        {
            it.params.args = vec![float_rank().call(std::mem::take(&mut it.params.args))];
            Transformed::yes(expr)
        }
        Expr::WindowFunction(it) if is_of_floats(&it.params.args) => {
            let slides = !it.params.distinct && !it.params.window_frame.is_ever_expanding();
            match aggregates::sliding_replacement(it.fun.name()).filter(|_| slides) {
                Some(replacement) => {
                    it.fun = WindowFunctionDefinition::AggregateUDF(Arc::new(replacement));
                    Transformed::yes(expr)
                }
                None => Transformed::no(expr),
            }
        }
        _ => Transformed::no(expr),
    }
}

/// Undoes [`rewrite_float_aggregate`] on `result`, an output column of an aggregate or a window:
/// turns a rank back into its float, or makes a NaN canonical.
pub(crate) fn restore_float(result: Expr, schema: &DFSchema) -> Expr {
    if is_float(&result, schema) {
        plain_nan().call(vec![result])
    } else {
        float_of_rank().call(vec![result])
    }
}
