//! What a query's conditions say of the values of a table's columns.
//!
//! It may allow too much, since the conditions are checked again on each row. It never allows too little.

use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use withy_model::{Column, Decimal, Table, Type, Value};

use crate::steps::Wanted;
use crate::types::{arrow_type, values_of};
use crate::values::float_key_operand;

/// The most combinations of listed values that are read one by one.
const MOST_PREFIXES: usize = 20_000;

/// What the conditions allow of the columns at `positions`, which make a key or a term.
pub(super) fn wanted(table: &Table, positions: &[usize], filters: &[Expr]) -> Wanted {
    let conditions: Vec<&Expr> = filters.iter().flat_map(split_conjunction).collect();
    let mut wanted = Wanted { prefixes: vec![Vec::new()], ..Wanted::default() };
    for column in positions.iter().map(|&position| &table.columns()[position]) {
        let listed = conditions.iter().filter_map(|condition| listed(condition, column)).min_by_key(Vec::len);
        let Some(values) = listed.filter(|it| it.len() * wanted.prefixes.len() <= MOST_PREFIXES) else {
            for (from, to) in conditions.iter().filter_map(|condition| bounds(condition, column)) {
                wanted.from = [wanted.from, from].into_iter().flatten().max_by(order);
                wanted.to = [wanted.to, to].into_iter().flatten().min_by(order);
            }
            break;
        };
        let mut longer = Vec::new();
        for prefix in &wanted.prefixes {
            longer.extend(values.iter().map(|value| [prefix, std::slice::from_ref(value)].concat()));
        }
        wanted.prefixes = longer;
    }
    wanted
}

fn order(one: &Value, other: &Value) -> std::cmp::Ordering {
    one.compare(other).unwrap_or(std::cmp::Ordering::Equal)
}

fn names(expr: &Expr, column: &Column) -> bool {
    matches!(float_key_operand(expr), Expr::Column(named) if named.name == column.name.to_lowercase())
}

fn literal(expr: &Expr, column: &Column) -> Option<Value> {
    let scalar = expr.as_literal().filter(|it| it.data_type() == arrow_type(column.ty))?;
    values_of(&scalar.to_array().ok()?).ok()?.pop()
}

/// A comparison of the column with a literal, turned so that the column comes first.
fn comparison(condition: &Expr, column: &Column) -> Option<(Operator, Value)> {
    let Expr::BinaryExpr(BinaryExpr { left, op, right }) = condition else { return None };
    match (names(left, column), names(right, column)) {
        (true, _) => Some((*op, literal(right, column)?)),
        (_, true) => Some((op.swap()?, literal(left, column)?)),
        _ => None,
    }
}

/// The only values of the column for which the condition can hold.
fn listed(condition: &Expr, column: &Column) -> Option<Vec<Value>> {
    let mut values = match condition {
        Expr::InList(list) if !list.negated && names(&list.expr, column) => {
            list.list.iter().map(|item| literal(item, column)).collect::<Option<_>>()?
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            [listed(left, column)?, listed(right, column)?].concat()
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
            listed(left, column).or_else(|| listed(right, column))?
        }
        _ => vec![comparison(condition, column).filter(|(op, _)| *op == Operator::Eq)?.1],
    };
    values.retain(|value| !value.is_null());
    Some(values)
}

/// The least value that the condition allows, and one above all that it allows.
fn bounds(condition: &Expr, column: &Column) -> Option<(Option<Value>, Option<Value>)> {
    if let Expr::Like(like) = condition
        && !(like.negated || like.case_insensitive || like.escape_char.is_some())
        && names(&like.expr, column)
        && column.ty == Type::Text
        && let Some(Value::Text(pattern)) = literal(&like.pattern, column)
    {
        let start = pattern.split(['%', '_', '\\']).next()?;
        let (place, last) = start.char_indices().last()?;
        let end = char::from_u32(u32::from(last) + 1).map(|next| format!("{}{next}", &start[..place]).into());
        return Some((Some(start.into()), end));
    }
    let (op, value) = comparison(condition, column)?;
    // A uuid is compared with any text, and SQL may tell apart zeros and NaNs that keys do not.
    let is_float = column.ty == Type::Float;
    if column.ty == Type::Uuid || value.is_null() || matches!(value, Value::Float(float) if !float.is_finite()) {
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

fn successor(value: &Value) -> Option<Value> {
    Some(match value {
        Value::Int(int) => Value::Int(int.checked_add(1)?),
        Value::Float(float) => Value::Float(float.next_up()),
        Value::Decimal(it) => Value::Decimal(Decimal { units: it.units.checked_add(1)?, ..*it }),
        Value::Text(text) => Value::Text(format!("{text}\0")),
        Value::Bytes(bytes) => Value::Bytes([bytes, &[0][..]].concat()),
        Value::Date(days) => Value::Date(days.checked_add(1)?),
        Value::Timestamp(micros) => Value::Timestamp(micros.checked_add(1)?),
        _ => return None,
    })
}
