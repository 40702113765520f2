//! How a chunk's rows differ from its base, and patching that into a column.
//!
//! Every key that a chunk has ever had keeps one *slot*: those of the base come first, and a new key
//! takes the next. A column holds the rows that exist, in order of slot. So columns that are patched
//! at different times line up again, and a scan reads them as they are.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, Capacities, MutableArrayData, make_array};
use withy_model::Result;

use super::arrays::Column;
use crate::errors::from_arrow;

/// What an edit takes, apart from its key and its row.
const EDIT_BYTES: usize = 160;

/// Which slots have a row after some number of rounds of edits.
#[derive(Debug, Default)]
pub(super) struct Shape {
    round: u64,
    slots: usize,
    /// In order.
    empty_slots: Vec<usize>,
}

impl Shape {
    /// That of a base.
    pub fn of_rows(slots: usize) -> Arc<Self> {
        Arc::new(Self {
            slots,
            ..Self::default()
        })
    }

    pub fn rows(&self) -> usize {
        self.slots - self.empty_slots.len()
    }

    /// The index in a column at which a slot's row is or would be, and whether it is there.
    fn index_of(&self, slot: usize) -> (usize, bool) {
        match self.empty_slots.binary_search(&slot) {
            _ if slot >= self.slots => (self.rows(), false),
            Ok(before) => (slot - before, false),
            Err(before) => (slot - before, true),
        }
    }
}

struct Edit {
    round: u64,
    key: Arc<[u8]>,
    /// The stored row, or `None` if it is deleted.
    row: Option<Vec<u8>>,
}

pub(super) struct Edits {
    /// The latest edit of each slot.
    by_slot: BTreeMap<usize, Edit>,
    slots: HashMap<Arc<[u8]>, usize>,
    /// With all edits.
    pub shape: Arc<Shape>,
    pub bytes: usize,
}

/// A key's stored row, or `None` if it has none.
pub(super) struct Fetched<'a> {
    pub key: &'a [u8],
    pub row: Option<Vec<u8>>,
    /// The key's slot, if it is in the base. Only needed for a key that has no edit yet.
    pub base_slot: Option<usize>,
}

impl Edits {
    pub fn new(base_rows: usize) -> Self {
        Self {
            by_slot: BTreeMap::new(),
            slots: HashMap::new(),
            shape: Shape::of_rows(base_rows),
            bytes: 0,
        }
    }

    pub fn has(&self, key: &[u8]) -> bool {
        self.slots.contains_key(key)
    }

    /// Makes one round of edits.
    pub fn apply(&mut self, fetched: Vec<Fetched<'_>>) {
        let round = self.shape.round + 1;
        let mut slots = self.shape.slots;
        let mut is_changed = false;
        for Fetched {
            key,
            row,
            base_slot,
        } in fetched
        {
            let slot = match self.slots.get(key).copied().or(base_slot) {
                Some(slot) => slot,
                None if row.is_none() => continue,
                None => {
                    slots += 1;
                    slots - 1
                }
            };
            let size = |row: &Option<Vec<u8>>| row.as_ref().map_or(0, Vec::len);
            if let Some(edit) = self.by_slot.get_mut(&slot) {
                if edit.row != row {
                    self.bytes = self.bytes + size(&row) - size(&edit.row);
                    edit.round = round;
                    edit.row = row;
                    is_changed = true;
                }
                continue;
            }
            let key = Arc::<[u8]>::from(key);
            self.bytes += EDIT_BYTES + key.len() + size(&row);
            self.slots.insert(key.clone(), slot);
            self.by_slot.insert(slot, Edit { round, key, row });
            is_changed = true;
        }
        if is_changed {
            let deleted = self.by_slot.iter().filter(|(_, edit)| edit.row.is_none());
            self.shape = Arc::new(Shape {
                round,
                slots,
                empty_slots: deleted.map(|(slot, _)| *slot).collect(),
            });
        }
    }

    pub fn is_current(&self, column: &Column) -> bool {
        column.shape.round == self.shape.round
    }

