//! A Parquet file's footer, and the batches of one row group.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Int64Type, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReader,
    ParquetRecordBatchReaderBuilder,
};
use parquet::basic::{Compression, Type as Physical};
use parquet::file::metadata::{ColumnChunkMetaData, RowGroupMetaData};
use withy_model::{Error, Reason, Result, Type};

use super::shape::{Shape, too_fine};
use super::windows::{ReadAt, Windows};

/// About the most that one batch takes.
const BATCH_BYTES: u64 = 4 << 20;

pub(super) struct Field {
    pub name: String,
    pub shape: Result<Shape>,
    /// The columns in which the file stores it.
    pub leaves: Vec<usize>,
    /// Whether it has the old type for times, which Arrow reads either rounded or wrapped around.
    pub is_int96: bool,
}

/// What the footer says. It holds no open file.
pub(crate) struct ParquetFile {
    /// With INT96 as microseconds.
    pub(super) metadata: ArrowReaderMetadata,
    /// With INT96 as nanoseconds.
    in_nanos: ArrowReaderMetadata,
    pub(super) fields: Vec<Field>,
    file_bytes: u64,
}

/// Some columns of one row group.
pub(crate) struct Batches {
    file: Arc<ParquetFile>,
    wanted: Vec<usize>,
    /// The same in the file's order, as the reader gives them.
    read: Vec<usize>,
    windows: Windows,
    reader: ParquetRecordBatchReader,
    /// Reads the INT96 fields of `read` again, to see that no digit was lost.
    nanos: ParquetRecordBatchReader,
    rows_left: u64,
}

fn damaged(cause: impl Display) -> Error {
    Error::invalid(format!(
        "it is not Parquet, or is damaged or cut short: {cause}"
    ))
}

/// The library panics on some kinds of damage.
pub(super) fn guarded<T, E: Display>(work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(outcome) => outcome.map_err(damaged),
        Err(_) => Err(damaged("its parts contradict each other")),
    }
}

fn through<T, E: Display>(windows: &Windows, work: impl FnOnce() -> Result<T, E>) -> Result<T> {
    guarded(work).map_err(|error| windows.failure.lock().take().unwrap_or(error))
}

fn plain_bytes(chunk: &ColumnChunkMetaData) -> u64 {
    let texts = chunk.unencoded_byte_array_data_bytes().unwrap_or(0);
    chunk.uncompressed_size().max(texts).max(0).cast_unsigned()
}

