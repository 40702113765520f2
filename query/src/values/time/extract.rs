//! `extract` and `date_part`, which return a field of a date, a timestamp, a time or an interval:
//! the first as a decimal, and the second as a float.

use std::sync::Arc;

use chrono::{Datelike, NaiveDate};
use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, FieldRef, Float64Type,
};
use datafusion::common::{ScalarValue, exec_datafusion_err, plan_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::interval_arithmetic;
use datafusion::logical_expr::preimage::PreimageResult;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    TypeSignature, Volatility,
};

use super::super::udf::function;
use super::calendar::{
    DAY, HOUR, JULIAN_1970, MILLISECOND, MINUTE, SECOND, date_of, date_of_day, first_of,
    without_year_zero,
};
use super::columns::{Column, evaluate, intervals, micros, texts};
use super::interval::Interval;
use super::sql_type::SqlType;
use super::units::Unit;
use super::zones::Zone;

/// The function that EXTRACT becomes. Its first argument is the name of the field.
pub(super) const EXTRACT: &str = "extract";

const JULIAN_SCALE: u8 = 20;
const DAY_SECONDS: i64 = DAY / SECOND;
/// In the epoch of an interval, a year has 365.25 days.
const YEAR_SECONDS: i64 = 31_557_600;

pub(super) fn functions() -> [ScalarUDF; 2] {
    let date_part = function("date_part", TypeSignature::Any(2), float_type, |call| {
        evaluate(call, floats_of)
    });
    [
        ScalarUDF::new_from_impl(Extract(Signature::any(2, Volatility::Immutable))),
        date_part.with_aliases(["datepart"]),
    ]
}

fn float_type(types: &[DataType]) -> Result<DataType> {
    match SqlType::of_each(types)[..] {
        [field, from] if field.is_untyped() && (from.is_temporal() || from.is_untyped()) => {
            Ok(DataType::Float64)
        }
        _ => {
            plan_err!(
                "extract and date_part take the name of a field, and a date, a timestamp, a time \
                 or an interval"
            )
        }
    }
}

fn scale(unit: Unit, sql_type: SqlType) -> u8 {
    match unit {
        _ if sql_type == SqlType::Date => 0,
        Unit::Millisecond => 3,
        Unit::Second | Unit::Epoch => 6,
        Unit::Julian => JULIAN_SCALE,
        _ => 0,
    }
}

fn decimal_type(unit: Unit, sql_type: SqlType) -> DataType {
    let whole_digits = match unit {
        Unit::Epoch => 16,
        Unit::Nanosecond => 11,
        _ => 10,
    };
    DataType::Decimal128(
        whole_digits + scale(unit, sql_type),
        scale(unit, sql_type) as i8,
    )
}

/// The scale of `extract`'s result depends on the field, which must therefore be a literal.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Extract(Signature);

impl ScalarUDFImpl for Extract {
    fn name(&self) -> &str {
        EXTRACT
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(decimal_type(Unit::Epoch, SqlType::TimestampTz))
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let types: Vec<DataType> = call
            .arg_fields
            .iter()
            .map(|field| field.data_type().clone())
            .collect();
        float_type(&types)?;
        let name = call
            .scalar_arguments
            .first()
            .and_then(|it| it.and_then(ScalarValue::try_as_str))
            .flatten();
        let Some(name) = name else {
            return plan_err!(
                "extract takes the name of a field, as in extract(year from day); else use \
                 date_part"
            );
        };
        let ty = decimal_type(Unit::parse(name)?, SqlType::of(&types[1]));
        Ok(Arc::new(Field::new(
            EXTRACT,
            ty,
            call.arg_fields[1].is_nullable(),
        )))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let ColumnarValue::Scalar(ScalarValue::Utf8(Some(name))) = &call.args[0] else {
            return plan_err!(
                "extract takes the name of a field, as in extract(year from day); else use \
                 date_part"
            );
        };
        let unit = Unit::parse(name)?;
        evaluate(call, |arguments, _| decimals_of(unit, &arguments[1]))
    }

