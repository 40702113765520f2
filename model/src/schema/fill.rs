//! Defaults: from the columns that a put names to a whole row.
//!
//! Generated ids come from the request id and the row's number alone, so a retry makes the same key
//! and goes to the group that remembers the first attempt.

use uuid::{Builder, Uuid};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Column, ColumnDefault, Table};
use crate::values::DAY_MICROS;
use crate::{Error, RequestId, Result, Type, Value};

/// Where a put came from, which decides its generated values.
#[derive(Clone, Copy, Debug)]
pub struct Origin {
    pub request: RequestId,
    /// The row's place in its batch.
    pub number: u32,
    pub now_micros: i64,
}

/// A whole row that suits its table.
#[derive(Debug)]
pub struct Filled {
    pub values: Vec<Value>,
    /// Whether `now()` gave a value, so that a retry would make another row.
    pub used_clock: bool,
}

impl Origin {
    /// The value of `uuid()` for the column at `position`: a version 4 UUID made from a hash.
    fn uuid(&self, position: usize) -> Uuid {
        let seed = (position as u64 + 1) << 32 | u64::from(self.number);
        Builder::from_random_bytes(
            xxh3_128_with_seed(self.request.0.as_bytes(), seed).to_be_bytes(),
        )
        .into_uuid()
    }

    /// The `_id` of a row of a round-robin table. Its low 32 bits choose the partition. They start
    /// at a hash of the request id and count the request's rows, so that those go to the partitions
    /// in turn.
    fn row_id(&self) -> Uuid {
        let base = xxh3_128_with_seed(self.request.0.as_bytes(), 0);
        let turn = (base as u32 >> 1).wrapping_add(self.number);
        Builder::from_custom_bytes((base >> 32 << 32 | u128::from(turn)).to_be_bytes()).into_uuid()
    }
}

/// See [`Table::fill`].
pub(super) fn row(
    table: &Table,
    positions: &[usize],
    given: Vec<Value>,
    origin: &Origin,
) -> Result<Filled> {
    let is_whole =
        given.len() == table.columns().len() && positions.iter().copied().eq(0..given.len());
    let mut filled = if is_whole {
        Filled {
            values: given,
            used_clock: false,
        }
    } else {
        with_defaults(table, positions, given, origin)?
    };
    admit(table, &mut filled.values)?;
    Ok(filled)
}

/// Converts each value of a whole row to its column's type, and enforces the column's constraints.
pub(super) fn admit(table: &Table, row: &mut [Value]) -> Result<()> {
    for (value, column) in row.iter_mut().zip(table.columns()) {
        if !value.suits(column.ty) || column.max_chars.is_some() {
            *value = column.admit(std::mem::take(value))?;
        }
    }
    Ok(())
}

fn with_defaults(
    table: &Table,
    positions: &[usize],
    given: Vec<Value>,
    origin: &Origin,
) -> Result<Filled> {
    let mut cells: Vec<Option<Value>> = vec![None; table.columns().len()];
    for (&position, value) in positions.iter().zip(given) {
        cells[position] = Some(value);
    }
    let mut used_clock = false;
    let mut values = Vec::with_capacity(cells.len());
    for (position, (cell, column)) in cells.into_iter().zip(table.columns()).enumerate() {
        if let Some(value) = cell {
            values.push(value);
            continue;
        }
        values.push(match &column.default {
            _ if position == 0 && table.is_round_robin() => Value::Uuid(origin.row_id()),
            Some(ColumnDefault::Constant(value)) => value.clone(),
            Some(ColumnDefault::Uuid) => Value::Uuid(origin.uuid(position)),
            Some(ColumnDefault::Now) => {
                used_clock = true;
                now(column.ty, origin.now_micros)
            }
            Some(ColumnDefault::Serial | ColumnDefault::Identity) => {
                return Err(column.id_not_given());
            }
            None => Value::Null,
        });
    }
    Ok(Filled { values, used_clock })
}

/// The value that rows which are already stored read in a column that is added at `now_micros`.
pub(super) fn for_stored_rows(column: &Column, now_micros: i64) -> Result<Value> {
    let refuse = |message: &str| Err(column.blame(Error::invalid(message)));
    match &column.default {
        Some(ColumnDefault::Constant(value)) => Ok(value.clone()),
        Some(ColumnDefault::Now) => Ok(now(column.ty, now_micros)),
        Some(ColumnDefault::Uuid) => refuse("an added column cannot default to uuid()"),
        Some(ColumnDefault::Serial | ColumnDefault::Identity) => {
            refuse("an added column cannot be a serial or identity column")
        }
        None if column.not_null => refuse("an added column that is not null needs a default"),
        None => Ok(Value::Null),
    }
}

/// The value of `now()` in a date or timestamp column.
fn now(ty: Type, micros: i64) -> Value {
    match ty {
        Type::Date => Value::Date(micros.div_euclid(DAY_MICROS) as i32),
        _ => Value::Timestamp(micros),
    }
}
