//! An answer as messages of the `Query` service.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::writer::StreamWriter;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use withy_model::{Result, Value};
use withy_proto::encode_all;
use withy_proto::v1::query_response::Column;
use withy_proto::v1::{QueryResponse, ResultFormat, Row};

use super::answer::{Answer, pieces};
use crate::coordinator::Event;
use crate::errors::{from_arrow, from_datafusion};
use crate::types::{rows_of, type_of};

/// The most that a cell takes in a message beyond what it takes in Arrow.
const CELL_BYTES: usize = 16;

struct Encoder {
    schema: SchemaRef,
    format: ResultFormat,
    arrow: Option<StreamWriter<Vec<u8>>>,
    /// Until the first message takes them.
    columns: Vec<Column>,
}

pub(super) fn encode(answer: Answer, format: ResultFormat) -> Result<impl Stream<Item = Result<QueryResponse>>> {
    let Answer { schema, events } = answer;
    let fields = schema.fields().iter();
    let columns: Vec<_> =
        fields.map(|it| Column { name: it.name().clone(), r#type: type_of(it).to_string() }).collect();
    let extra_bytes = match format {
        ResultFormat::NamedRows => columns.iter().map(|column| column.name.len() + CELL_BYTES).sum(),
        ResultFormat::CompactRows => columns.len() * CELL_BYTES,
        ResultFormat::Arrow => 0,
    };
    let arrow = (format == ResultFormat::Arrow).then(|| StreamWriter::try_new(Vec::new(), &schema));
    let mut encoder = Encoder { arrow: arrow.transpose().map_err(from_arrow)?, schema, format, columns };
    let cut = move |event| match event {
        Event::Rows(batch) => pieces(batch, extra_bytes).into_iter().map(Event::Rows).collect(),
        stats => vec![stats],
    };
    let events = events.map_ok(move |event| stream::iter(cut(event)).map(Ok)).try_flatten();
    Ok(events.map(move |event: Result<Event>| encoder.message(event?)))
}

impl Encoder {
    fn message(&mut self, event: Event) -> Result<QueryResponse> {
        let mut message = QueryResponse { columns: std::mem::take(&mut self.columns), ..QueryResponse::default() };
        match (&mut self.arrow, event) {
            (Some(writer), Event::Rows(batch)) => writer.write(&batch).map_err(from_arrow)?,
            (None, Event::Rows(batch)) => message.rows = self.rows(&batch)?,
            (writer, Event::Stats(stats)) => {
                writer.as_mut().map_or(Ok(()), StreamWriter::finish).map_err(from_arrow)?;
                message.stats = Some(stats);
            }
        }
        if let Some(writer) = &mut self.arrow {
            message.arrow = std::mem::take(writer.get_mut());
        }
        Ok(message)
    }

    fn rows(&self, batch: &RecordBatch) -> Result<Vec<Row>> {
        let row = |values: Vec<Value>| {
            let (names, values) = (self.schema.fields().iter().map(|field| field.name().clone()), encode_all(values));
            match self.format {
                ResultFormat::NamedRows => Row { columns: names.zip(values).collect(), ..Row::default() },
                _ => Row { values, ..Row::default() },
            }
        };
        Ok(rows_of(batch).map_err(from_datafusion)?.into_iter().map(row).collect())
    }
}
