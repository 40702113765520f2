//! The type in which values of different types are compared, or chosen between.
//!
//! A decimal that meets a float becomes a float. DataFusion would turn the float into a decimal of 15 places, which fails
//! for large ones. Times become microseconds, since DataFusion's nanoseconds end in 2262.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::binary::comparison_coercion;
use datafusion::logical_expr::expr_schema::cast_subquery;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, Subquery, lit};
use withy_model::Decimal;

use super::decimals::decimal_literal;
use super::spans::align_spans;
use super::uuids;

/// An expression, and the columns that it can name.
type Operand<'a> = (&'a mut Expr, &'a DFSchema);

/// Aligns the operands of `expr`, if it is a comparison.
pub(crate) fn align_compared(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    let mut compared: Vec<&mut Expr> = match expr {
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
        Expr::InSubquery(it) => return align_members(&mut it.expr, &mut it.subquery, schema),
        Expr::SetComparison(it) => return align_members(&mut it.expr, &mut it.subquery, schema),
        _ => return Ok(()),
    };
    align_spans(&mut compared, schema)?;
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

/// Text is read with all of its digits, and not rounded to those of the decimal that it meets.
fn align_numbers(operands: &mut [Operand<'_>]) -> Result<()> {
    if !types_of(operands)?.iter().any(DataType::is_decimal) {
        return Ok(());
    }
    for (expr, _) in operands.iter_mut() {
        let text = expr.as_literal().and_then(ScalarValue::try_as_str).flatten();
        if let Some(decimal) = text.and_then(Decimal::parse).and_then(decimal_literal) {
            **expr = decimal;
        }
    }
    if types_of(operands)?.iter().any(|it| it.is_floating() || it.is_string()) {
        cast_each(operands, DataType::is_decimal, &DataType::Float64)?;
    }
    Ok(())
}

/// A NULL of the members' type stands in for them.
fn align_members(operand: &mut Expr, members: &mut Subquery, schema: &DFSchema) -> Result<()> {
    let mut member = lit(ScalarValue::try_from(members.subquery.schema().field(0).data_type())?);
    align_operands(vec![(operand, schema), (&mut member, schema)])?;
    *members = cast_subquery(members.clone(), &member.get_type(schema)?)?;
    Ok(())
}

/// Aligns the values that `expr` may give, if it chooses one of several.
pub(crate) fn align_alternatives(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    let alternatives: Vec<&mut Expr> = match expr {
        Expr::Case(it) => {
            it.when_then_expr.iter_mut().map(|(_, then)| &mut **then).chain(it.else_expr.as_deref_mut()).collect()
        }
        Expr::WindowFunction(it) if matches!(it.fun.name(), "lag" | "lead") => {
            return align_default(&mut it.params.args, schema);
        }
        Expr::ScalarFunction(it) => match it.func.name() {
            "coalesce" | "nvl" | "nullif" | "greatest" | "least" => it.args.iter_mut().collect(),
            "nvl2" => it.args.iter_mut().skip(1).collect(),
            _ => return Ok(()),
        },
        _ => return Ok(()),
    };
    let mut operands: Vec<Operand<'_>> = alternatives.into_iter().map(|it| (it, schema)).collect();
    if types_of(&operands)?.iter().any(DataType::is_floating) {
        cast_each(&mut operands, DataType::is_decimal, &DataType::Float64)?;
    }
    Ok(())
}

/// DataFusion would round the default of `lag` or `lead` to the type of its value.
fn align_default(arguments: &mut [Expr], schema: &DFSchema) -> Result<()> {
    let [value, _, default] = arguments else { return Ok(()) };
    let (one, other) = (value.get_type(schema)?, default.get_type(schema)?);
    let is_float = one.is_floating() || other.is_floating();
    let common = if is_float { Some(DataType::Float64) } else { comparison_coercion(&one, &other) };
    match common.filter(|_| one.is_numeric() && other.is_numeric()) {
        Some(ty) => cast_each(&mut [(value, schema), (default, schema)], |_| true, &ty),
        None => Ok(()),
    }
}
