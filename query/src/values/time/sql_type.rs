//! Classifies Arrow's types into the SQL types that the temporal functions tell apart.

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::types::UTC;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SqlType {
    Date,
    /// `timestamp without time zone`: a local time, as some clock shows it.
    Timestamp,
    /// `timestamp with time zone`: an instant.
    TimestampTz,
    Time,
    Interval,
    Integer,
    /// A float or a decimal.
    Fractional,
    Text,
    Null,
    Other,
}

impl SqlType {
    pub fn of(ty: &DataType) -> Self {
        match ty {
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Interval(_) | DataType::Duration(_) => Self::Interval,
            DataType::Null => Self::Null,
            _ if ty.is_integer() => Self::Integer,
            _ if ty.is_numeric() => Self::Fractional,
            _ if ty.is_string() => Self::Text,
            _ => Self::Other,
        }
    }

    pub fn of_expr(expr: &Expr, schema: &DFSchema) -> Result<Self> {
        Ok(Self::of(&expr.get_type(schema)?))
    }

    pub fn of_each(types: &[DataType]) -> Vec<Self> {
        types.iter().map(Self::of).collect()
    }

    /// The Arrow type that results of this SQL type have.
    pub fn data_type(self) -> DataType {
        match self {
            Self::Date => DataType::Date32,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            // DataFusion's planner gives `time` this type. The values are whole microseconds.
            Self::Time => DataType::Time64(TimeUnit::Nanosecond),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Integer => DataType::Int64,
            Self::Fractional => DataType::Float64,
            Self::Text => DataType::Utf8,
            Self::Null | Self::Other => DataType::Null,
        }
    }

    /// The type's name in an error message.
    pub fn name(self) -> &'static str {
        match self {
            Self::Date => "a date",
            Self::Timestamp => "a timestamp without a zone",
            Self::TimestampTz => "a timestamp",
            Self::Time => "a time",
            Self::Interval => "an interval",
            Self::Integer => "an integer",
            Self::Fractional => "a float or a decimal",
            Self::Text => "text",
            Self::Null => "NULL",
            Self::Other => "a value of another type",
        }
    }

    /// Whether it is a date or a timestamp.
    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp | Self::TimestampTz)
    }

    pub fn is_temporal(self) -> bool {
        self.has_date() || matches!(self, Self::Time | Self::Interval)
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Fractional)
    }

    /// Whether it may be an untyped literal, which takes the type that its context calls for.
    pub fn is_untyped(self) -> bool {
        matches!(self, Self::Text | Self::Null)
    }

    /// The temporal type that all of `sql_types` can be cast to, if there is one.
    pub fn common(sql_types: &[Self]) -> Option<Self> {
        let widest = [
            Self::TimestampTz,
            Self::Timestamp,
            Self::Date,
            Self::Interval,
            Self::Time,
        ];
        let widest = widest.into_iter().find(|it| sql_types.contains(it))?;
        let fits =
            |it: &Self| it.is_untyped() || (it.is_temporal() && it.has_date() == widest.has_date());
        sql_types.iter().all(fits).then_some(widest)
    }
}

/// The common type of dates, timestamps, times or intervals. `None` for other types.
pub(crate) fn common_temporal_type(types: &[DataType]) -> Option<DataType> {
    SqlType::common(&SqlType::of_each(types)).map(SqlType::data_type)
}

/// The zone in a timestamp's Arrow type, unless that is UTC. `from_unixtime` makes such timestamps.
pub(super) fn zone_label(ty: &DataType) -> Option<&str> {
    match ty {
        DataType::Timestamp(_, Some(zone)) if &**zone != UTC => Some(&**zone),
        _ => None,
    }
}
