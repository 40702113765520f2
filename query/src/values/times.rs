//! Timestamps and time zones.
//!
//! As in PostgreSQL, a timestamp is an instant, or else it has no zone and is a reading of some clock. AT TIME ZONE turns
//! either into the other. DataFusion's keeps the instant and labels it with the zone, which only some functions heed.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{AsArray, TimestampMicrosecondArray};
use datafusion::arrow::datatypes::DataType::{self, Timestamp};
use datafusion::arrow::datatypes::TimeUnit::{Microsecond, Second};
use datafusion::arrow::datatypes::TimestampMicrosecondType;
use datafusion::arrow::temporal_conversions::as_datetime_with_timezone;
use datafusion::common::{DFSchema, ScalarValue, exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, TypeSignature, cast, lit,
};
use withy_model::{Type, Value};

use super::function::function;
use crate::types::{UTC, arrow_type, cast_strictly};

/// What AT TIME ZONE calls, with the zone first.
pub(super) const TIMEZONE: &str = "timezone";

const DAY_MICROS: i64 = 86_400_000_000;
/// It lies past the year 9999, and well within what the calendar can work out.
const FARTHEST_MICROS: u64 = 400_000_000_000_000_000;

pub(super) fn functions() -> [ScalarUDF; 1] {
    [function(TIMEZONE, TypeSignature::Any(2), shifted_type, shift_all)]
}

fn shifted_type(types: &[DataType]) -> Result<DataType> {
    match types {
        [_, Timestamp(_, None)] => Ok(arrow_type(Type::Timestamp)),
        [_, Timestamp(..) | DataType::Date32 | DataType::Utf8 | DataType::Null] => Ok(Timestamp(Microsecond, None)),
        _ => plan_err!("AT TIME ZONE takes a timestamp and the name of a zone"),
    }
}

fn shift_all(call: ScalarFunctionArgs) -> Result<ColumnarValue> {
    let arrays = ColumnarValue::values_to_arrays(&call.args)?;
    let zones = cast_strictly(&arrays[0], &DataType::Utf8)?;
    let times = cast_strictly(&arrays[1], &arrow_type(Type::Timestamp))?;
    let gives_instants = matches!(call.return_type(), Timestamp(_, Some(_)));
    let mut shifted: Vec<Option<i64>> = Vec::new();
    for (zone, micros) in zones.as_string::<i32>().iter().zip(times.as_primitive::<TimestampMicrosecondType>()) {
        let Some((zone, micros)) = zone.zip(micros) else {
            shifted.push(None);
            continue;
        };
        let zone: Tz = if zone.eq_ignore_ascii_case("utc") { UTC.parse()? } else { zone.parse()? };
        let offset = if gives_instants { -offset_of_reading(micros, zone)? } else { offset_at(micros, zone)? };
        shifted.push(Some(micros + offset));
    }
    let shifted = TimestampMicrosecondArray::from(shifted).with_data_type(call.return_type().clone());
    Ok(ColumnarValue::Array(Arc::new(shifted)))
}

/// How far the zone's clocks are ahead of UTC at an instant.
fn offset_at(micros: i64, zone: Tz) -> Result<i64> {
    match as_datetime_with_timezone::<TimestampMicrosecondType>(micros, zone) {
        Some(time) if micros.unsigned_abs() < FARTHEST_MICROS => {
            Ok(time.naive_local().and_utc().timestamp_micros() - micros)
        }
        _ => exec_err!("AT TIME ZONE was given a timestamp that is out of range"),
    }
}

/// As in PostgreSQL, a reading that the clocks repeat has the later offset, and one that they skip has the earlier.
fn offset_of_reading(micros: i64, zone: Tz) -> Result<i64> {
    let later = offset_at(micros.saturating_add(DAY_MICROS), zone)?;
    if offset_at(micros - later, zone)? == later { Ok(later) } else { offset_at(micros - DAY_MICROS, zone) }
}

/// An integer that is cast to a timestamp counts seconds.
pub(crate) fn align_epoch(expr: &mut Expr, schema: &DFSchema) -> Result<()> {
    if let Expr::Cast(it) = expr
        && let Timestamp(Microsecond, zone) = it.field.data_type()
        && it.expr.get_type(schema)? == DataType::Int64
    {
        *it.expr = cast(Expr::clone(&it.expr), Timestamp(Second, zone.clone()));
    }
    Ok(())
}

/// The literal `text` as a `ty`, if that is a timestamp in UTC and INSERT would take the text. Arrow reads fewer forms.
pub(crate) fn read_timestamp(text: &Expr, ty: &DataType) -> Option<Expr> {
    let Timestamp(Microsecond, zone) = ty else { return None };
    let text = text.as_literal()?.try_as_str()??;
    let Value::Timestamp(micros) = Value::parse(text, Type::Timestamp).ok()? else { return None };
    let is_utc = zone.as_deref().is_none_or(|it| it == UTC);
    is_utc.then(|| lit(ScalarValue::TimestampMicrosecond(Some(micros), zone.clone())))
}