impl ParquetFile {
    pub fn open(file: Arc<dyn ReadAt>, file_bytes: u64) -> Result<Self> {
        let windows = Windows::new(file, file_bytes, Vec::new());
        let stored = through(&windows, || {
            ArrowReaderMetadata::load(&windows, ArrowReaderOptions::new())
        })?;
        let columns = stored.parquet_schema();
        let mut leaves_of = vec![Vec::new(); columns.root_schema().get_fields().len()];
        for leaf in 0..columns.num_columns() {
            leaves_of[columns.get_column_root_idx(leaf)].push(leaf);
        }
        leaves_of.retain(|it| !it.is_empty());
        let mut fields = Vec::new();
        for (field, leaves) in stored.schema().fields().iter().zip(leaves_of) {
            let described: Vec<_> = leaves.iter().map(|&it| columns.column(it)).collect();
            let is_int96 = described[0].physical_type() == Physical::INT96;
            fields.push(Field {
                name: field.name().clone(),
                shape: Shape::of(field.data_type(), &described),
                leaves,
                is_int96: is_int96 && !field.data_type().is_nested(),
            });
        }
        let with_int96_in = |unit| {
            let own = stored.schema().fields().iter().zip(&fields);
            let retyped = own.map(|(field, it)| match it.is_int96 {
                true => Arc::new(
                    field
                        .as_ref()
                        .clone()
                        .with_data_type(DataType::Timestamp(unit, None)),
                ),
                false => field.clone(),
            });
            let schema = Arc::new(Schema::new(Vec::from_iter(retyped)));
            let options = ArrowReaderOptions::new().with_schema(schema);
            guarded(|| ArrowReaderMetadata::try_new(stored.metadata().clone(), options))
        };
        let (metadata, in_nanos) = match fields.iter().any(|it| it.is_int96) {
            true => (
                with_int96_in(TimeUnit::Microsecond)?,
                with_int96_in(TimeUnit::Nanosecond)?,
            ),
            false => (stored.clone(), stored.clone()),
        };
        let counts = stored
            .metadata()
            .row_groups()
            .iter()
            .map(RowGroupMetaData::num_rows);
        let rows = counts
            .map(|it| u64::try_from(it).ok().map(i128::from))
            .sum::<Option<i128>>();
        if rows != Some(stored.metadata().file_metadata().num_rows().into()) {
            return Err(damaged(
                "its row groups do not add up to its number of rows",
            ));
        }
        Ok(Self {
            metadata,
            in_nanos,
            fields,
            file_bytes,
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.metadata.metadata().memory_size()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.fields.iter().map(|it| it.name.as_str())
    }

    /// The place of the field with this name, in any letter case.
    pub fn find(&self, name: &str) -> Result<usize> {
        let lower = name.to_lowercase();
        let exact = self.names().position(|it| it == name);
        let found = exact.or_else(|| self.names().position(|it| it.to_lowercase() == lower));
        found.ok_or_else(|| Error::new(Reason::ColumnNotFound, format!("it has no column {name}")))
    }

    fn blame(&self, field: usize, error: Error) -> Error {
        error.context(format_args!("column {}", self.fields[field].name))
    }

    fn shape(&self, field: usize) -> Result<&Shape> {
        let shape = self.fields[field].shape.as_ref();
        shape.map_err(|error| self.blame(field, error.clone()))
    }

    pub fn type_of(&self, field: usize) -> Result<Type> {
        self.shape(field).map(Shape::ty)
    }

    pub fn row_groups(&self) -> usize {
        self.metadata.metadata().num_row_groups()
    }

    pub fn rows_in(&self, row_group: usize) -> u64 {
        self.metadata
            .metadata()
            .row_group(row_group)
            .num_rows()
            .cast_unsigned()
    }

    fn chunks(&self, row_group: usize, fields: &[usize]) -> Vec<&ColumnChunkMetaData> {
        let group = self.metadata.metadata().row_group(row_group);
        let leaves = fields.iter().flat_map(|&it| &self.fields[it].leaves);
        leaves.map(|&leaf| group.column(leaf)).collect()
    }

    /// The size of some fields, once they are decoded.
    pub fn bytes_in(&self, row_group: usize, fields: &[usize]) -> u64 {
        let sizes = self.chunks(row_group, fields).into_iter().map(plain_bytes);
        sizes.fold(0, u64::saturating_add)
    }

    pub fn batches(
        self: &Arc<Self>,
        file: Arc<dyn ReadAt>,
        row_group: usize,
        wanted: Vec<usize>,
        most_rows: usize,
    ) -> Result<Batches> {
        let mut read = wanted.clone();
        read.sort_unstable();
        read.dedup();
        let chunks = self.chunks(row_group, &read);
        if chunks
            .iter()
            .any(|it| matches!(it.compression(), Compression::BROTLI(_) | Compression::LZO))
        {
            return Err(Error::invalid(
                "it is compressed with Brotli or LZO; write it with snappy, zstd, gzip or lz4",
            ));
        }
        let range = |chunk: &&ColumnChunkMetaData| {
            let (start, bytes) = chunk.byte_range();
            start..start.saturating_add(bytes)
        };
        let ranges = guarded(|| Ok::<_, Error>(chunks.iter().map(range).collect()))?;
        let windows = Windows::new(file, self.file_bytes, ranges);
        let rows = self.rows_in(row_group);
        let row_bytes = self.bytes_in(row_group, &read) / rows.max(1);
        let batch_rows = (BATCH_BYTES / row_bytes.max(1)).clamp(1, most_rows as u64);
        let open = |metadata: &ArrowReaderMetadata, only_int96: bool| {
            let fields = read.iter().map(|&it| &self.fields[it]);
            let leaves = fields
                .filter(|it| it.is_int96 || !only_int96)
                .flat_map(|it| it.leaves.clone());
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(
                windows.clone(),
                metadata.clone(),
            )
            .with_projection(ProjectionMask::leaves(metadata.parquet_schema(), leaves))
            .with_row_groups(vec![row_group])
            .with_batch_size(batch_rows as usize);
            through(&windows, || builder.build())
        };
        Ok(Batches {
            reader: open(&self.metadata, false)?,
            nanos: open(&self.in_nanos, true)?,
            file: self.clone(),
            wanted,
            read,
            windows,
            rows_left: rows,
        })
    }
}

impl Batches {
    /// The number of rows, and an array for each wanted field. `None` after the last.
    pub fn next(&mut self) -> Result<Option<(usize, Vec<ArrayRef>)>> {
        let batch = through(&self.windows, || self.reader.next().transpose())?;
        let miscounted = || damaged("a row group has another number of rows than it says");
        let Some(batch) = batch else {
            return if self.rows_left == 0 {
                Ok(None)
            } else {
                Err(miscounted())
            };
        };
        let rows = batch.num_rows();
        self.rows_left = self
            .rows_left
            .checked_sub(rows as u64)
            .ok_or_else(miscounted)?;
        self.check_int96(batch.columns())?;
        let convert = |&field: &usize| {
            let array = batch.column(self.read.partition_point(|&it| it < field));
            let converted = self.file.shape(field)?.convert(array);
            converted.map_err(|error| self.file.blame(field, error))
        };
        Ok(Some((
            rows,
            self.wanted.iter().map(convert).collect::<Result<_>>()?,
        )))
    }

    fn check_int96(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        let fields = self.read.iter().zip(arrays);
        let old: Vec<_> = fields
            .filter(|it| self.file.fields[*it.0].is_int96)
            .collect();
        if old.is_empty() {
            return Ok(());
        }
        let nanos = through(&self.windows, || self.nanos.next().transpose())?;
        for ((&field, micros), nanos) in old
            .into_iter()
            .zip(nanos.iter().flat_map(|it| it.columns()))
        {
            let counts = |array| arrow::compute::cast(array, &DataType::Int64).map_err(damaged);
            let micros = counts(micros)?;
            let exact = micros
                .as_primitive::<Int64Type>()
                .iter()
                .map(|it| Some(it?.wrapping_mul(1_000)));
            if !exact.eq(counts(nanos)?.as_primitive::<Int64Type>()) {
                return Err(self.file.blame(field, too_fine()));
            }
        }
        Ok(())
    }
}
