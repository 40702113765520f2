//! What a scan in a transaction counts as having read: its spans, and those of its filters that a
//! replica can test. Each filter that is left out only makes conflicts likelier.
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator};
use withy_model::{Column, Comparison, Filter, KeyRange, Table, Type, Value};
use withy_node::handle::transaction::Scanned;
use withy_proto::peer::Span;

use super::conditions::{comparison, is_column, literal};

/// The most conditions, and the most alternatives in one.
const MOST_FILTERS: usize = 64;
const MOST_VALUE_BYTES: usize = 1 << 10;

pub(super) fn scanned(table: &Table, spans: &[Span], filters: &[Expr]) -> Scanned {
    let ranges = match spans {
        [span] if !span.keys.is_empty() => return Scanned::Keys(span.keys.clone()),
        // A row anywhere in the table may come to have a term of an index's span.
        [span, ..] if span.index != 0 => vec![KeyRange::default()],
        _ => spans.iter().map(Span::key_range).collect(),
    };
    Scanned::Spans(ranges, conditions(table, filters))
}

/// Lists of filters. A row for which all of `filters` hold passes at least one of each list.
pub(super) fn conditions(table: &Table, filters: &[Expr]) -> Vec<Vec<Filter>> {
    let conditions = filters.iter().flat_map(split_conjunction);
    let conditions = conditions.filter_map(|condition| alternatives(table, condition));
    conditions.take(MOST_FILTERS).collect()
}

/// Filters of which a row passes at least one if the condition holds for it.
fn alternatives(table: &Table, condition: &Expr) -> Option<Vec<Filter>> {
    let filters = match condition {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::Or,
            right,
        }) => [alternatives(table, left)?, alternatives(table, right)?].concat(),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: Operator::And,
            right,
        }) => alternatives(table, left).or_else(|| alternatives(table, right))?,
        _ => {
            let mut columns = table.columns().iter();
            let filters = columns.find_map(|column| of_column(column, condition))?;
            table.bind(filters.clone()).ok().map(|_| filters)?
        }
    };
    (1..=MOST_FILTERS)
        .contains(&filters.len())
        .then_some(filters)
}

fn of_column(column: &Column, condition: &Expr) -> Option<Vec<Filter>> {
    let test = |comparison, value| Some(vec![Filter::new(&column.name, comparison, value)]);
    let compared = |comparison, value: Value| {
        // For these, SQL's comparisons are not sure to be the store's.
        let is_plain = match column.ty {
            Type::Float | Type::Json => false,
            Type::Uuid => comparison == Comparison::Equal,
            _ => true,
        };
        let is_usable = is_plain && !value.is_null() && value.size_bytes() <= MOST_VALUE_BYTES;
        is_usable.then(|| Filter::new(&column.name, comparison, value))
    };
    let is_it = |operand: &Expr| is_column(operand, column);
    match condition {
        Expr::IsNull(operand) if is_it(operand) => test(Comparison::IsNull, Value::Null),
        Expr::IsNotNull(operand) if is_it(operand) => test(Comparison::IsNotNull, Value::Null),
        Expr::Column(_) if is_it(condition) => test(Comparison::Equal, Value::Bool(true)),
        Expr::Not(operand) if is_it(operand) => test(Comparison::Equal, Value::Bool(false)),
        Expr::InList(list) if !list.negated && is_it(&list.expr) => {
            let equal = |item| compared(Comparison::Equal, literal(item, column)?);
            list.list.iter().map(equal).collect()
        }
        _ => {
            let (operator, value) = comparison(condition, column)?;
            let comparison = match operator {
                Operator::Eq => Comparison::Equal,
                Operator::NotEq => Comparison::NotEqual,
                Operator::Lt => Comparison::Less,
                Operator::LtEq => Comparison::LessOrEqual,
                Operator::Gt => Comparison::Greater,
                Operator::GtEq => Comparison::GreaterOrEqual,
                _ => return None,
            };
            Some(vec![compared(comparison, value)?])
        }
    }
}
