//! Floats compare as in PostgreSQL: -0 equals 0, and NaN equals itself and is greater than any other.
//!
//! Arrow compares their bits. A stored NaN has the bits that sort last, but one that is computed may have its sign set,
//! so each is mended where it is made. A zero keeps its sign, and loses it only where DataFusion would tell the two
//! apart: its comparisons, joins and groups do not.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, Float64Array};
use datafusion::arrow::datatypes::DataType::{Float64, Int64};
use datafusion::arrow::datatypes::{Float64Type, Int64Type};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{ScalarFunction, WindowFunctionDefinition};
use datafusion::logical_expr::{
    Cast, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TryCast, TypeSignature,
};

use super::function::function;
use super::sliding;

const PLAIN_NAN: &str = "plain_nan";
const FLOAT_KEY: &str = "float_key";

pub(super) fn functions() -> [ScalarUDF; 6] {
    [plain_nan(), float_key(), float_nullif(), float_rank(), float_of_rank(), round_even()]
}

fn map_floats(call: &ScalarFunctionArgs, change: impl Fn(f64) -> f64) -> Result<ColumnarValue> {
    let floats = call.args[0].to_array(1)?;
    Ok(ColumnarValue::Array(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Float64Type>(change))))
}

fn with_plain_nan(float: f64) -> f64 {
    if float.is_nan() { f64::NAN } else { float }
}

/// Equal floats have keys with the same bits.
fn key_of(float: f64) -> f64 {
    if float == 0.0 { 0.0 } else { with_plain_nan(float) }
}

fn plain_nan() -> ScalarUDF {
    function(PLAIN_NAN, TypeSignature::Exact(vec![Float64]), |_| Ok(Float64), |call| map_floats(&call, with_plain_nan))
}

fn float_key() -> ScalarUDF {
    function(FLOAT_KEY, TypeSignature::Exact(vec![Float64]), |_| Ok(Float64), |call| map_floats(&call, key_of))
}

/// Rounds to a whole number, and a half to the even one.
pub(crate) fn round_even() -> ScalarUDF {
    let takes = TypeSignature::Exact(vec![Float64]);
    function("round_even", takes, |_| Ok(Float64), |call| map_floats(&call, f64::round_ties_even))
}

/// Its third argument is NULL, which tells the planner that its result can be.
fn float_nullif() -> ScalarUDF {
    fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(&call.args)?;
        let pairs = arrays[0].as_primitive::<Float64Type>().iter().zip(arrays[1].as_primitive::<Float64Type>());
        let bits = |float: Option<f64>| float.map(|it| key_of(it).to_bits());
        let kept: Float64Array = pairs.map(|(one, other)| one.filter(|_| bits(one) != bits(other))).collect();
        Ok(ColumnarValue::Array(Arc::new(kept)))
    }
    function("float_nullif", TypeSignature::Exact(vec![Float64; 3]), |_| Ok(Float64), run)
}

/// Turns a float's bits into an integer that sorts as the float does, and back.
fn flip_negative(bits: i64) -> i64 {
    if bits < 0 { bits ^ i64::MAX } else { bits }
}

fn float_rank() -> ScalarUDF {
    fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let floats = call.args[0].to_array(1)?;
        let rank = |float: f64| flip_negative(with_plain_nan(float).to_bits() as i64);
        Ok(ColumnarValue::Array(Arc::new(floats.as_primitive::<Float64Type>().unary::<_, Int64Type>(rank))))
    }
    function("float_rank", TypeSignature::Exact(vec![Float64]), |_| Ok(Int64), run)
}

