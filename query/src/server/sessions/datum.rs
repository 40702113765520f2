//! A result's values with all that Arrow knows of their types, of which withy's own have less.

use datafusion::arrow::array::{Array, AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use withy_model::{Result, Type, Value};

use crate::errors::from_datafusion;
use crate::types::{cast_strictly, item_field, type_of};
use crate::values::{cells_of, durations};

#[derive(Clone, Debug, PartialEq)]
pub enum SqlType {
    Stored(Type),
    SmallInt,
    Integer,
    Real,
    /// With no time zone.
    LocalTimestamp,
    Time,
    Interval,
    List(Box<Self>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    Value(Value),
    /// An interval, or a time as that since midnight.
    Duration {
        text: String,
        months: i32,
        days: i32,
        micros: i64,
    },
    List(Vec<Self>),
}

pub struct ResultColumn {
    pub name: String,
    pub ty: SqlType,
}

fn sql_type(field: &Field) -> SqlType {
    match (field.data_type(), item_field(field)) {
        // A list of lists stays JSON.
        (_, Some(item)) if item_field(item).is_none() => SqlType::List(Box::new(sql_type(item))),
        (DataType::Int8 | DataType::Int16, _) => SqlType::SmallInt,
        (DataType::Int32, _) => SqlType::Integer,
        (DataType::Float32, _) => SqlType::Real,
        (DataType::Timestamp(_, None), _) => SqlType::LocalTimestamp,
        (DataType::Time32(_) | DataType::Time64(_), _) => SqlType::Time,
        (DataType::Interval(_) | DataType::Duration(_), _) => SqlType::Interval,
        _ => SqlType::Stored(type_of(field)),
    }
}

pub(super) fn columns_of(schema: &Schema) -> Vec<ResultColumn> {
    let column = |field: &Field| ResultColumn {
        name: field.name().clone(),
        ty: sql_type(field),
    };
    schema.fields().iter().map(|it| column(it)).collect()
}

fn datums_of(field: &Field, array: &dyn Array) -> datafusion::error::Result<Vec<Datum>> {
    let null = Datum::Value(Value::Null);
    match (sql_type(field), item_field(field)) {
        (SqlType::List(_), Some(item)) => {
            let lists = cast_strictly(array, &DataType::List(item.clone()))?;
            let lists = lists.as_list::<i32>().iter();
            lists
                .map(|it| {
                    it.map_or(Ok(null.clone()), |list| {
                        datums_of(item, &list).map(Datum::List)
                    })
                })
                .collect()
        }
        (SqlType::Time | SqlType::Interval, _) => {
            let datum = |(text, parts): (Value, Option<_>)| match parts {
                Some((months, days, micros)) => Datum::Duration {
                    text: text.to_string(),
                    months,
                    days,
                    micros,
                },
                None => null.clone(),
            };
            Ok(cells_of(field, array)?
                .into_iter()
                .zip(durations(array)?)
                .map(datum)
                .collect())
        }
        _ => Ok(cells_of(field, array)?
            .into_iter()
            .map(Datum::Value)
            .collect()),
    }
}

pub(super) fn rows_of(batch: &RecordBatch) -> Result<Vec<Vec<Datum>>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for (field, array) in batch.schema_ref().fields().iter().zip(batch.columns()) {
        let column = datums_of(field, array).map_err(from_datafusion)?;
        rows.iter_mut()
            .zip(column)
            .for_each(|(row, datum)| row.push(datum));
    }
    Ok(rows)
}
