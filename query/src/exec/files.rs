//! The scan of an external table: reads a task's share of the parts of its files.
//!
//! Several readers run at once, each on a thread that may block. The rows come in no fixed order. Decoded row groups
//! stay in the cache of columns, under their file's size and time, so a file that has changed is read anew.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::mpsc::Sender;
use withy_model::{Error, FileFormat, FilePart, View};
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
    let mut scan = Scan {
        task,
        table: table_of(step)?,
        positions: step.positions.iter().map(|&it| it as usize).collect(),
        schema,
        batch_rows,
        parts: Mutex::default(),
    };
    let mut cached = Vec::new();
    let mut parts = Vec::from_iter(parts.iter().cloned().map(FilePart::from));
    parts.retain(|part| {
        scan.cached(part)
            .map(|batches| cached.extend(batches))
            .is_none()
    });
    let readers = cores().min(MOST_READERS).min(parts.len());
    scan.parts = Mutex::new(parts.into_iter());
    let scan = Arc::new(scan);
    for _ in 0..readers {
        let scan = scan.clone();
        let sender = batches.tx();
        batches.spawn(async move {
            let context = scan.task.context.clone();
            let reading = context.with_files(move |files| scan.read(files, &sender));
            reading.await.map_err(to_datafusion)
        });
    }
    let counted = move |batch: RecordBatch| {
        let mut report = scan.task.report.lock();
        report.rows_read += batch.num_rows() as u64;
        report.rows_cached += batch.num_rows() as u64;
        Ok(batch)
    };
    Ok(stream::iter(cached)
        .map(counted)
        .chain(batches.build())
        .boxed())
}

/// What the cache has each column of one batch under. There are none for CSV, whose parts have no known size.
fn keys(
    table: &View,
    positions: &[usize],
    part: &FilePart,
    first_row: u64,
    batch_rows: usize,
) -> impl Iterator<Item = u64> {
    let set = table
        .files
        .as_ref()
        .filter(|it| it.format == FileFormat::Parquet);
    positions.iter().filter_map(move |&position| {
        let column = &table.columns[position];
        let identity = (
            &set?.location,
            &part.file,
            part.row_group,
            first_row,
            batch_rows,
            &column.name,
            column.ty.to_string(),
        );
        Some(BuildHasherDefault::<DefaultHasher>::default().hash_one(identity) | 1 << 63)
    })
}

impl Scan {
    /// The batches of a part, if the cache has them all.
    fn cached(&self, part: &FilePart) -> Option<Vec<RecordBatch>> {
        let cache = &self.task.context.pool.cache;
        let mut batches = Vec::new();
        let mut first_row = 0;
        while first_row < part.rows {
            let arrays = keys(
                &self.table,
                &self.positions,
                part,
                first_row,
                self.batch_rows,
            )
            .map(|key| cache.decoded(key));
            let batch = RecordBatch::try_new(self.schema.clone(), arrays.collect::<Option<_>>()?)
                .ok()
                .filter(|it| it.num_rows() > 0)?;
            first_row += batch.num_rows() as u64;
            batches.push(batch);
        }
        Some(batches).filter(|it| !it.is_empty())
    }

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
        let send = |rows, arrays| {
            self.task.report.lock().rows_read += rows as u64;
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options);
            batches.blocking_send(batch.map_err(Into::into)).is_ok()
        };
        let pool = &self.task.context.pool;
        let next_part = || self.parts.lock().next().filter(|_| !batches.is_closed());
        while let Some(part) = next_part() {
            let mut first_row = 0;
            let mut keep_and_send = |rows: usize, arrays: Vec<ArrayRef>| {
                for (key, array) in keys(
                    &self.table,
                    &self.positions,
                    &part,
                    first_row,
                    self.batch_rows,
                )
                .zip(&arrays)
                {
                    pool.cache.keep_decoded(
                        key,
                        array.clone(),
                        self.task.began,
                        pool.spare_bytes(),
                    );
                }
                first_row += rows as u64;
                send(rows, arrays)
            };
            let read = files.read(
                set,
                &self.table.columns,
                &self.positions,
                &part,
                self.batch_rows,
                &mut keep_and_send,
            );
            let node = &self.task.context.node;
            read.map_err(|error| error.context(format_args!("node {}", node.name_of(node.id()))))?;
        }
        Ok(())
    }
}
