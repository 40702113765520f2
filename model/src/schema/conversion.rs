//! Turning a table's stored rows into those of its next shape.
//!
//! The result depends on the row alone, so a row that is converted twice lands on the same key.

use uuid::Builder;
use xxhash_rust::xxh3::xxh3_128;

use super::{ID_COLUMN, Table};
use crate::{Error, Result, Value};

pub struct Conversion<'a> {
    source: &'a Table,
    target: &'a Table,
    /// For each column of the target, its position in the source, if it has one.
    positions: Vec<Option<usize>>,
}

/// A row as the target stores it.
#[derive(Debug, PartialEq)]
pub struct Converted {
    pub key: Vec<u8>,
    pub body: Vec<u8>,
    pub values: Vec<Value>,
}

impl<'a> Conversion<'a> {
    /// Columns are matched by name. It fails if the source has got one that the target lacks.
    pub fn new(source: &'a Table, target: &'a Table) -> Result<Self> {
        let names = source.named().map(|it| &*source.columns()[it].name);
        if names
            .filter(|&it| it != ID_COLUMN)
            .any(|it| target.position(it).is_err())
        {
            return Err(Error::internal("a table has a column that its copy lacks"));
        }
        let columns = target.columns().iter();
        Ok(Self {
            source,
            target,
            positions: columns.map(|it| source.position(&it.name).ok()).collect(),
        })
    }

    /// Fails if the row does not suit the target.
    pub fn convert(&self, key: &[u8], body: &[u8]) -> Result<Converted> {
        let mut old = self.source.decode_row(key, body)?;
        let mut values = Vec::with_capacity(self.positions.len());
        for (column, position) in self.target.columns().iter().zip(&self.positions) {
            let value = position.map(|it| std::mem::take(&mut old[it]));
            values.push(match value {
                Some(value) if value.is_null() || self.has_type(position, column) => value,
                Some(value) => value.cast(column.ty).map_err(|it| column.blame(it))?,
                None if column.name == ID_COLUMN => {
                    Value::Uuid(Builder::from_custom_bytes(xxh3_128(key).to_be_bytes()).into_uuid())
                }
                None => Value::Null,
            });
        }
        for (value, column) in values.iter_mut().zip(self.target.columns()) {
            if value.is_null() && column.not_null || column.max_chars.is_some() {
                *value = column.admit(std::mem::take(value))?;
            }
        }
        Ok(Converted {
            key: self.target.row_key(&values)?,
            body: self.target.encode_body(&values)?,
            values,
        })
    }

    fn has_type(&self, position: &Option<usize>, column: &super::Column) -> bool {
        position.is_some_and(|it| self.source.columns()[it].ty == column.ty)
    }
}
