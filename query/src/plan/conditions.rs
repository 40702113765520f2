//! Deriving constraints on a key from a scan's filters, so that it reads only part of a table or an
//! index.
//!
//! The result may allow too many rows, since the filters are checked again on each row. It never
//! allows too few.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use withy_model::{Column, Decimal, Type, Value};

use crate::exec::KeyConstraint;
use crate::types::{arrow_type, values_of};
use crate::values::float_key_operand;

/// The most combinations of listed values, as of `a IN (..) AND b IN (..)`, that are read one by
/// one.
const MOST_PREFIXES: usize = 20_000;

/// What the filters allow of `columns`, which make up a primary key or an index's term.
pub(super) fn key_constraint<'a>(
    columns: impl IntoIterator<Item = &'a Column>,
    filters: &[Expr],
) -> KeyConstraint {
    let conditions: Vec<&Expr> = filters.iter().flat_map(split_conjunction).collect();
    let mut constraint = KeyConstraint {
        prefixes: vec![Vec::new()],
        ..KeyConstraint::default()
    };
    for column in columns {
        let listed = conditions
            .iter()
            .filter_map(|condition| listed(condition, column))
            .min_by_key(Vec::len);
        let Some(values) =
            listed.filter(|it| it.len() * constraint.prefixes.len() <= MOST_PREFIXES)
        else {
            for (from, to) in conditions
                .iter()
                .filter_map(|condition| bounds(condition, column))
            {
                constraint.from = [constraint.from, from].into_iter().flatten().max_by(order);
                constraint.to = [constraint.to, to].into_iter().flatten().min_by(order);
            }
            break;
        };
        let mut longer = Vec::new();
        for prefix in &constraint.prefixes {
            longer.extend(
                values
                    .iter()
                    .map(|value| [prefix, std::slice::from_ref(value)].concat()),
            );
        }
        constraint.prefixes = longer;
    }
    constraint
}

fn order(one: &Value, other: &Value) -> std::cmp::Ordering {
    one.compare(other).unwrap_or(std::cmp::Ordering::Equal)
}

pub(super) fn is_column(expr: &Expr, column: &Column) -> bool {
    let named = float_key_operand(expr).try_as_col();
    named.is_some_and(|named| named.name == column.name.to_lowercase())
}

/// The value of `expr`, if it is a literal of exactly the column's type.
pub(super) fn literal(expr: &Expr, column: &Column) -> Option<Value> {
    let scalar = expr.as_literal().filter(|it| {
        it.data_type() == arrow_type(column.ty)
            || (column.ty == Type::Int && it.data_type().is_signed_integer())
    })?;
    values_of(&scalar.to_array().ok()?).ok()?.pop()
}

/// A comparison of the column with a literal, turned so that the column comes first.
pub(super) fn comparison(condition: &Expr, column: &Column) -> Option<(Operator, Value)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else {
        return None;
    };
    match (is_column(left, column), is_column(right, column)) {
        (true, _) => Some((*op, literal(right, column)?)),
        (_, true) => Some((op.swap()?, literal(left, column)?)),
        _ => None,
    }
}

/// The only values of the column for which the condition can hold.
pub(super) fn listed(condition: &Expr, column: &Column) -> Option<Vec<Value>> {
    let mut values = match condition {
        Expr::InList(list) if !list.negated && is_column(&list.expr, column) => list
            .list
            .iter()
            .map(|item| literal(item, column))
            .collect::<Option<_>>()?,
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Or,
            right,
        }) => [listed(left, column)?, listed(right, column)?].concat(),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::And,
            right,
        }) => listed(left, column).or_else(|| listed(right, column))?,
        _ => vec![
            comparison(condition, column)
                .filter(|(op, _)| *op == Operator::Eq)?
                .1,
        ],
    };
    values.retain(|value| !value.is_null());
    Some(values)
}

/// The range that the condition allows: an inclusive lower bound and an exclusive upper one.
pub(super) fn bounds(condition: &Expr, column: &Column) -> Option<(Option<Value>, Option<Value>)> {
    if let Expr::Like(like) = condition
        && !(like.negated || like.case_insensitive || like.escape_char.is_some())
        && is_column(&like.expr, column)
        && column.ty == Type::Text
        && let Some(Value::Text(pattern)) = literal(&like.pattern, column)
    {
        let start = pattern.split(['%', '_', '\\']).next()?;
        let (place, last) = start.char_indices().last()?;
        let end = char::from_u32(u32::from(last) + 1)
            .map(|next| format!("{}{next}", &start[..place]).into());
        return Some((Some(start.into()), end));
    }
    let (op, value) = comparison(condition, column)?;
    // These give no bound: SQL compares a uuid with any text, and may tell apart zeros and NaNs
    // that keys do not.
    let is_float = column.ty == Type::Float;
    if column.ty == Type::Uuid
        || value.is_null()
        || matches!(value, Value::Float(float) if !float.is_finite())
    {
        return None;
    }
    match op {
        Operator::Gt if !is_float => Some((successor(&value), None)),
        Operator::Gt | Operator::GtEq => Some((Some(value), None)),
        Operator::Lt if !is_float => Some((None, Some(value))),
        Operator::Lt | Operator::LtEq => Some((None, successor(&value))),
        _ => None,
    }
}

/// The least value of the same type that is greater than `value`.
pub(crate) fn successor(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Int(int) => Value::Int(int.checked_add(1)?),
        Value::Float(float) => Value::Float(float.next_up()),
        Value::Decimal(it) => Value::Decimal(Decimal {
            units: it.units.checked_add(1)?,
            ..*it
        }),
        Value::Text(text) => Value::Text(format!("{text}\0")),
        Value::Bytes(bytes) => Value::Bytes([bytes, &[0][..]].concat()),
        Value::Date(days) => Value::Date(days.checked_add(1)?),
        Value::Timestamp(micros) => Value::Timestamp(micros.checked_add(1)?),
        _ => return None,
    })
}
