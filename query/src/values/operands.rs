//! The type in which values of different types are compared.
//!
//! DataFusion would turn a float into a decimal of 15 places, which fails for large ones and is inexact for many that
//! were typed as `1234.56`. Here such a literal becomes the decimal that it spells, and a decimal that is compared
//! with any other float becomes a float. Dates become microseconds, since DataFusion's nanoseconds end in 2262.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator};
use withy_model::Decimal;

use super::decimals::decimal_literal;
use super::uuids;

/// An expression, and the columns that it can name.
type Operand<'a> = (&'a mut Expr, &'a DFSchema);

/// Aligns the operands of `expr`, if it is a comparison.
pub(crate) fn align_compared(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let compared: Vec<&mut Expr> = match expr {
        Expr::BinaryExpr(it)
            if matches!(it.op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom) =>
        {
            vec![&mut *it.left, &mut *it.right]
        }
        Expr::Between(it) => vec![&mut *it.expr, &mut *it.low, &mut *it.high],
        Expr::InList(it) => it.list.iter_mut().chain([&mut *it.expr]).collect(),
        Expr::Case(it) if it.expr.is_some() => {
            it.when_then_expr.iter_mut().map(|(when, _)| &mut **when).chain(it.expr.as_deref_mut()).collect()
        }
        _ => return Ok(()),
    };
    align_operands(compared.into_iter().map(|operand| (operand, schema)).collect())
}

pub(crate) fn align_operands(mut operands: Vec<Operand<'_>>) -> Result<()> {
    align_uuids(&mut operands);
    align_times(&mut operands)?;
    align_numbers(&mut operands)
}

fn types_of(operands: &[Operand<'_>]) -> Result<Vec<DataType>> {
    operands.iter().map(|(expr, schema)| expr.get_type(*schema)).collect()
}

/// Casts the operands whose types are `chosen`.
fn cast_each(operands: &mut [Operand<'_>], chosen: impl Fn(&DataType) -> bool, to: &DataType) -> Result<()> {
    for (expr, schema) in operands {
        if chosen(&expr.get_type(*schema)?) {
            **expr = std::mem::take(&mut **expr).cast_to(to, *schema)?;
        }
    }
    Ok(())
}

fn align_uuids(operands: &mut [Operand<'_>]) {
    if operands.iter().any(|(expr, schema)| uuids::is_uuid(expr, schema)) {
        for (expr, _) in operands {
            if let Some(uuid) = uuids::respelled(expr) {
                **expr = uuid;
            }
        }
    }
}

/// A date or text is read in the zone of the timestamp that it meets.
fn align_times(operands: &mut [Operand<'_>]) -> Result<()> {
    let types = types_of(operands)?;
    let is_timestamp = |ty: &DataType| matches!(ty, DataType::Timestamp(..));
    if !types.iter().any(is_timestamp) || types.iter().all(|it| *it == types[0]) {
        return Ok(());
    }
    let zone = types.iter().find_map(|it| if let DataType::Timestamp(_, zone) = it { zone.clone() } else { None });
    let is_time = |ty: &DataType| is_timestamp(ty) || *ty == DataType::Date32 || ty.is_string();
    cast_each(operands, is_time, &DataType::Timestamp(TimeUnit::Microsecond, zone))
}

fn as_decimal(expr: &Expr) -> Option<Expr> {
    let Some(ScalarValue::Float64(Some(float))) = expr.as_literal() else { return None };
    decimal_literal(Decimal::parse(&float.to_string())?)
}

/// Sums of literals, such as 0.06 - 0.01, are meant as decimals too, and rounding to 15 places makes them so.
fn is_meant_as_decimal(float: &Expr) -> bool {
    match float.as_literal() {
        Some(_) => as_decimal(float).is_some(),
        None => !float.exists(|it| Ok(!matches!(it, Expr::BinaryExpr(_) | Expr::Literal(..)))).unwrap_or(true),
    }
}

fn align_numbers(operands: &mut [Operand<'_>]) -> Result<()> {
    let types = types_of(operands)?;
    if !types.iter().any(DataType::is_decimal) {
        return Ok(());
    }
    if operands.iter().zip(&types).any(|((expr, _), ty)| ty.is_floating() && !is_meant_as_decimal(expr)) {
        return cast_each(operands, DataType::is_decimal, &DataType::Float64);
    }
    for (expr, _) in operands {
        if let Some(decimal) = as_decimal(expr) {
            **expr = decimal;
        }
    }
    Ok(())
}
