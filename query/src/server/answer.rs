//! The result of a statement of any kind as a schema and a stream of batches, which both `Query`
//! and Flight SQL encode.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use withy_model::{Result, Role};
use withy_node::handle::NodeHandle;
use withy_proto::v1::SqlRequest;

use super::request::point_parameters;
use crate::coordinator::{self, Event, Stats};
use crate::errors::from_arrow;
use crate::exec::tasks::Executor;
use crate::plan::Query;
use crate::sql::{PointRows, Points, Statement};
use crate::types::bytes_of;

/// The most that the rows of one message take as Arrow columns. Names and tags can make the message
/// a few times larger.
const PIECE_BYTES: usize = 1 << 20;

pub(super) struct Answer {
    pub schema: SchemaRef,
    pub events: BoxStream<'static, Result<Event>>,
}

fn one_column(name: &str, data_type: DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(name, data_type, true)]))
}

/// The schema of EXPLAIN's result.
pub(super) fn plan_schema() -> SchemaRef {
    one_column("plan", DataType::Utf8)
}

impl Answer {
    /// A write or an EXPLAIN is done by the time that this returns. A query runs as its events are
    /// read.
    pub async fn of(executor: &Arc<Executor>, statement: Statement, role: Role) -> Result<Self> {
        match statement {
            Statement::Query(query) => Ok(Self::of_query(executor.clone(), query)),
            Statement::Explain { query, analyzes } => {
                let (lines, stats) = coordinator::explain_lines(executor, query, analyzes).await?;
                Self::ready(
                    plan_schema(),
                    Some(Arc::new(StringArray::from(lines))),
                    stats,
                )
            }
            Statement::Write(write) => Self::of_write(write.run(executor, role).await?),
        }
    }

    pub fn of_query(executor: Arc<Executor>, query: Query) -> Self {
        Self {
            schema: query.schema.clone(),
            events: coordinator::run(executor, query).boxed(),
        }
    }

    /// Runs a point statement. `None` if the request is none, and has to be planned.
    pub async fn of_point(
        node: &NodeHandle,
        points: &Points,
        request: &SqlRequest,
    ) -> Result<Option<Self>> {
        let Some(parameters) = point_parameters(request) else {
            return Ok(None);
        };
        let rows = points.run(node, &request.sql, &parameters).await?;
        Ok(rows.map(|PointRows { batch, stats }| {
            let schema = batch.schema();
            let rows = (batch.num_rows() > 0).then_some(Event::Rows(batch));
            let events = rows.into_iter().chain([Event::Stats(stats)]);
            Self {
                schema,
                events: stream::iter(events).map(Ok).boxed(),
            }
        }))
    }

    /// One row with the count of an INSERT, or no columns for other writes.
    pub fn of_write(count: Option<i64>) -> Result<Self> {
        let schema = count.map_or_else(
            || Arc::new(Schema::empty()),
            |_| one_column("count", DataType::Int64),
        );
        Self::ready(
            schema,
            count.map(|count| Arc::new(Int64Array::from(vec![count])) as _),
            None,
        )
    }

    /// An answer whose rows, of at most one column, are at hand.
    fn ready(schema: SchemaRef, column: Option<ArrayRef>, stats: Option<Stats>) -> Result<Self> {
        let batch = column
            .map(|it| RecordBatch::try_new(schema.clone(), vec![it]))
            .transpose()
            .map_err(from_arrow)?;
        let stats = stats.unwrap_or_else(Stats::of_no_query);
        let events = batch
            .map(Event::Rows)
            .into_iter()
            .chain([Event::Stats(stats)]);
        Ok(Self {
            schema,
            events: stream::iter(events).map(Ok).boxed(),
        })
    }
}

/// Cuts a batch so that a client's default limit of 4 MiB takes each piece. `extra_bytes` is added
/// for each row.
pub(super) fn pieces(batch: RecordBatch, extra_bytes: usize) -> Vec<RecordBatch> {
    let rows = batch.num_rows();
    if rows <= 1 || bytes_of(&batch) + rows * extra_bytes <= PIECE_BYTES {
        return vec![batch];
    }
    [
        batch.slice(0, rows / 2),
        batch.slice(rows / 2, rows - rows / 2),
    ]
    .map(|half| pieces(half, extra_bytes))
    .concat()
}
