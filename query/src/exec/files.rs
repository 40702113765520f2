//! The scan of an external table: reads a task's share of the parts of its files.
//!
//! Several readers run at once, each on a thread that may block. The rows come in no fixed order.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;
use withy_model::{Error, FilePart, View};
use withy_proto::peer::FileStep;

use super::scan::{MOST_READERS, share_of};
use super::stream::Batches;
use super::tasks::Task;
use crate::context::{FileReader, cores};
use crate::errors::to_datafusion;
use crate::types::schema_of;

struct Scan {
    task: Arc<Task>,
    table: View,
    positions: Vec<usize>,
    schema: SchemaRef,
    batch_rows: usize,
    /// Those that no reader has taken yet.
    parts: Mutex<std::vec::IntoIter<FilePart>>,
}

fn table_of(step: &FileStep) -> Result<View> {
    step.table
        .clone()
        .unwrap_or_default()
        .try_into()
        .map_err(to_datafusion)
}

pub(super) fn schema(step: &FileStep) -> Result<SchemaRef> {
    let columns = table_of(step)?.columns;
    Ok(schema_of(
        step.positions
            .iter()
            .filter_map(|&it| columns.get(it as usize)),
    ))
}

pub(super) fn run(
    step: &FileStep,
    schema: SchemaRef,
    task: Arc<Task>,
    batch_rows: usize,
) -> Result<Batches> {
    let parts = &share_of(&step.shares, &task)?.parts;
    let mut batches = RecordBatchReceiverStreamBuilder::new(schema.clone(), 1);
    let scan = Arc::new(Scan {
        task,
        table: table_of(step)?,
        positions: step.positions.iter().map(|&it| it as usize).collect(),
        schema,
        batch_rows,
        parts: Mutex::new(Vec::from_iter(parts.iter().cloned().map(FilePart::from)).into_iter()),
    });
    for _ in 0..cores().min(MOST_READERS).min(parts.len()) {
        let scan = scan.clone();
        let sender = batches.tx();
        batches.spawn(async move {
            let context = scan.task.context.clone();
            let reading = context.with_files(move |files| scan.read(files, &sender));
            reading.await.map_err(to_datafusion)
        });
    }
    Ok(batches.build().boxed())
}

impl Scan {
    /// Reads parts until none is left that no other call has taken, or no more rows are needed.
    fn read(
        &self,
        files: &dyn FileReader,
        batches: &Sender<Result<RecordBatch>>,
    ) -> withy_model::Result<()> {
        let set = self
            .table
            .files
            .as_ref()
            .ok_or_else(|| Error::internal("a scan has no files"))?;
        let mut send = |rows, arrays| {
            self.task.report.lock().rows_read += rows as u64;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options);
            batches.blocking_send(batch.map_err(Into::into)).is_ok()
        };
        let next_part = || self.parts.lock().next().filter(|_| !batches.is_closed());
        while let Some(part) = next_part() {
            let read = files.read(
                set,
                &self.table.columns,
                &self.positions,
                &part,
                self.batch_rows,
                &mut send,
            );
            let node = &self.task.context.node;
            read.map_err(|error| error.context(format_args!("node {}", node.name_of(node.id()))))?;
        }
        Ok(())
    }
}