fn float_of_rank() -> ScalarUDF {
    fn run(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ranks = call.args[0].to_array(1)?;
        let float = |rank: i64| f64::from_bits(flip_negative(rank) as u64);
        Ok(ColumnarValue::Array(Arc::new(ranks.as_primitive::<Int64Type>().unary::<_, Float64Type>(float))))
    }
    function("float_of_rank", TypeSignature::Exact(vec![Int64]), |_| Ok(Float64), run)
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

/// What `expr` stands for in a comparison.
pub(crate) fn float_key_operand(expr: &Expr) -> &Expr {
    operand_of(expr, FLOAT_KEY).unwrap_or(expr)
}

/// Mends an expression whose casts are all in place. `is_sorted` says that it is itself a key of ORDER BY.
pub(crate) fn compare_floats(expr: Expr, is_sorted: bool, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut mended = expr.transform_up(|expr| mend(expr, schema))?;
    if is_sorted {
        mended.transformed |= make_key(&mut mended.data, schema);
    }
    Ok(mended)
}

/// Returns whether `expr` is a float.
fn make_key(expr: &mut Expr, schema: &DFSchema) -> bool {
    let is_changed = is_float(expr, schema);
    if is_changed {
        *expr = float_key().call(vec![std::mem::take(expr).unalias()]);
    }
    is_changed
}

fn mend(mut expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let mut is_changed = false;
    for operand in matched_by_bits(&mut expr) {
        is_changed |= make_key(operand, schema);
    }
    if !(may_make_nan(&expr, schema) && is_float(&expr, schema)) {
        return Ok(Transformed::new_transformed(expr, is_changed));
    }
    let unmended = |operand: Expr| Ok(Transformed::yes(operand_of(&operand, PLAIN_NAN).cloned().unwrap_or(operand)));
    let made = match expr {
        // Once is enough for a chain of operators.
        Expr::BinaryExpr(_) | Expr::Negative(_) => expr.map_children(unmended)?.data,
        Expr::ScalarFunction(ScalarFunction { func, mut args }) if func.name() == "nullif" => {
            args.push(Expr::Literal(None::<f64>.into(), None));
            float_nullif().call(args)
        }
        other => other,
    };
    Ok(Transformed::yes(plain_nan().call(vec![made])))
}

/// The operands that DataFusion hashes or sorts as they are.
fn matched_by_bits(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::InList(it) => it.list.iter_mut().chain([&mut *it.expr]).collect(),
        Expr::Case(it) if it.expr.is_some() => {
            it.when_then_expr.iter_mut().map(|(when, _)| &mut **when).chain(it.expr.as_deref_mut()).collect()
        }
        Expr::AggregateFunction(it) if it.params.distinct => {
            it.params.order_by.iter_mut().map(|sort| &mut sort.expr).chain(&mut it.params.args).collect()
        }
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

fn may_make_nan(expr: &Expr, schema: &DFSchema) -> bool {
    match expr {
        Expr::BinaryExpr(it) => it.op.is_numerical_operators(),
        Expr::Negative(_) | Expr::ScalarFunction(_) => true,
        Expr::Cast(Cast { expr, .. }) | Expr::TryCast(TryCast { expr, .. }) => {
            expr.get_type(schema).is_ok_and(|it| it.is_string() || it.is_floating())
        }
        _ => false,
    }
}

/// Replaces an aggregate that DataFusion gets wrong for floats. Its result must go through [`restore_float`].
pub(crate) fn float_total(mut expr: Expr, schema: &DFSchema) -> Transformed<Expr> {
    let is_of_floats = |arguments: &[Expr]| matches!(arguments, [only] if is_float(only, schema));
    match &mut expr {
        // In groups, DataFusion's forget NaN and start from the largest finite float.
        Expr::AggregateFunction(it) if matches!(it.func.name(), "min" | "max") && is_of_floats(&it.params.args) => {
            it.params.args = vec![float_rank().call(std::mem::take(&mut it.params.args))];
            Transformed::yes(expr)
        }
        Expr::WindowFunction(it) if is_of_floats(&it.params.args) => {
            let slides = !it.params.distinct && !it.params.window_frame.is_ever_expanding();
            match sliding::instead_of(it.fun.name()).filter(|_| slides) {
                Some(own) => {
                    it.fun = WindowFunctionDefinition::AggregateUDF(Arc::new(own));
                    Transformed::yes(expr)
                }
                None => Transformed::no(expr),
            }
        }
        _ => Transformed::no(expr),
    }
}

/// The float that `total`, a column of an aggregate or a window, stands for.
pub(crate) fn restore_float(total: Expr, schema: &DFSchema) -> Expr {
    if is_float(&total, schema) { plain_nan().call(vec![total]) } else { float_of_rank().call(vec![total]) }
}
