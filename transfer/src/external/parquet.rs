//! An external table's Parquet files. A column is found by its name in each file.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use parking_lot::Mutex;
use withy_model::{Column, Error, FilePart, FileVersion, Filter, Result, Type};

use super::Sink;
use super::places::Place;
use crate::formats::parquet::{ParquetFile, array_of, may_match, values_of};
use crate::values::typed::fit;

const KEPT_BYTES: usize = 64 << 20;

/// The footers that were read lately, and their size.
#[derive(Default)]
pub(super) struct Footers(Mutex<(Kept, usize)>);

type Kept = HashMap<(String, FileVersion), Arc<ParquetFile>>;

fn retype(array: ArrayRef, own: Type, column: &Column) -> Result<ArrayRef> {
    if own == column.ty {
        return Ok(array);
    }
    let values = values_of(&array, own)?
        .into_iter()
        .map(|it| fit(it, column.ty));
    let values = values.collect::<Result<Vec<_>>>();
    Ok(array_of(
        &values.map_err(|error| column.blame(error))?,
        column.ty,
    ))
}

impl Footers {
    fn get(&self, place: &Place, file: &FileVersion) -> Result<Arc<ParquetFile>> {
        let key = place.key(file);
        if let Some(known) = self.0.lock().0.get(&key) {
            return Ok(known.clone());
        }
        let footer = Arc::new(ParquetFile::open(place.open(file)?, file.bytes)?);
        place.check_unchanged(file)?;
        let (kept, bytes) = &mut *self.0.lock();
        if *bytes > KEPT_BYTES {
            kept.clear();
            *bytes = 0;
        }
        *bytes += footer.memory_bytes();
        kept.insert(key, footer.clone());
        Ok(footer)
    }

    /// Fails unless the file has all of `columns`. If there are none yet, they become the file's.
    pub fn check_columns(
        &self,
        place: &Place,
        file: &FileVersion,
        columns: &mut Vec<Column>,
    ) -> Result<()> {
        let footer = self.get(place, file)?;
        if columns.is_empty() {
            for (field, name) in footer.names().enumerate() {
                let advice =
                    |error: Error| Error::invalid(format!("{error}, or list the other columns"));
                columns.push(Column::new(name, footer.type_of(field).map_err(advice)?));
            }
        }
        let check = |it: &Column| footer.type_of(footer.find(&it.name)?).map(drop);
        columns.iter().try_for_each(check)
    }

    /// See [`super::Files::parts`].
    pub fn parts(
        &self,
        place: &Place,
        file: &FileVersion,
        columns: &[Column],
        positions: &[usize],
        conditions: &[Vec<Filter>],
    ) -> Result<Vec<FilePart>> {
        let footer = self.get(place, file)?;
        let fields = columns.iter().map(|it| footer.find(&it.name));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let wanted: Vec<_> = positions.iter().map(|&it| fields[it]).collect();
        let may_pass = |row_group, filter: &Filter| {
            let column = columns.iter().find(|it| it.name == filter.column);
            column.is_none_or(|it| may_match(&footer, row_group, filter, it.ty))
        };
        let is_needed = |&row_group: &usize| {
            let mut all = conditions.iter();
            all.all(|any| any.iter().any(|filter| may_pass(row_group, filter)))
        };
        let part = |row_group| FilePart {
            file: file.clone(),
            row_group: row_group as u32,
            rows: footer.rows_in(row_group),
            bytes: footer.bytes_in(row_group, &wanted),
        };
        Ok((0..footer.row_groups())
            .filter(is_needed)
            .map(part)
            .collect())
    }

    pub fn read(
        &self,
        place: &Place,
        part: &FilePart,
        wanted: &[&Column],
        batch_rows: usize,
        sink: Sink<'_>,
    ) -> Result<()> {
        let footer = self.get(place, &part.file)?;
        let fields = wanted.iter().map(|it| footer.find(&it.name));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let source = place.open(&part.file)?;
        let mut batches =
            footer.batches(source, part.row_group as usize, fields.clone(), batch_rows)?;
        while let Some((rows, arrays)) = batches.next()? {
            let columns = arrays.into_iter().zip(&fields).zip(wanted);
            let typed = columns
                .map(|((array, &field), column)| retype(array, footer.type_of(field)?, column));
            if !sink(rows, typed.collect::<Result<_>>()?) {
                break;
            }
        }
        Ok(())
    }
}
