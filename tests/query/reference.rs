//! Plain DataFusion over tables in memory, whose answers a cluster must equal.

use std::sync::Arc;

use withy_client::{Column, Decimal, Type, Value};
use withy_query::datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, new_empty_array};
use withy_query::datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Field, Float64Type, Int32Type, Int64Type, Schema,
    TimeUnit, TimestampMicrosecondType,
};
use withy_query::datafusion::common::{DFSchema, Result, ScalarValue};
use withy_query::datafusion::datasource::MemTable;
use withy_query::datafusion::execution::FunctionRegistry;
use withy_query::datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use withy_query::datafusion::logical_expr::{ExprSchemable, cast};
use withy_query::datafusion::prelude::{SessionConfig, SessionContext};
use withy_query::datafusion::sql::sqlparser::ast::BinaryOperator;

use super::answer::line;

const UTC: &str = "+00:00";

/// Rounds a quotient of decimals to 16 places. DataFusion's own stops four places after its
/// dividend.
#[derive(Debug)]
struct Quotients;

impl ExprPlanner for Quotients {
    fn plan_binary_op(
        &self,
        expr: RawBinaryExpr,
        schema: &DFSchema,
    ) -> Result<PlannerResult<RawBinaryExpr>> {
        if expr.op != BinaryOperator::Divide || !expr.left.get_type(schema)?.is_decimal() {
            return Ok(PlannerResult::Original(expr));
        }
        let quotient = cast(expr.left, DataType::Decimal256(76, 20))
            / cast(expr.right, DataType::Decimal256(76, 10));
        Ok(PlannerResult::Planned(cast(
            quotient,
            DataType::Decimal128(38, 16),
        )))
    }
}

pub struct Reference(SessionContext);

impl Reference {
    /// It runs each query in one partition, so that its answers owe nothing to hashing rows apart.
    pub fn new() -> Self {
        let mut config = SessionConfig::new().with_target_partitions(1);
        config.options_mut().sql_parser.parse_float_as_decimal = true;
        let mut context = SessionContext::new_with_config(config);
        context.register_expr_planner(Arc::new(Quotients)).unwrap();
        Self(context)
    }

    /// There must be at least one batch.
    pub fn add_batches(&self, name: &str, batches: Vec<RecordBatch>) {
        let table = MemTable::try_new(batches[0].schema(), vec![batches]).unwrap();
        self.0.register_table(name, Arc::new(table)).unwrap();
    }

    pub fn add_rows(&self, name: &str, columns: &[Column], rows: &[Vec<Value>]) {
        let fields: Vec<Field> = columns
            .iter()
            .map(|it| Field::new(&it.name, arrow_type(it.ty), true))
            .collect();
        let array = |(place, column): (usize, &Column)| match rows {
            [] => new_empty_array(&arrow_type(column.ty)),
            _ => ScalarValue::iter_to_array(rows.iter().map(|row| scalar(&row[place], column.ty)))
                .unwrap(),
        };
        let arrays = columns.iter().enumerate().map(array).collect();
        self.add_batches(
            name,
            vec![RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays).unwrap()],
        );
    }

    pub async fn lines(&self, statement: &str) -> Vec<String> {
        let frame = self
            .0
            .sql(statement)
            .await
            .unwrap_or_else(|error| panic!("{statement}: {error}"));
        batch_lines(
            &frame
                .collect()
                .await
                .unwrap_or_else(|error| panic!("{statement}: {error}")),
        )
    }
}

pub fn batch_lines(batches: &[RecordBatch]) -> Vec<String> {
    batches
        .iter()
        .flat_map(batch_rows)
        .map(|row| line(&row))
        .collect()
}

pub fn batch_rows(batch: &RecordBatch) -> Vec<Vec<Value>> {
    let mut rows = vec![Vec::new(); batch.num_rows()];
    for array in batch.columns() {
        rows.iter_mut()
            .zip(values(array))
            .for_each(|(row, value)| row.push(value));
    }
    rows
}

fn values(array: &ArrayRef) -> Vec<Value> {
    match *array.data_type() {
        DataType::Boolean => array.as_boolean().iter().map(Value::from).collect(),
        DataType::Int32 => array
            .as_primitive::<Int32Type>()
            .iter()
            .map(Value::from)
            .collect(),
        DataType::Int64 => array
            .as_primitive::<Int64Type>()
            .iter()
            .map(Value::from)
            .collect(),
        DataType::Float64 => array
            .as_primitive::<Float64Type>()
            .iter()
            .map(Value::from)
            .collect(),
        DataType::Decimal128(_, scale) => {
            let decimal = |units: i128| Decimal {
                units,
                scale: scale as u8,
            };
            array
                .as_primitive::<Decimal128Type>()
                .iter()
                .map(|units| Value::from(units.map(decimal)))
                .collect()
        }
        DataType::Utf8 => array.as_string::<i32>().iter().map(Value::from).collect(),
        DataType::Utf8View => array.as_string_view().iter().map(Value::from).collect(),
        DataType::Binary => array.as_binary::<i32>().iter().map(Value::from).collect(),
        DataType::Date32 => array
            .as_primitive::<Date32Type>()
            .iter()
            .map(|days| days.map_or(Value::Null, Value::Date))
            .collect(),
        DataType::Timestamp(TimeUnit::Microsecond, _) => {
            let instants = array.as_primitive::<TimestampMicrosecondType>();
            instants
                .iter()
                .map(|micros| micros.map_or(Value::Null, Value::Timestamp))
                .collect()
        }
        ref other => panic!("no column has the type {other}"),
    }
}

pub fn arrow_type(ty: Type) -> DataType {
    match ty {
        Type::Bool => DataType::Boolean,
        Type::Int => DataType::Int64,
        Type::Float => DataType::Float64,
        Type::Decimal { precision, scale } => DataType::Decimal128(precision, scale as i8),
        Type::Text | Type::Uuid | Type::Json => DataType::Utf8,
        Type::Bytes => DataType::Binary,
        Type::Date => DataType::Date32,
        Type::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
    }
}

fn scalar(value: &Value, ty: Type) -> ScalarValue {
    match (value.clone(), ty) {
        (Value::Null, _) => ScalarValue::try_new_null(&arrow_type(ty)).unwrap(),
        (Value::Bool(flag), _) => ScalarValue::Boolean(Some(flag)),
        (Value::Int(int), _) => ScalarValue::Int64(Some(int)),
        (Value::Float(float), _) => ScalarValue::Float64(Some(float)),
        (Value::Decimal(decimal), Type::Decimal { precision, scale }) => {
            ScalarValue::Decimal128(Some(decimal.units), precision, scale as i8)
        }
        (Value::Bytes(bytes), _) => ScalarValue::Binary(Some(bytes)),
        (Value::Date(days), _) => ScalarValue::Date32(Some(days)),
        (Value::Timestamp(micros), _) => {
            ScalarValue::TimestampMicrosecond(Some(micros), Some(UTC.into()))
        }
        (text, _) => ScalarValue::Utf8(Some(text.to_string())),
    }
}