    /// Turns a test of the year into a range of the column, which a key or an index can serve.
    fn preimage(
        &self,
        arguments: &[Expr],
        literal: &Expr,
        context: &SimplifyContext,
    ) -> Result<PreimageResult> {
        let [Expr::Literal(ScalarValue::Utf8(Some(name)), _), operand] = arguments else {
            return Ok(PreimageResult::None);
        };
        let Some(&ScalarValue::Decimal128(Some(year @ 1..=9998), _, 0)) = literal.as_literal()
        else {
            return Ok(PreimageResult::None);
        };
        let ty = context.get_data_type(operand)?;
        let sql_type = SqlType::of(&ty);
        if Unit::find(name) != Some(Unit::Year)
            || !sql_type.has_date()
            || sql_type.data_type() != ty
        {
            return Ok(PreimageResult::None);
        }
        let start = |year: i128| -> Result<ScalarValue> {
            let array = Column::constant(first_of(year as i32, 1)?).into_times(sql_type)?;
            ScalarValue::try_from_array(&array, 0)
        };
        let interval = Box::new(interval_arithmetic::Interval::try_new(
            start(year)?,
            start(year + 1)?,
        )?);
        Ok(PreimageResult::Range {
            expr: operand.clone(),
            interval,
        })
    }
}

fn decimals_of(unit: Unit, values: &ArrayRef) -> Result<ArrayRef> {
    let sql_type = SqlType::of(values.data_type());
    let fields = match values.as_primitive_opt::<Date32Type>() {
        Some(dates) => dates.try_unary::<_, Decimal128Type, _>(|days| of_date(unit, days))?,
        None if sql_type == SqlType::Interval => intervals(values)?
            .map(|interval| of_interval(unit, interval))?
            .into_primitive::<Decimal128Type>(),
        None => {
            let zone = Zone::of_type(values.data_type())?;
            let fields = micros(values, SqlType::Timestamp)?.map(|time| match sql_type {
                SqlType::Date => of_date(unit, time.div_euclid(DAY) as i32),
                _ => of_time(unit, time, sql_type, zone),
            });
            fields?.into_primitive::<Decimal128Type>()
        }
    };
    Ok(Arc::new(
        fields.with_data_type(decimal_type(unit, sql_type)),
    ))
}

/// `date_part`. The floats are added in PostgreSQL's order, which decides their last digit.
fn floats_of(arguments: &[ArrayRef], _: SqlType) -> Result<ArrayRef> {
    let units = texts(&arguments[0]).map(Unit::parse)?;
    let values = &arguments[1];
    let sql_type = SqlType::of(values.data_type());
    let zone = Zone::of_type(values.data_type())?;
    let fields = if sql_type == SqlType::Interval {
        units.zip_with(intervals(values)?, |unit, interval| match unit {
            Unit::Epoch => {
                let time = interval.micros as f64 / 1e6;
                Ok(whole_seconds(interval)
                    .into_iter()
                    .fold(time, |sum, part| sum + part as f64))
            }
            _ => Ok(float(unit, of_interval(unit, interval)?)),
        })?
    } else {
        units.zip_with(
            micros(values, SqlType::Timestamp)?,
            |unit, time| match unit {
                Unit::Julian if sql_type != SqlType::Time => {
                    let seconds = float(Unit::Second, time.rem_euclid(DAY).into());
                    Ok((time.div_euclid(DAY) + JULIAN_1970) as f64 + seconds / DAY_SECONDS as f64)
                }
                _ => Ok(float(unit, of_time(unit, time, sql_type, zone)?)),
            },
        )?
    };
    Ok(Arc::new(fields.into_primitive::<Float64Type>()))
}

/// Converts the unscaled value of a field to a float.
fn float(unit: Unit, field: i128) -> f64 {
    let seconds = (field / i128::from(SECOND)) as f64;
    let micros = (field % i128::from(SECOND)) as f64;
    match unit {
        Unit::Second => seconds + micros / 1e6,
        Unit::Millisecond => seconds * 1e3 + micros / MILLISECOND as f64,
        Unit::Epoch => field as f64 / 1e6,
        _ => field as f64,
    }
}

fn missing(sql_type: SqlType) -> DataFusionError {
    exec_datafusion_err!(
        "{} does not have the field that extract or date_part asks for",
        sql_type.name()
    )
}

