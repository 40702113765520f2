//! The result of a statement of any kind as a schema and a stream of batches, which each protocol
//! encodes in its own way.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use withy_model::{Error, Result, limits};

use crate::coordinator::{self, Event, Stats};
use crate::errors::from_arrow;
use crate::exec::tasks::Executor;
use crate::plan::Query;
use crate::running;
use crate::types::bytes_of;

pub(crate) struct Answer {
    pub schema: SchemaRef,
    pub events: BoxStream<'static, Result<Event>>,
    /// How many rows an INSERT, UPDATE or DELETE wrote.
    pub written: Option<u64>,
    /// Whether it gives rows of its own, and not just a count or nothing.
    pub has_rows: bool,
    /// The size of its rows, if they are all at hand.
    pub held_bytes: Option<usize>,
}

/// A whole result in memory.
#[derive(Clone)]
pub(crate) struct Rows {
    pub schema: SchemaRef,
    pub batches: Vec<RecordBatch>,
}

impl From<RecordBatch> for Rows {
    fn from(batch: RecordBatch) -> Self {
        Self {
            schema: batch.schema(),
            batches: vec![batch],
        }
    }
}

impl Rows {
    pub fn bytes(&self) -> usize {
        self.batches.iter().map(bytes_of).sum()
    }

    fn of_column(schema: SchemaRef, column: ArrayRef) -> Result<Self> {
        Ok(RecordBatch::try_new(schema, vec![column])
            .map_err(from_arrow)?
            .into())
    }
}

fn one_column(name: &str, data_type: DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new(name, data_type, true)]))
}

/// The schema of EXPLAIN's result.
pub(crate) fn plan_schema() -> SchemaRef {
    one_column("plan", DataType::Utf8)
}

impl Answer {
    /// The query runs as its events are read.
    pub fn of_query(executor: Arc<Executor>, query: Query) -> Self {
        Self {
            schema: query.schema.clone(),
            events: coordinator::run(executor, query).boxed(),
            written: None,
            has_rows: true,
            held_bytes: None,
        }
    }

    pub(super) async fn of_explain(
        executor: &Arc<Executor>,
        query: Query,
        analyzes: bool,
    ) -> Result<Self> {
        let (lines, stats) = coordinator::explain_lines(executor, query, analyzes).await?;
        let rows = Rows::of_column(plan_schema(), Arc::new(StringArray::from(lines)))?;
        Ok(Self::of_rows(
            rows,
            stats.unwrap_or_else(Stats::of_no_query),
        ))
    }

    pub fn of_rows(rows: Rows, stats: Stats) -> Self {
        let held_bytes = Some(rows.bytes());
        let batches = rows.batches.into_iter().filter(|it| it.num_rows() > 0);
        let events = batches.map(Event::Rows).chain([Event::Stats(stats)]);
        Self {
            schema: rows.schema,
            events: stream::iter(events).map(Ok).boxed(),
            written: None,
            has_rows: true,
            held_bytes,
        }
    }

    /// For a statement that gives neither rows nor a count.
    pub fn empty() -> Self {
        let rows = Rows {
            schema: Arc::new(Schema::empty()),
            batches: Vec::new(),
        };
        Self {
            has_rows: false,
            ..Self::of_rows(rows, Stats::of_no_query())
        }
    }

    /// The rows that were `returned`, or else one with the count, if there is that.
    pub fn of_write(written: Option<u64>, returned: Option<Rows>) -> Result<Self> {
        let has_rows = returned.is_some();
        let rows = match (returned, written) {
            (Some(rows), _) => rows,
            (None, Some(count)) => {
                let schema = one_column("count", DataType::Int64);
                Rows::of_column(schema, Arc::new(Int64Array::from(vec![count as i64])))?
            }
            (None, None) => return Ok(Self::empty()),
        };
        Ok(Self {
            written,
            has_rows,
            ..Self::of_rows(rows, Stats::of_no_query())
        })
    }

    /// Runs the `work` that gives an answer, and then its query, as one `statement` that can be listed and stopped.
    pub async fn of_statement(
        mut statement: running::Statement,
        work: impl Future<Output = Result<Self>>,
    ) -> Result<Self> {
        let mut answer = statement.run(work).await?;
        if answer.held_bytes.is_none() {
            answer.events = statement.follow(answer.events, |it| matches!(it, Event::Stats(_)));
        }
        Ok(answer)
    }

    /// Reads all of its rows.
    pub async fn collect(mut self) -> Result<Rows> {
        let mut batches = Vec::new();
        let mut bytes = 0;
        while let Some(event) = self.events.try_next().await? {
            let Event::Rows(batch) = event else { continue };
            bytes += bytes_of(&batch);
            if bytes > limits::TRANSACTION_BYTES {
                return Err(Error::limit(format!(
                    "a statement that writes or locks gives at most {} MiB; ask for fewer columns, or go in parts",
                    limits::TRANSACTION_BYTES >> 20
                )));
            }
            batches.push(batch);
        }
        Ok(Rows {
            schema: self.schema,
            batches,
        })
    }
}
