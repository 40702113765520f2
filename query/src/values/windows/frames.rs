//! Coerces the keys and the frame of a window to types with which DataFusion finds the right rows.
//!
//! DataFusion reads a RANGE offset as the type of the sort key, and adds the two in that type. That
//! rounds the offset, and a sum that overflows takes in the rows whose key is NULL. So the key is
//! widened until both are exact.

use datafusion::arrow::datatypes::DataType::{
    self, Date32, Date64, Decimal128, Decimal256, Duration, Float64, Interval, Timestamp,
};
use datafusion::arrow::datatypes::{
    DECIMAL256_MAX_PRECISION, IntervalMonthDayNano, TimeUnit, i256,
};
use datafusion::common::{DFSchema, ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::WindowFrameBound::{self, CurrentRow, Following, Preceding};
use datafusion::logical_expr::WindowFrameUnits::{Groups, Range, Rows};
use datafusion::logical_expr::expr::WindowFunctionParams;
use datafusion::logical_expr::{Expr, ExprSchemable, WindowFrame};

use super::super::time::{DAY_NANOS, INTERVAL, interval_nanos, length_nanos};

const MOST_ROWS: u64 = i64::MAX as u64;
const MAX_SCALE: i8 = 38;

pub(super) fn coerce(window: &mut WindowFunctionParams, schema: &DFSchema) -> Result<()> {
    let frame = &mut window.window_frame;
    match window.order_by.first_mut() {
        Some(key) if frame.units == Range && offsets(frame).next().is_some() => {
            coerce_range_offsets(frame, &mut key.expr, schema)?;
        }
        // With no offset, RANGE and GROUPS mean the same, and DataFusion has RANGE for only some
        // types.
        Some(key) if frame.units == Range && !supports_range(&key.expr.get_type(schema)?) => {
            *frame =
                WindowFrame::new_bounds(Groups, frame.start_bound.clone(), frame.end_bound.clone());
        }
        _ if frame.units == Range => {}
        _ => coerce_count_offsets(frame)?,
    }
    let sort_keys = window.order_by.iter_mut().map(|sort| &mut sort.expr);
    for key in window.partition_by.iter_mut().chain(sort_keys) {
        if matches!(key.get_type(schema)?, Interval(_)) {
            *key = interval_nanos().call(vec![std::mem::take(key)]);
        }
    }
    Ok(())
}

fn supports_range(ty: &DataType) -> bool {
    ty.is_numeric()
        || ty.is_string()
        || matches!(
            ty,
            DataType::Null | DataType::Boolean | Date32 | Timestamp(..)
        )
}

fn offsets(frame: &WindowFrame) -> impl Iterator<Item = &ScalarValue> {
    [&frame.start_bound, &frame.end_bound]
        .into_iter()
        .filter_map(|bound| match bound {
            Preceding(offset) | Following(offset) if !offset.is_null() => Some(offset),
            _ => None,
        })
}

/// If both bounds are offsets on one side of the current row: the one that should be the smaller,
/// and the one that should be the larger.
fn near_and_far(frame: &WindowFrame) -> Option<(&ScalarValue, &ScalarValue)> {
    match (&frame.start_bound, &frame.end_bound) {
        (Preceding(far), Preceding(near)) | (Following(near), Following(far))
            if !far.is_null() && !near.is_null() =>
        {
            Some((near, far))
        }
        _ => None,
    }
}

/// Checks a ROWS or GROUPS frame. One that ends before it starts is empty in PostgreSQL, and an
/// error in DataFusion, so it is replaced by a frame that lies before every row.
fn coerce_count_offsets(frame: &mut WindowFrame) -> Result<()> {
    if offsets(frame)
        .any(|offset| matches!(offset, ScalarValue::UInt64(Some(count)) if *count > MOST_ROWS))
    {
        return plan_err!("the offset of a frame must be at most {MOST_ROWS}");
    }
    if near_and_far(frame).is_some_and(|(near, far)| near > far) {
        let before_all = Preceding(ScalarValue::UInt64(Some(MOST_ROWS)));
        *frame = WindowFrame::new_bounds(Rows, before_all.clone(), before_all);
    }
    Ok(())
}

/// Widens the sort key of a RANGE frame, and parses the offsets, which are still text.
fn coerce_range_offsets(frame: &mut WindowFrame, key: &mut Expr, schema: &DFSchema) -> Result<()> {
    let ty = key.get_type(schema)?;
    let wide = match &ty {
        Interval(_) | Duration(_) => {
            *key = interval_nanos().call(vec![std::mem::take(key)]);
            Decimal256(DECIMAL256_MAX_PRECISION, 0)
        }
        Date32 | Date64 => Timestamp(TimeUnit::Microsecond, None),
        Timestamp(..) => ty.clone(),
        Decimal128(_, scale) | Decimal256(_, scale) => {
            let places = offsets(frame)
                .filter_map(|it| Some(text_of(it)?.split_once('.')?.1.len()))
                .max();
            let places = i8::try_from(places.unwrap_or(0)).unwrap_or(MAX_SCALE);
            Decimal256(DECIMAL256_MAX_PRECISION, places.min(MAX_SCALE).max(*scale))
        }
        ty if ty.is_integer() => Decimal256(DECIMAL256_MAX_PRECISION, 0),
        ty if ty.is_floating() => Float64,
        _ => {
            return plan_err!(
                "RANGE with an offset needs an order of numbers, dates, timestamps or intervals"
            );
        }
    };
    *key = std::mem::take(key).cast_to(&wide, schema)?;
    let read = |offset: &ScalarValue| match text_of(offset) {
        Some(text) => parse_offset(text, &ty, &wide),
        None => Ok(offset.clone()),
    };
    let convert = |bound: &WindowFrameBound| match bound {
        Preceding(offset) => read(offset).map(Preceding),
        CurrentRow => Ok(CurrentRow),
        Following(offset) => read(offset).map(Following),
    };
    *frame = WindowFrame::new_bounds(
        Range,
        convert(&frame.start_bound)?,
        convert(&frame.end_bound)?,
    );
    if near_and_far(frame).is_some_and(|(near, far)| may_cross(near, far)) {
        return plan_err!(
            "this RANGE frame may end before it starts; swap its offsets, or give both in days"
        );
    }
    Ok(())
}

fn text_of(offset: &ScalarValue) -> Option<&str> {
    offset.try_as_str().flatten()
}

/// Parses an offset for a key of type `ty` that is cast to `wide`.
fn parse_offset(text: &str, ty: &DataType, wide: &DataType) -> Result<ScalarValue> {
    let (offset, wanted) = if ty.is_integer() {
        let offset = text.parse::<i64>().ok().and_then(|_| parse_as(text, wide));
        (offset, "a whole number")
    } else if ty.is_floating() {
        let float = text.parse::<f64>().ok().filter(|it| it.is_finite());
        (float.map(ScalarValue::from), "a number")
    } else if ty.is_numeric() {
        (parse_as(text, wide), "a number with no exponent")
    } else if matches!(wide, Timestamp(..)) {
        let interval = parse_interval(text).and_then(in_whole_days);
        let offset = interval.map(|it| ScalarValue::IntervalMonthDayNano(Some(it)));
        (offset, "an interval with no negative part")
    } else {
        let nanos = parse_interval(text).map(length_nanos).filter(|it| *it >= 0);
        let units = nanos.map(i256::from_i128);
        let offset = units.map(|it| ScalarValue::Decimal256(Some(it), DECIMAL256_MAX_PRECISION, 0));
        (offset, "an interval of 0 or more")
    };
    offset.ok_or_else(|| {
        plan_datafusion_err!("the offset of this RANGE frame must be {wanted}, and is {text}")
    })
}

fn parse_as(text: &str, ty: &DataType) -> Option<ScalarValue> {
    ScalarValue::try_from_string(text.to_owned(), ty).ok()
}

fn parse_interval(text: &str) -> Option<IntervalMonthDayNano> {
    match parse_as(text, &INTERVAL)? {
        ScalarValue::IntervalMonthDayNano(interval) if text.parse::<f64>().is_err() => interval,
        _ => None,
    }
}

/// Normalizes an interval to less than a day of time, so that its fields compare in order. `None`
/// if it has a negative part.
fn in_whole_days(interval: IntervalMonthDayNano) -> Option<IntervalMonthDayNano> {
    let nanos = length_nanos(IntervalMonthDayNano {
        months: 0,
        ..interval
    });
    let days = i32::try_from(nanos / DAY_NANOS).ok()?;
    let time = i64::try_from(nanos % DAY_NANOS).ok()?;
    (interval.months >= 0 && nanos >= 0)
        .then(|| IntervalMonthDayNano::new(interval.months, days, time))
}

/// Whether `near` may reach further than `far` from some row. A month may be as short as 28 days.
fn may_cross(near: &ScalarValue, far: &ScalarValue) -> bool {
    match (near, far) {
        (
            ScalarValue::IntervalMonthDayNano(Some(near)),
            ScalarValue::IntervalMonthDayNano(Some(far)),
        ) => {
            let months = i128::from(far.months) - i128::from(near.months);
            months < 0 || length_nanos(*near) > length_nanos(*far) - 2 * months * DAY_NANOS
        }
        _ => near > far,
    }
}
