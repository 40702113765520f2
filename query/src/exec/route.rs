//! The route operator: decides which slot each row goes to in a shuffle or a broadcast.
//!
//! A key goes where withy's own hash would store it, so rows that move meet those that stay in
//! place. But it is DataFusion that sends the rows, and it partitions by another hash. So each row
//! gets an extra column with a *token*: a number that DataFusion's hash sends to the chosen slot.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray, UInt32Array,
};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt32Type};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::metrics::Time;
use datafusion::physical_plan::repartition::BatchPartitioner;
use futures::{StreamExt, TryStreamExt, stream};
use withy_model::{Value, key};
use withy_proto::peer::RouteStep;
use withy_proto::peer::route_step::Kind;
use withy_router::bucket_of_values;

use super::stream::Batches;
use super::tasks::Task;
use crate::values::sql_values_of;

/// The name of the column of tokens.
const TOKEN: &str = "slot";

pub(super) fn schema(route: &RouteStep, input: SchemaRef) -> SchemaRef {
    let token =
        (route.kind() != Kind::Keep).then(|| Arc::new(Field::new(TOKEN, DataType::UInt32, false)));
    Arc::new(Schema::new(
        input
            .fields()
            .iter()
            .cloned()
            .chain(token)
            .collect::<Vec<_>>(),
    ))
}

/// The token of each slot. They are found by trying numbers on DataFusion's own partitioner, so a
/// change of its hash does no harm.
fn tokens(slots: usize) -> Result<Vec<u32>> {
    let mut partitioner = BatchPartitioner::new_hash_partitioner(
        vec![Arc::new(Column::new(TOKEN, 0))],
        slots,
        Time::new(),
    )?;
    let mut tokens = vec![None; slots];
    let mut tried = 0;
    while tokens.contains(&None) {
        let numbers: ArrayRef = Arc::new(UInt32Array::from_iter_values(tried..tried + 64));
        partitioner.partition(
            RecordBatch::try_from_iter([(TOKEN, numbers)])?,
            |slot, batch| {
                let landed = batch.column(0).as_primitive::<UInt32Type>().values();
                tokens[slot] = tokens[slot].or(landed.first().copied());
                Ok(())
            },
        )?;
        tried += 64;
    }
    Ok(tokens.into_iter().flatten().collect())
}

/// One column of a key. The commonest types are read from the array, without a `Value` for each
/// cell.
enum Cells<'a> {
    Int(&'a Int64Array),
    Text(&'a StringArray),
    Other(Vec<Value>),
}

impl<'a> Cells<'a> {
    fn new(array: &'a ArrayRef, is_uuid: bool) -> Result<Self> {
        let text = || array.as_string_opt().filter(|_| !is_uuid).map(Self::Text);
        if let Some(cells) = array.as_primitive_opt().map(Self::Int).or_else(text) {
            return Ok(cells);
        }
        let mut values = sql_values_of(array)?;
        for value in values.iter_mut().filter(|_| is_uuid) {
            if let Value::Text(text) = value
                && let Ok(uuid) = text.parse()
            {
                *value = Value::Uuid(uuid);
            }
        }
        Ok(Self::Other(values))
    }

    /// Appends a cell in the encoding of stored keys, which is what the hash is taken of.
    fn encode(&self, row: usize, out: &mut Vec<u8>) {
        match self {
            Self::Int(ints) if ints.is_valid(row) => key::encode(&Value::Int(ints.value(row)), out),
            Self::Text(texts) if texts.is_valid(row) => {
                key::encode_bytes(texts.value(row).as_bytes(), out)
            }
            Self::Int(_) | Self::Text(_) => {}
            Self::Other(values) => key::encode(&values[row], out),
        }
    }
}

/// The slot of each row: that of the hash partition of its key.
fn slots_of(route: &RouteStep, batch: &RecordBatch) -> Result<Vec<u32>> {
    let columns = route
        .keys
        .iter()
        .map(|key| Cells::new(batch.column(key.column as usize), key.is_uuid));
    let columns = columns.collect::<Result<Vec<_>>>()?;
    let mut encoded = Vec::new();
    let count = route.bucket_slots.len() as u32;
    let slot = |row: usize| {
        encoded.clear();
        for cells in &columns {
            cells.encode(row, &mut encoded);
        }
        bucket_of_values(&encoded, count).map_or(0, |bucket| route.bucket_slots[bucket.0 as usize])
    };
    Ok((0..batch.num_rows()).map(slot).collect())
}

pub(super) fn run(
    route: &RouteStep,
    schema: SchemaRef,
    task: &Task,
    input: SendableRecordBatchStream,
) -> Result<Batches> {
    let route = route.clone();
    let own = task.start.slot;
    let tokens = tokens(route.slots as usize)?;
    let with_tokens = move |batch: &RecordBatch, tokens: UInt32Array| {
        let columns = batch
            .columns()
            .iter()
            .cloned()
            .chain([Arc::new(tokens) as ArrayRef])
            .collect();
        Ok(RecordBatch::try_new(schema.clone(), columns)?)
    };
    let route = move |batch: RecordBatch| -> Result<Vec<Result<RecordBatch>>> {
        Ok(match route.kind() {
            Kind::Send => {
                let slots = slots_of(&route, &batch)?.into_iter();
                vec![with_tokens(
                    &batch,
                    slots.map(|slot| tokens[slot as usize]).collect(),
                )]
            }
            Kind::Copy => tokens
                .iter()
                .map(|&it| with_tokens(&batch, UInt32Array::from_value(it, batch.num_rows())))
                .collect(),
            Kind::Keep => {
                let is_own: BooleanArray = slots_of(&route, &batch)?
                    .into_iter()
                    .map(|it| Some(it == own))
                    .collect();
                vec![Ok(filter_record_batch(&batch, &is_own)?)]
            }
        })
    };
    Ok(input
        .map(move |batch| batch.and_then(&route).map(stream::iter))
        .try_flatten()
        .boxed())
}
