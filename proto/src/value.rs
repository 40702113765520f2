//! Conversions of values, rows and filters.
//!
//! A decoded value has yet to be checked against its column.

use withy_model::{Comparison, Decimal, Error, Filter, Result, Row, Type, Value};

use crate::time::{decode_time, encode_time};
use crate::v1::{self, filter, value::Kind};

/// Converts each item to its message.
pub fn encode_all<T, M: From<T>>(items: impl IntoIterator<Item = T>) -> Vec<M> {
    items.into_iter().map(M::from).collect()
}

/// Converts each message to the model, and stops at the first that is malformed.
pub fn decode_all<M, T: TryFrom<M, Error = Error>>(
    messages: impl IntoIterator<Item = M>,
) -> Result<Vec<T>> {
    let messages = messages.into_iter();
    // Collecting into a `Result` would lose the size hint, and reallocate.
    let mut all = Vec::with_capacity(messages.size_hint().0);
    for message in messages {
        all.push(T::try_from(message)?);
    }
    Ok(all)
}

impl From<Value> for v1::Value {
    fn from(value: Value) -> Self {
        let kind = match value {
            Value::Null => Kind::NullValue(0),
            Value::Bool(flag) => Kind::BoolValue(flag),
            Value::Int(int) => Kind::IntValue(int),
            Value::Float(float) => Kind::FloatValue(float),
            Value::Decimal(_) => Kind::DecimalValue(value.to_string()),
            Value::Text(text) => Kind::TextValue(text),
            Value::Bytes(bytes) => Kind::BytesValue(bytes),
            Value::Date(_) => Kind::DateValue(value.to_string()),
            Value::Timestamp(micros) => Kind::TimestampValue(encode_time(micros)),
            Value::Uuid(_) => Kind::UuidValue(value.to_string()),
            Value::Json(text) => Kind::JsonValue(text),
        };
        Self { kind: Some(kind) }
    }
}

impl TryFrom<v1::Value> for Value {
    type Error = Error;

    fn try_from(value: v1::Value) -> Result<Self> {
        match value.kind {
            Some(Kind::TextValue(text)) => Ok(Self::Text(text)),
            Some(Kind::BytesValue(bytes)) => Ok(Self::Bytes(bytes)),
            Some(Kind::JsonValue(text)) => Ok(Self::Json(text)),
            _ => Self::try_from(&value),
        }
    }
}

impl TryFrom<&v1::Value> for Value {
    type Error = Error;

    fn try_from(value: &v1::Value) -> Result<Self> {
        Ok(match &value.kind {
            None | Some(Kind::NullValue(_)) => Self::Null,
            Some(Kind::BoolValue(flag)) => Self::Bool(*flag),
            Some(Kind::IntValue(int)) => Self::Int(*int),
            Some(Kind::FloatValue(float)) => Self::Float(*float),
            Some(Kind::DecimalValue(text)) => {
                let decimal = Decimal::parse(text).ok_or_else(|| {
                    Error::invalid("a decimal_value is a number of up to 38 digits, such as -12.50")
                })?;
                Self::Decimal(decimal)
            }
            Some(Kind::TextValue(text)) => Self::Text(text.clone()),
            Some(Kind::BytesValue(bytes)) => Self::Bytes(bytes.clone()),
            Some(Kind::DateValue(text)) => Self::parse(text, Type::Date)?,
            Some(Kind::TimestampValue(time)) => Self::Timestamp(decode_time(*time)?),
            Some(Kind::UuidValue(text)) => Self::parse(text, Type::Uuid)?,
            Some(Kind::JsonValue(text)) => Self::Json(text.clone()),
        })
    }
}

impl From<Row> for v1::Row {
    fn from(row: Row) -> Self {
        let names = row.names().clone();
        let version = row.version();
        let columns = names
            .iter()
            .cloned()
            .zip(row.into_values().into_iter().map(Into::into))
            .collect();
        Self {
            columns,
            version,
            ..Self::default()
        }
    }
}

const COMPARISONS: [(Comparison, filter::Comparison); 8] = [
    (Comparison::Equal, filter::Comparison::Equal),
    (Comparison::NotEqual, filter::Comparison::NotEqual),
    (Comparison::Less, filter::Comparison::Less),
    (Comparison::LessOrEqual, filter::Comparison::LessOrEqual),
    (Comparison::Greater, filter::Comparison::Greater),
    (
        Comparison::GreaterOrEqual,
        filter::Comparison::GreaterOrEqual,
    ),
    (Comparison::IsNull, filter::Comparison::IsNull),
    (Comparison::IsNotNull, filter::Comparison::IsNotNull),
];

impl From<Filter> for v1::Filter {
    fn from(filter: Filter) -> Self {
        let comparison = COMPARISONS
            .into_iter()
            .find(|pair| pair.0 == filter.comparison)
            .map_or(0, |pair| pair.1.into());
        Self {
            column: filter.column,
            comparison,
            value: Some(filter.value.into()),
        }
    }
}

impl TryFrom<v1::Filter> for Filter {
    type Error = Error;

    fn try_from(filter: v1::Filter) -> Result<Self> {
        let (comparison, _) = COMPARISONS
            .into_iter()
            .find(|pair| pair.1 == filter.comparison())
            .ok_or_else(|| Error::invalid("a filter needs a comparison"))?;
        // A filter only compares, so its value may be finer or larger than any that a column holds.
        Ok(match filter.value.unwrap_or_default().kind {
            Some(Kind::TimestampValue(time)) if time.nanos > 0 && time.nanos % 1_000 != 0 => {
                let floor = prost_types::Timestamp {
                    nanos: time.nanos / 1_000 * 1_000,
                    ..time
                };
                let value = Value::Timestamp(decode_time(floor)?);
                Self::new(filter.column, comparison, value).just_after()
            }
            Some(Kind::DecimalValue(text)) if is_long_number(&text) => {
                Self::new(filter.column, comparison, text)
            }
            kind => Self::new(
                filter.column,
                comparison,
                Value::try_from(v1::Value { kind })?,
            ),
        })
    }
}

/// Whether it is a number, but none that a [`Decimal`] holds.
fn is_long_number(text: &str) -> bool {
    Decimal::parse(text).is_none() && text.parse::<f64>().is_ok_and(|number| !number.is_nan())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn below(kind: Kind) -> Result<Filter> {
        let value = Some(v1::Value { kind: Some(kind) });
        v1::Filter {
            column: "a".to_owned(),
            comparison: filter::Comparison::Less.into(),
            value,
        }
        .try_into()
    }

    #[test]
    fn a_filter_takes_a_value_that_no_column_holds() {
        let time = |nanos| Kind::TimestampValue(prost_types::Timestamp { seconds: 1, nanos });
        assert_eq!(
            below(time(2_001)),
            Ok(Filter::new(
                "a",
                Comparison::LessOrEqual,
                Value::Timestamp(1_000_002)
            ))
        );
        assert_eq!(
            below(Kind::DecimalValue("1e50".to_owned())),
            Ok(Filter::new("a", Comparison::Less, "1e50"))
        );
        for kind in [
            time(-1),
            time(1_000_000_001),
            Kind::DecimalValue("NaN".to_owned()),
        ] {
            assert!(below(kind.clone()).is_err(), "{kind:?}");
        }
    }
}
