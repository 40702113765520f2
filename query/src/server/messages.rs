//! Encoding answers and plans as messages of the `Query` service.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use withy_model::{Error, Result, Value};
use withy_proto::encode_all;
use withy_proto::v1::query_response::Column;
use withy_proto::v1::{
    ExplainResponse, QueryResponse, QueryStats, ResultFormat, Row, explain_response,
};

use super::pieces::pieces;
use crate::context::QueryContext;
use crate::coordinator::{Event, Explanation, Stats};
use crate::errors::{from_arrow, from_datafusion};
use crate::plan::JoinExplanation;
use crate::sql::Answer;
use crate::types::type_of;
use crate::values::rows_of;

/// The most that a cell takes in a message beyond what it takes in Arrow.
const CELL_BYTES: usize = 16;

/// Rows that take no more are quick to encode.
const SHORT_BYTES: usize = 2 << 20;

struct Encoder {
    schema: SchemaRef,
    format: ResultFormat,
    /// `None` unless the format is Arrow.
    arrow: Option<StreamWriter<Vec<u8>>>,
    /// Only the first message has the columns. It leaves this empty.
    columns: Vec<Column>,
    written: Option<u64>,
}

pub(super) fn format_of(number: i32) -> Result<ResultFormat> {
    number
        .try_into()
        .map_err(|_| Error::invalid("this release lacks that format"))
}

/// An answer's messages, which the threads for queries make unless they are few.
pub(super) fn stream(
    context: &QueryContext,
    answer: Answer,
    format: ResultFormat,
) -> Result<BoxStream<'static, Result<QueryResponse>>> {
    let is_short = answer.held_bytes.is_some_and(|bytes| bytes <= SHORT_BYTES);
    let messages = encode(answer, format)?;
    Ok(if is_short {
        messages.boxed()
    } else {
        context.runtime.pump(messages).boxed()
    })
}

fn encode(
    answer: Answer,
    format: ResultFormat,
) -> Result<impl Stream<Item = Result<QueryResponse>>> {
    let Answer {
        schema,
        events,
        written,
        ..
    } = answer;
    let fields = schema.fields().iter();
    let columns: Vec<_> = fields
        .map(|it| Column {
            name: it.name().clone(),
            r#type: type_of(it).to_string(),
        })
        .collect();
    let extra_bytes = match format {
        ResultFormat::NamedRows => columns
            .iter()
            .map(|column| column.name.len() + CELL_BYTES)
            .sum(),
        ResultFormat::CompactRows => columns.len() * CELL_BYTES,
        ResultFormat::Arrow => 0,
    };
    let arrow = (format == ResultFormat::Arrow).then(|| StreamWriter::try_new(Vec::new(), &schema));
    let mut encoder = Encoder {
        arrow: arrow.transpose().map_err(from_arrow)?,
        schema,
        format,
        columns,
        written,
    };
    let cut = move |event| match event {
        Event::Rows(batch) => pieces(batch, extra_bytes)
            .into_iter()
            .map(Event::Rows)
            .collect(),
        stats => vec![stats],
    };
    let events = events
        .map_ok(move |event| stream::iter(cut(event)).map(Ok))
        .try_flatten();
    Ok(events.map(move |event: Result<Event>| encoder.message(event?)))
}

impl Encoder {
    fn message(&mut self, event: Event) -> Result<QueryResponse> {
        let mut message = QueryResponse {
            columns: std::mem::take(&mut self.columns),
            ..QueryResponse::default()
        };
        match (&mut self.arrow, event) {
            (Some(writer), Event::Rows(batch)) => writer.write(&batch).map_err(from_arrow)?,
            (None, Event::Rows(batch)) => message.rows = self.rows(&batch)?,
            (writer, Event::Stats(stats)) => {
                if let Some(writer) = writer {
                    writer.finish().map_err(from_arrow)?;
                }
                message.stats = Some(encode_stats(stats));
                message.rows_written = self.written;
            }
        }
        if let Some(writer) = &mut self.arrow {
            message.arrow = std::mem::take(writer.get_mut());
        }
        Ok(message)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<Vec<Row>> {
        let row = |values: Vec<Value>| {
            let names = self
                .schema
                .fields()
                .iter()
                .map(|field| field.name().clone());
            let values = encode_all(values);
            match self.format {
                ResultFormat::NamedRows => Row {
                    columns: names.zip(values).collect(),
                    ..Row::default()
                },
                _ => Row {
                    values,
                    ..Row::default()
                },
            }
        };
        Ok(rows_of(batch)
            .map_err(from_datafusion)?
            .into_iter()
            .map(row)
            .collect())
    }
}

fn encode_stats(stats: Stats) -> QueryStats {
    let strategies = stats.strategies.iter().map(|it| it.name().to_owned());
    QueryStats {
        nodes_contacted: stats.nodes_contacted,
        strategies: strategies.collect(),
        rows_shuffled: stats.shuffled.rows,
        bytes_shuffled: stats.shuffled.bytes,
        rows_transferred: stats.transferred.rows,
        bytes_transferred: stats.transferred.bytes,
        rows_read: stats.rows_read,
        bytes_spilled: stats.bytes_spilled,
        attempts: stats.attempts,
        rows_cached: stats.rows_cached,
    }
}

pub(super) fn encode_explanation(explanation: Explanation) -> ExplainResponse {
    let encode_join = |join: JoinExplanation| explain_response::Join {
        strategy: join.strategy.name().to_owned(),
        reason: join.reason,
        moves: join.moves,
    };
    ExplainResponse {
        joins: explanation.joins.into_iter().map(encode_join).collect(),
        plan: explanation.plan,
    }
}
