//! Rewrites EXTRACT, interval literals and casts to `timestamp(p)` into forms that DataFusion plans
//! as PostgreSQL would.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    self, CastKind, DataType, DateTimeField, Expr, TypedString, UnaryOperator,
};

use super::super::syntax::call;
use super::calendar::round;
use super::casts::ROUND_TIME;
use super::extract::EXTRACT;
use super::interval::Interval;
use super::parse_interval::{parse_interval, parse_interval_in};
use super::units::Unit;

/// The replacement for the top node of `expr`, if it needs one.
pub(crate) fn rewrite(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Extract { field, expr, .. } => {
            let field = field.to_string().trim_matches(['\'', '"']).to_lowercase();
            Some(call(EXTRACT, vec![quoted(field), Expr::clone(expr)]))
        }
        Expr::Interval(interval) => normalize_literal(interval),
        // Without parentheses, DataFusion would negate only the literal's first number.
        Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr,
        } if matches!(**expr, Expr::Interval(_)) => Some(Expr::UnaryOp {
            op: UnaryOperator::Minus,
            expr: Box::new(Expr::Nested(expr.clone())),
        }),
        Expr::Cast {
            kind,
            expr,
            data_type,
            array: false,
            format: None,
        } => cast_with_precision(kind.clone(), expr, data_type),
        Expr::TypedString(TypedString {
            data_type, value, ..
        }) => cast_with_precision(CastKind::Cast, &Expr::Value(value.clone()), data_type),
        _ => None,
    }
}

fn quoted(text: String) -> Expr {
    Expr::value(ast::Value::SingleQuotedString(text))
}

fn cast(kind: CastKind, operand: Expr, data_type: DataType) -> Expr {
    Expr::Cast {
        kind,
        expr: Box::new(operand),
        data_type,
        array: false,
        format: None,
    }
}

/// Rewrites a cast to `timestamp(p)` or `time(p)` as a plain cast, rounded to `p` places.
fn cast_with_precision(kind: CastKind, operand: &Expr, data_type: &DataType) -> Option<Expr> {
    let (places, plain) = match data_type {
        DataType::Timestamp(Some(places), zone) => (*places, DataType::Timestamp(None, *zone)),
        DataType::Time(Some(places), zone) => (*places, DataType::Time(None, *zone)),
        _ => return None,
    };
    let whole = cast(kind, operand.clone(), plain);
    if places >= 6 {
        return Some(whole);
    }
    Some(call(
        ROUND_TIME,
        vec![
            whole,
            Expr::value(ast::Value::Number(places.to_string(), false)),
        ],
    ))
}

/// Rewrites an interval literal in a form that Arrow parses exactly. It stays a literal, since a
/// window frame takes nothing else.
fn normalize_literal(interval: &ast::Interval) -> Option<Expr> {
    let Expr::Value(value) = &*interval.value else {
        return None;
    };
    let (ast::Value::SingleQuotedString(text) | ast::Value::Number(text, _)) = &value.value else {
        return None;
    };
    if interval.leading_precision.is_some() && interval.leading_field != Some(DateTimeField::Second)
    {
        return None;
    }
    let last_field = interval
        .last_field
        .as_ref()
        .or(interval.leading_field.as_ref());
    let with_unit = last_field.map_or_else(|| text.clone(), |field| format!("{text} {field}"));
    let parsed = match last_field.and_then(standard_unit) {
        Some(unit) => parse_qualified(text, unit, interval),
        None => parse_interval(&with_unit),
    };
    let Ok(Interval {
        months,
        days,
        micros,
    }) = parsed
    else {
        // The literal is not valid. A cast of it will fail with the right message.
        return Some(cast(
            CastKind::Cast,
            quoted(with_unit),
            DataType::Interval {
                fields: None,
                precision: None,
            },
        ));
    };
    Some(Expr::Interval(ast::Interval {
        value: Box::new(quoted(format!(
            "{months} months {days} days {} nanoseconds",
            micros * 1_000
        ))),
        leading_field: None,
        leading_precision: None,
        last_field: None,
        fractional_seconds_precision: None,
    }))
}

fn standard_unit(field: &DateTimeField) -> Option<Unit> {
    Some(match field {
        DateTimeField::Year => Unit::Year,
        DateTimeField::Month => Unit::Month,
        DateTimeField::Day => Unit::Day,
        DateTimeField::Hour => Unit::Hour,
        DateTimeField::Minute => Unit::Minute,
        DateTimeField::Second => Unit::Second,
        _ => return None,
    })
}

/// Parses a literal with a qualifier, such as `'1 2' DAY TO HOUR`. The qualifier's last field,
/// `unit`, is the unit of a bare number, and anything smaller is dropped.
fn parse_qualified(text: &str, unit: Unit, literal: &ast::Interval) -> Result<Interval> {
    if unit != Unit::Second {
        return parse_interval_in(text, unit)?.truncated(unit);
    }
    let starts_at_minutes = literal.leading_field == Some(DateTimeField::Minute);
    // With a point, two numbers around a colon are minutes and seconds.
    let needs_point = starts_at_minutes && text.matches(':').count() == 1 && !text.contains('.');
    let interval = if needs_point {
        parse_interval(&format!("{}.0", text.trim_end()))?
    } else {
        parse_interval(text)?
    };
    let places = literal
        .fractional_seconds_precision
        .or(literal.leading_precision)
        .unwrap_or(6);
    Interval::new(
        interval.months.into(),
        interval.days.into(),
        round(interval.micros, places).into(),
    )
}
