//! Writes rows as Parquet, with the logical type that other programs know for each column.

use std::io::{self, Write};
use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeBinaryArray, RecordBatch};
use arrow::datatypes::{Field, Schema};
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::arrow::{ArrowSchemaConverter, ArrowWriter};
use parquet::basic::{Compression, LogicalType, Type as Physical};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{SchemaDescriptor, Type as Stored};
use withy_model::{Column, Row, Type, Value};

use super::arrays::array_of;

const BATCH_ROWS: usize = 4_096;
const BATCH_BYTES: usize = 4 << 20;
/// A row group is held in memory until it is whole. It is also what one node of a query takes at a time.
const GROUP_ROWS: usize = 1 << 17;
const GROUP_BYTES: usize = 64 << 20;

fn stored_array(values: &[Value], ty: Type) -> Result<ArrayRef> {
    if ty != Type::Uuid {
        return Ok(array_of(values, ty));
    }
    let uuids = values.iter().map(|value| match value {
        Value::Uuid(uuid) => Some(uuid.as_bytes()),
        _ => None,
    });
    Ok(Arc::new(
        FixedSizeBinaryArray::try_from_sparse_iter_with_size(uuids, 16)?,
    ))
}

/// Arrow's types do not tell a uuid from bytes, nor JSON from text.
fn stored_schema(schema: &Schema, columns: &[Column]) -> Result<SchemaDescriptor> {
    let plain = ArrowSchemaConverter::new().convert(schema)?;
    let mut fields = plain.root_schema().get_fields().to_vec();
    for (field, column) in fields.iter_mut().zip(columns) {
        let of = |physical| Stored::primitive_type_builder(&column.name, physical);
        let marked = match column.ty {
            Type::Uuid => of(Physical::FIXED_LEN_BYTE_ARRAY)
                .with_length(16)
                .with_logical_type(Some(LogicalType::Uuid)),
            Type::Json => of(Physical::BYTE_ARRAY).with_logical_type(Some(LogicalType::Json)),
            _ => continue,
        };
        *field = Arc::new(
            marked
                .with_repetition(field.get_basic_info().repetition())
                .build()?,
        );
    }
    let root = Stored::group_type_builder("schema")
        .with_fields(fields)
        .build()?;
    Ok(SchemaDescriptor::new(Arc::new(root)))
}

fn write(
    out: &mut (dyn Write + Send),
    columns: &[Column],
    rows: impl Iterator<Item = io::Result<Row>>,
) -> Result<()> {
    let field = |it: &Column| {
        Ok(Field::new(
            &it.name,
            stored_array(&[], it.ty)?.data_type().clone(),
            !it.not_null,
        ))
    };
    let schema = Arc::new(Schema::new(
        columns.iter().map(field).collect::<Result<Vec<_>>>()?,
    ));
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(GROUP_ROWS));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_parquet_schema(stored_schema(&schema, columns)?)
        .with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(out, schema.clone(), options)?;
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let mut cells = vec![Vec::new(); columns.len()];
        let mut bytes = 0;
        for row in rows.by_ref().take(BATCH_ROWS) {
            for (column, value) in cells.iter_mut().zip(row?.into_values()) {
                bytes += value.size_bytes();
                column.push(value);
            }
            if bytes >= BATCH_BYTES {
                break;
            }
        }
        let arrays = cells
            .iter()
            .zip(columns)
            .map(|(values, it)| stored_array(values, it.ty));
        writer.write(&RecordBatch::try_new(
            schema.clone(),
            arrays.collect::<Result<_>>()?,
        )?)?;
        if writer.memory_size() >= GROUP_BYTES {
            writer.flush()?;
        }
    }
    writer.close().map(drop)
}

/// An error among the rows stops it, and is returned as it is.
pub(crate) fn write_parquet(
    out: &mut (dyn Write + Send),
    columns: &[Column],
    rows: impl Iterator<Item = io::Result<Row>>,
) -> io::Result<()> {
    write(out, columns, rows).map_err(|error| match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(io::Error::other, |it| *it),
        other => io::Error::other(other),
    })
}
