//! What a hash join can make of an integer key whose values on the build side lie close together.
//!
//! If they are dense, DataFusion looks rows up in an array in place of a hash table. If they are
//! sparse, a bitmap of them drops most rows of the probe side before those are hashed.

use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, Int64Array, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{filter_record_batch, max, min};
use datafusion::arrow::datatypes::Int64Type;
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::joins::HashJoinExec;
use futures::StreamExt;

use crate::exec::stream::Batches;

/// An array or a bitmap may take so much, and so much more for each row of the build side.
const FREE_BYTES: u64 = 1 << 20;
const ROW_BYTES: u64 = 128;
/// Keys are sparse if they are fewer than one in so many of the integers that they span.
const SPARSE_PARTS: u64 = 16;
/// An array has this much for each key between the least and the greatest.
const ARRAY_KEY_BYTES: u64 = 4;

/// The values of a join's first key on its build side.
pub(super) struct KeySet {
    arrays: Vec<Int64Array>,
    least: i64,
    /// The number of integers from the least value to the greatest.
    pub width: u64,
}

/// The values of a key that is a plain column of integers.
fn integers<'a>(key: &PhysicalExprRef, batch: &'a RecordBatch) -> Option<&'a Int64Array> {
    let column = batch.columns().get(key.downcast_ref::<Column>()?.index())?;
    column.as_primitive_opt::<Int64Type>()
}

impl KeySet {
    /// `None` unless the join's first key is an integer, and some row has a value of it.
    pub fn of(join: &HashJoinExec, build_side: &[RecordBatch]) -> Option<Self> {
        let (key, _) = join.on().first()?;
        let arrays = build_side.iter().map(|batch| integers(key, batch).cloned());
        let arrays: Vec<_> = arrays.collect::<Option<_>>()?;
        let least = arrays.iter().filter_map(min).min()?;
        let greatest = arrays.iter().filter_map(max).max()?;
        Some(Self {
            arrays,
            least,
            width: greatest.abs_diff(least).checked_add(1)?,
        })
    }

    fn rows(&self) -> u64 {
        self.arrays.iter().map(|it| it.len() as u64).sum()
    }

    fn if_worth(&self, bytes: u64) -> Option<usize> {
        (bytes <= FREE_BYTES + ROW_BYTES * self.rows()).then_some(bytes as usize)
    }

    /// The size of an array for the keys, if one is worth it.
    pub fn array_bytes(&self, join: &HashJoinExec) -> Option<usize> {
        let bytes = self.if_worth(self.width.checked_mul(ARRAY_KEY_BYTES)?);
        bytes.filter(|_| join.on().len() == 1)
    }

    /// The size of a bitmap of the keys, if one is worth it, and if the join gives nothing for a row
    /// of its right side that has no match.
    pub fn bitmap_bytes(&self, join: &HashJoinExec) -> Option<usize> {
        use JoinType::{Inner, Left, LeftAnti, LeftSemi, RightSemi};
        let drops_unmatched = matches!(
            join.join_type(),
            Inner | Left | LeftSemi | LeftAnti | RightSemi
        );
        let is_plain = join.null_equality() == NullEquality::NullEqualsNothing && !join.null_aware;
        let is_sparse = self.rows() < self.width / SPARSE_PARTS;
        let bytes = self.if_worth(self.width.div_ceil(8));
        bytes.filter(|_| drops_unmatched && is_plain && is_sparse)
    }

    /// The right side, without most of its rows that have no match. It gives up at the first batch
    /// of which too many pass.
    pub fn sift(self, join: &HashJoinExec, right: Batches) -> Batches {
        let place = move |value: i64| value.wrapping_sub(self.least) as u64;
        // The last word stays empty, and stands for all values beyond the set.
        let last_word = self.width.div_ceil(64) as usize;
        let mut words = vec![0_u64; last_word + 1];
        for value in self.arrays.iter().flatten().flatten() {
            words[(place(value) / 64) as usize] |= 1 << (place(value) % 64);
        }
        let mut key = join.on().first().map(|(_, key)| Arc::clone(key));
        let sift = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let Some(values) = key.as_ref().and_then(|key| integers(key, &batch)) else {
                return Ok(batch);
            };
            let words = &words[..=last_word];
            let add_bit = |bits: u64, (row, &value): (usize, &i64)| {
                let place = place(value);
                let word = words[last_word.min((place / 64) as usize)];
                bits | (word >> (place % 64) & 1) << (row % 64)
            };
            let bits = |values: &[i64]| values.iter().enumerate().fold(0, add_bit).to_le();
            let bits: Vec<u64> = values.values().chunks(64).map(bits).collect();
            let passing = BooleanBuffer::new(bits.into(), 0, values.len());
            if passing.count_set_bits() > values.len() / 2 {
                key = None;
                return Ok(batch);
            }
            Ok(filter_record_batch(&batch, &BooleanArray::from(passing))?)
        };
        right.map(sift).boxed()
    }
}