// The functions below return a field as the unscaled value of its decimal: seconds as microseconds,
// for example.

fn of_date(unit: Unit, days: i32) -> Result<i128> {
    let field = match unit {
        Unit::Epoch => Some(i64::from(days) * DAY_SECONDS),
        Unit::Julian => Some(i64::from(days) + JULIAN_1970),
        _ => of_calendar(unit, date_of_day(days.into())?),
    };
    field.map(i128::from).ok_or_else(|| missing(SqlType::Date))
}

/// A field of a timestamp or a time.
fn of_time(unit: Unit, time: i64, sql_type: SqlType, zone: Zone) -> Result<i128> {
    let local = zone.to_local(time)?;
    let field = match unit {
        Unit::Epoch => Some(time),
        _ if sql_type == SqlType::Time => of_clock(unit, time),
        Unit::Offset => (sql_type == SqlType::TimestampTz && local == time).then_some(0),
        Unit::Julian => {
            let micros = i128::from(local + JULIAN_1970 * DAY);
            let day = i128::from(DAY);
            let one = 10_i128.pow(JULIAN_SCALE.into());
            return Ok(micros / day * one + (micros % day * one + day / 2) / day);
        }
        _ => match of_clock(unit, local.rem_euclid(DAY)) {
            None => of_calendar(unit, date_of(local)?),
            field => field,
        },
    };
    let named = if sql_type == SqlType::Date {
        SqlType::Timestamp
    } else {
        sql_type
    };
    field.map(i128::from).ok_or_else(|| missing(named))
}

fn of_clock(unit: Unit, micros: i64) -> Option<i64> {
    match unit {
        Unit::Hour => Some(micros / HOUR),
        Unit::Minute => Some(micros % HOUR / MINUTE),
        Unit::Second | Unit::Millisecond | Unit::Microsecond => Some(micros % MINUTE),
        Unit::Nanosecond => Some(micros % MINUTE * 1_000),
        _ => None,
    }
}

fn of_calendar(unit: Unit, date: NaiveDate) -> Option<i64> {
    let era_of = |years: i32| i64::from(without_year_zero((date.year() - 1).div_euclid(years) + 1));
    Some(match unit {
        Unit::Year => without_year_zero(date.year()).into(),
        Unit::Month => date.month().into(),
        Unit::Day => date.day().into(),
        Unit::Quarter => (date.month0() / 3 + 1).into(),
        Unit::Week => date.iso_week().week().into(),
        Unit::IsoYear => without_year_zero(date.iso_week().year()).into(),
        Unit::DayOfWeek => date.weekday().num_days_from_sunday().into(),
        Unit::IsoDayOfWeek => date.weekday().number_from_monday().into(),
        Unit::DayOfYear => date.ordinal().into(),
        Unit::Decade => date.year().div_euclid(10).into(),
        Unit::Century => era_of(100),
        Unit::Millennium => era_of(1_000),
        _ => return None,
    })
}

/// The seconds in the years, in the remaining months and in the days of an interval.
fn whole_seconds(interval: Interval) -> [i64; 3] {
    let months = i64::from(interval.months);
    [
        months / 12 * YEAR_SECONDS,
        months % 12 * 30 * DAY_SECONDS,
        i64::from(interval.days) * DAY_SECONDS,
    ]
}

fn of_interval(unit: Unit, interval: Interval) -> Result<i128> {
    let field: Option<i64> = match unit {
        Unit::Epoch => {
            let seconds: i64 = whole_seconds(interval).into_iter().sum();
            return Ok(i128::from(seconds) * i128::from(SECOND) + i128::from(interval.micros));
        }
        Unit::Day => Some(interval.days.into()),
        Unit::Month => Some((interval.months % 12).into()),
        Unit::Quarter => Some((interval.months % 12 / 3 + 1).into()),
        _ => unit
            .months()
            .map(|months| i64::from(interval.months / months))
            .or(of_clock(unit, interval.micros)),
    };
    field
        .map(i128::from)
        .ok_or_else(|| missing(SqlType::Interval))
}
