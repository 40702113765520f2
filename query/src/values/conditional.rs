//! Conditional expressions: CASE, `coalesce`, `nullif`, `greatest` and `least`.
//!
//! Each returns one of several values, so those are first cast to their common type.

use std::cmp::Ordering;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, make_comparator};
use datafusion::arrow::compute::kernels::zip::zip;
use datafusion::arrow::compute::{SortOptions, is_not_null, nullif};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    Case, ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature, cast,
};
use withy_model::Type;

use super::floats::normalize_float;
use super::logical_types::with_logical_type;
use super::operands::{Purpose, common_type, copy, unify};
use super::udf::{nullable_function, placeholder};
use crate::types::{cast_strictly, type_name};

/// The function behind a column of USING. It returns its first argument, cast to the common type of
/// both.
pub(crate) const MERGED: &str = "merged_column";

pub(super) fn functions() -> Vec<ScalarUDF> {
    use TypeSignature::{Any, VariadicAny};
    vec![
        nullable_function("coalesce", VariadicAny, result_type, coalesce),
        nullable_function("nvl", Any(2), result_type, coalesce),
        nullable_function("ifnull", Any(2), result_type, coalesce),
        nullable_function("nullif", Any(2), result_type, null_if_equal),
        nullable_function("greatest", VariadicAny, result_type, |call| {
            extreme(&call, Ordering::Greater)
        }),
        nullable_function("least", VariadicAny, result_type, |call| {
            extreme(&call, Ordering::Less)
        }),
        placeholder(MERGED, Any(2), result_type),
        placeholder("nvl2", Any(3), |types| result_type(&types[1..])),
    ]
}

/// The common type of the arguments. Text beside another type is taken for an untyped literal, and
/// so does not count.
fn result_type(types: &[DataType]) -> Result<DataType> {
    let others: Vec<DataType> = types.iter().filter(|ty| !ty.is_string()).cloned().collect();
    match common_type(&others, Purpose::Choosing) {
        Some(DataType::Null) => Ok(DataType::Utf8),
        Some(ty) => Ok(ty),
        None => {
            let names: Vec<String> = types.iter().map(type_name).collect();
            plan_err!(
                "no one type holds {}; cast them to one",
                names.join(" and ")
            )
        }
    }
}

fn cast_arguments(call: &ScalarFunctionArgs) -> Result<Vec<ArrayRef>> {
    ColumnarValue::values_to_arrays(&call.args)?
        .iter()
        .map(|array| cast_strictly(array, call.return_type()))
        .collect()
}

/// Folds the arguments row by row: keeps the best value so far where `keeps_best` is true, and
/// otherwise takes the next argument.
fn reduce(
    call: &ScalarFunctionArgs,
    keeps_best: impl Fn(&ArrayRef, &ArrayRef) -> Result<BooleanArray>,
) -> Result<ColumnarValue> {
    let arrays = cast_arguments(call)?;
    let mut best = arrays[0].clone();
    for next in &arrays[1..] {
        best = zip(&keeps_best(&best, next)?, &best, next)?;
    }
    Ok(ColumnarValue::Array(best))
}

/// Compares two arrays row by row, and tests each ordering with `holds`.
fn compare(
    one: &ArrayRef,
    other: &ArrayRef,
    nulls_first: bool,
    holds: impl Fn(Ordering) -> bool,
) -> Result<BooleanArray> {
    let keys = |array: &ArrayRef| match array.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(normalize_float)) as ArrayRef,
        None => array.clone(),
    };
    let order = make_comparator(
        &keys(one),
        &keys(other),
        SortOptions {
            descending: false,
            nulls_first,
        },
    )?;
    Ok((0..one.len())
        .map(|row| Some(holds(order(row, row))))
        .collect())
}

fn coalesce(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    reduce(&call, |best, _| Ok(is_not_null(best)?))
}

/// `greatest` or `least`, which ignore NULL.
fn extreme(call: &ScalarFunctionArgs, better: Ordering) -> Result<ColumnarValue> {
    reduce(call, |best, next| {
        compare(next, best, better.is_gt(), |order| order != better)
    })
}

fn null_if_equal(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let arrays = cast_arguments(&call)?;
    let is_equal = compare(&arrays[0], &arrays[1], true, Ordering::is_eq)?;
    Ok(ColumnarValue::Array(nullif(&arrays[0], &is_equal)?))
}

fn unify_all<'a>(
    values: impl IntoIterator<Item = &'a mut Expr>,
    schema: &'a DFSchema,
) -> Result<Option<Type>> {
    unify(
        values.into_iter().map(|value| (value, schema)).collect(),
        Purpose::Choosing,
    )
}

/// Casts the alternatives to their common type. A logical type that they share is kept.
pub(super) fn coerce(mut expr: Expr, schema: &DFSchema) -> Result<Expr> {
    let logical_type = match &mut expr {
        Expr::Case(it) => unify_all(
            it.when_then_expr
                .iter_mut()
                .map(|(_, then)| &mut **then)
                .chain(it.else_expr.as_deref_mut()),
            schema,
        )?,
        Expr::WindowFunction(it) if matches!(it.fun.name(), "lag" | "lead") => {
            if let [value, _, default] = &mut it.params.args[..] {
                unify_all([value, default], schema)?;
            }
            None
        }
        Expr::ScalarFunction(call) => match (call.func.name(), &mut call.args[..]) {
            ("nvl2", [test, then, otherwise]) => {
                let is_present = std::mem::take(test).is_not_null();
                let branch = (Box::new(is_present), Box::new(std::mem::take(then)));
                let otherwise = Box::new(std::mem::take(otherwise));
                let case = Case::new(None, vec![branch], Some(otherwise));
                return super::coerce(Expr::Case(case), schema);
            }
            (MERGED, [value, other]) => {
                unify_all([&mut *value, other], schema)?;
                return Ok(std::mem::take(value));
            }
            ("coalesce" | "nvl" | "ifnull", values) => {
                let logical_type = unify_all(values, schema)?;
                expr = short_circuit(call.clone(), schema)?;
                logical_type
            }
            ("nullif" | "greatest" | "least", values) => unify_all(values, schema)?,
            _ => None,
        },
        _ => None,
    };
    Ok(if logical_type.is_some() {
        with_logical_type(expr, logical_type, schema)
    } else {
        expr
    })
}

fn is_column_or_literal(expr: &Expr) -> bool {
    match expr {
        Expr::Cast(it) => is_column_or_literal(&it.expr),
        _ => matches!(expr, Expr::Column(_) | Expr::Literal(..)),
    }
}

/// Rewrites `coalesce` as a CASE if a later argument could fail, so that it is evaluated only for
/// the rows that need it. The CASE repeats each argument, so a call with a volatile one stays.
fn short_circuit(mut call: ScalarFunction, schema: &DFSchema) -> Result<Expr> {
    if call.args.iter().skip(1).all(is_column_or_literal) || call.args.iter().any(Expr::is_volatile)
    {
        return Ok(Expr::ScalarFunction(call));
    }
    let ty = Expr::ScalarFunction(call.clone()).get_type(schema)?;
    let typed = |value: Expr| Box::new(cast(value, ty.clone()));
    let last = call.args.pop().map(typed);
    let mut branches = Vec::new();
    for value in call.args {
        branches.push((Box::new(copy(&value)?.is_not_null()), typed(value)));
    }
    Ok(Expr::Case(Case::new(None, branches, last)))
}
