//! From the columns that a put names to a whole row.
//!
//! Generated ids come from the request id and the row's number alone, so a retry makes the same key and goes to the
//! group that remembers the first attempt.

use uuid::{Builder, Uuid};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{ColumnDefault, RequestId, Result, Table, Type, Value};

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

pub(crate) fn now(ty: Type, micros: i64) -> Value {
    match ty {
        Type::Date => Value::Date(micros.div_euclid(86_400_000_000) as i32),
        _ => Value::Timestamp(micros),
    }
}

impl Origin {
    fn uuid(&self, position: usize) -> Uuid {
        let seed = (position as u64 + 1) << 32 | u64::from(self.number);
        Builder::from_random_bytes(xxh3_128_with_seed(self.request.0.as_bytes(), seed).to_be_bytes()).into_uuid()
    }

    /// The low 32 bits count the rows of a request, and choose the partition.
    fn row_id(&self) -> Uuid {
        let base = xxh3_128_with_seed(self.request.0.as_bytes(), 0);
        let turn = (base as u32 >> 1).wrapping_add(self.number);
        Builder::from_custom_bytes((base >> 32 << 32 | u128::from(turn)).to_be_bytes()).into_uuid()
    }
}

impl Table {
    /// Converts the values given for distinct `positions`, and gives the other columns their defaults.
    pub fn fill(&self, positions: &[usize], given: Vec<Value>, origin: &Origin) -> Result<Filled> {
        let is_whole = given.len() == self.columns().len() && positions.iter().copied().eq(0..given.len());
        let mut filled = match is_whole {
            true => Filled { values: given, used_clock: false },
            false => self.with_defaults(positions, given, origin),
        };
        for (value, column) in filled.values.iter_mut().zip(self.columns()) {
            if !value.suits(column.ty) || column.max_chars.is_some() {
                *value = column.admit(std::mem::take(value))?;
            }
        }
        Ok(filled)
    }

    fn with_defaults(&self, positions: &[usize], given: Vec<Value>, origin: &Origin) -> Filled {
        let mut cells = vec![None; self.columns().len()];
        for (&position, value) in positions.iter().zip(given) {
            cells[position] = Some(value);
        }
        let mut used_clock = false;
        let values = cells.into_iter().zip(self.columns()).enumerate().map(|(position, (cell, column))| {
            match (cell, &column.default) {
                (Some(value), _) => value,
                (None, _) if position == 0 && self.is_round_robin() => Value::Uuid(origin.row_id()),
                (None, Some(ColumnDefault::Constant(value))) => value.clone(),
                (None, Some(ColumnDefault::Uuid)) => Value::Uuid(origin.uuid(position)),
                (None, Some(ColumnDefault::Now)) => {
                    used_clock = true;
                    now(column.ty, origin.now_micros)
                }
                (None, None) => Value::Null,
            }
        });
        Filled { values: values.collect(), used_clock }
    }
}