    fn since<'a>(&'a self, shape: &'a Shape) -> impl Iterator<Item = (&'a usize, &'a Edit)> {
        self.by_slot.iter().filter(|(_, it)| it.round > shape.round)
    }

    /// The keys and stored rows that a column of this shape lacks.
    pub fn rows_since<'a>(
        &'a self,
        shape: &'a Shape,
    ) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let edits = self.since(shape);
        edits.filter_map(|(_, edit)| Some((&*edit.key, edit.row.as_deref()?)))
    }

    /// The column with all edits. `values` has its cells of the [rows](Self::rows_since) that it
    /// lacks. Most updates leave most columns as they are, and those are not copied.
    pub fn patch(&self, column: &Column, values: &ArrayRef) -> Result<Column> {
        let sources = [column.array.to_data(), values.to_data()];
        let [old, new] = &sources;
        // Each is a source, and a range of its cells.
        let mut runs = Vec::new();
        let mut copied = 0;
        let mut taken = 0;
        for (&slot, edit) in self.since(&column.shape) {
            let (index, was_there) = column.shape.index_of(slot);
            let value = edit.row.as_ref().map(|_| taken);
            taken += usize::from(value.is_some());
            let is_same = match value {
                Some(value) => was_there && old.slice(index, 1) == new.slice(value, 1),
                None => !was_there,
            };
            if !is_same {
                runs.push((0, copied..index));
                runs.extend(value.map(|value| (1, value..value + 1)));
                copied = index + usize::from(was_there);
            }
        }
        let shape = self.shape.clone();
        if runs.is_empty() {
            let array = column.array.clone();
            return Ok(Column { array, shape });
        }
        runs.push((0, copied..old.len()));
        let mut patched = MutableArrayData::with_capacities(
            vec![old, new],
            false,
            capacities(&column.array, values, shape.rows()),
        );
        for (source, cells) in runs {
            let extended = patched.try_extend(source, cells.start, cells.end);
            extended.map_err(from_arrow)?;
        }
        let array = make_array(patched.freeze());
        Ok(Column { array, shape })
    }
}

/// Enough for the cells of both arrays, so that no buffer grows to twice its need.
fn capacities(old: &ArrayRef, new: &ArrayRef, rows: usize) -> Capacities {
    let bytes = |array: &ArrayRef| Some(array.to_data().buffers().get(1)?.len());
    match bytes(old).zip(bytes(new)) {
        Some((old, new)) => Capacities::Binary(rows, Some(old + new)),
        None => Capacities::Array(rows),
    }
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::{AsArray, StringArray};
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    /// A stored row here is just the text of its cell, and an empty one is NULL.
    fn cells<'a>(rows: impl Iterator<Item = &'a [u8]>) -> ArrayRef {
        let cell = |row: &'a [u8]| str::from_utf8(row).ok().filter(|it| !it.is_empty());
        Arc::new(rows.map(cell).collect::<StringArray>())
    }

    #[test]
    fn columns_that_are_patched_at_any_times_have_the_present_rows_in_one_order() {
        for seed in 0..200 {
            let mut random = StdRng::seed_from_u64(seed);
            let keys: Vec<[u8; 1]> = (0..12).map(|key| [key]).collect();
            let mut rows: BTreeMap<u8, Vec<u8>> = (0..6).map(|key| (key, b"a".into())).collect();
            let mut edits = Edits::new(rows.len());
            let base = Column {
                array: cells(rows.values().map(Vec::as_slice)),
                shape: edits.shape.clone(),
            };
            let mut columns = [base.clone(), base.clone()];
            for _ in 0..20 {
                let mut fetched = Vec::new();
                for key in &keys {
                    if !random.random_bool(0.2) {
                        continue;
                    }
                    let row = ["", "a", "bb"].get(random.random_range(0..4));
                    let row = row.map(|text| text.as_bytes().to_vec());
                    rows.remove(&key[0]);
                    rows.extend(row.clone().map(|row| (key[0], row)));
                    let base_slot = (key[0] < 6).then_some(key[0].into());
                    fetched.push(Fetched {
                        key,
                        row,
                        base_slot,
                    });
                }
                edits.apply(fetched);
                let patch = |column: &Column| {
                    let values = cells(edits.rows_since(&column.shape).map(|it| it.1));
                    edits.patch(column, &values).unwrap()
                };
                let column = &mut columns[random.random_range(0..2)];
                *column = patch(column);
                assert_eq!(&column.array, &patch(&base).array, "seed {seed}");

                let texts = column.array.as_string::<i32>().iter();
                let mut found: Vec<_> = texts.map(|it| it.unwrap_or("").as_bytes()).collect();
                let mut expected: Vec<_> = rows.values().map(Vec::as_slice).collect();
                found.sort_unstable();
                expected.sort_unstable();
                assert_eq!(found, expected, "seed {seed}");
            }
        }
    }
}
