//! Compares a file's rows with those that a table holds, by a sort-merge join, so that a reload writes only what differs.
//!
//! Both sides go into one external sort by key. A record has a cell for each column outside the key: its length, and its
//! packed value. In the file's, two lengths stand for a column that is kept, and for one that a node fills.

use std::slice::from_ref;

use futures::{StreamExt, TryStreamExt, stream};
use withy_client::sort::Sorter;
use withy_client::{Scan, TableClient};
use withy_model::{Error, Result, Row, Table, Value, packed};

use super::rows::RowReader;
use crate::bulk::sort_failed;

/// The whole table is read unless it has more than so many rows for each of the file's.
const SCAN_FACTOR: u64 = 4;
const KEYS_AT_ONCE: usize = 4_096;
const GETS_IN_FLIGHT: usize = 256;
const KEPT: u32 = u32::MAX;
const GENERATED: u32 = u32::MAX - 1;
/// What follows the key. No key starts another, so the two records of one come together, in this order.
const STORED: [u8; 1] = [0];
const GIVEN: [u8; 1] = [1];

/// What an import does to the rows of a table, or would do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    pub added: u64,
    pub changed: u64,
    /// They are not written.
    pub unchanged: u64,
    pub removed: u64,
}

#[derive(Default)]
pub(crate) struct Comparison {
    rows: Sorter,
    /// The file's keys, in case the stored rows are fetched one by one.
    keys: Sorter,
    keyed_rows: u64,
    keyless_rows: u64,
    /// Why a row cannot be added. The first stands for all.
    lack: Option<Error>,
    record: Vec<u8>,
}

/// What became of one key, unless it is that of a row to add.
pub(super) enum Finding<'a> {
    Same {
        line: u64,
        key: &'a [u8],
    },
    Differs {
        line: u64,
        key: &'a [u8],
    },
    /// The line can only update a row, and there is none.
    Incomplete {
        line: u64,
        cause: &'a Error,
    },
    OnlyStored {
        key: &'a [u8],
    },
}

fn push_cell(value: &Value, record: &mut Vec<u8>) {
    let bytes = packed::pack(from_ref(value));
    record.extend((bytes.len() as u32).to_le_bytes());
    record.extend(bytes);
}

/// Takes a cell off a record, with its length.
fn take_cell<'a>(record: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let length = u32::from_le_bytes(record.split_off(..4)?.try_into().ok()?);
    Some((
        length,
        record.split_off(
            ..if length >= GENERATED {
                0
            } else {
                length as usize
            },
        )?,
    ))
}

fn is_same(mut given: &[u8], mut stored: &[u8]) -> bool {
    std::iter::from_fn(|| take_cell(&mut given).zip(take_cell(&mut stored)))
        .all(|(given, stored)| given.0 == KEPT || given == stored)
}

impl Comparison {
    /// Adds the current row of the file.
    pub fn add_given(&mut self, reader: &RowReader<'_>, table: &Table) -> Result<()> {
        let Some(key) = reader.key() else {
            self.keyless_rows += 1;
            return Ok(());
        };
        self.keyed_rows += 1;
        self.lack = self.lack.take().or_else(|| reader.lack().cloned());
        self.record.clear();
        self.record.extend(reader.line().to_le_bytes());
        self.record.push(reader.lack().is_some().into());
        for (written, &position) in reader.written_values().zip(table.others()) {
            match written {
                _ if table.columns()[position].is_dropped => {}
                None => self.record.extend(KEPT.to_le_bytes()),
                Some(Some(value)) if Some(position) != table.expiry_position() => {
                    push_cell(value, &mut self.record)
                }
                Some(_) => self.record.extend(GENERATED.to_le_bytes()),
            }
        }
        self.keys.push([key, &[]], &[]).map_err(sort_failed)?;
        self.rows
            .push([key, &GIVEN], &self.record)
            .map_err(sort_failed)
    }

    /// `fields` has the place in `row` of each column of `table`, but for `_expires` and the dropped ones.
    fn add_stored(&mut self, table: &Table, fields: &[Option<usize>], row: &Row) -> Result<()> {
        let cell = |position: usize| {
            fields[position]
                .and_then(|it| row.values().get(it))
                .unwrap_or(&Value::Null)
        };
        let mut key = Vec::new();
        table
            .key()
            .iter()
            .for_each(|&it| withy_model::key::encode(cell(it), &mut key));
        self.record.clear();
        for &position in table
            .others()
            .iter()
            .filter(|&&it| !table.columns()[it].is_dropped)
        {
            push_cell(cell(position), &mut self.record);
        }
        self.rows
            .push([&key, &STORED], &self.record)
            .map_err(sort_failed)
    }

    /// Reads the rows that `target` holds: all if `wants_all`, and else at least those with the file's keys. `table` is
    /// the definition that the file's rows were added under.
    pub async fn fetch(
        &mut self,
        target: &TableClient,
        table: &Table,
        wants_all: bool,
    ) -> Result<()> {
        let most = SCAN_FACTOR * self.keyed_rows;
        let keys = std::mem::take(&mut self.keys);
        let mut rows = if wants_all || target.count(Scan::default().limit(most + 1)).await? <= most
        {
            let mut scan = Scan::default();
            let wanted = table
                .named()
                .filter(|&it| Some(it) != table.expiry_position());
            scan.columns = wanted.map(|it| table.columns()[it].name.clone()).collect();
            scan.unordered = true;
            scan.page_size = Some(10_000);
            target.scan(scan)
        } else {
            let get = |key: Vec<u8>| target.get(table.decode_key_prefix(&key));
            let found = stream::iter(chunks(keys)?)
                .map_ok(|keys| stream::iter(keys).map(Ok))
                .try_flatten();
            found
                .map_ok(get)
                .try_buffer_unordered(GETS_IN_FLIGHT)
                .try_filter_map(async |it| Ok(it))
                .boxed()
        };
        let mut names = Vec::new();
        let mut fields = Vec::new();
        while let Some(row) = rows.try_next().await? {
            if row.names()[..] != names[..] {
                names = row.names().to_vec();
                fields = table
                    .columns()
                    .iter()
                    .map(|column| names.iter().position(|it| *it == column.name))
                    .collect();
            }
            self.add_stored(table, &fields, &row)?;
        }
        Ok(())
    }

    /// Joins the two sides. `removed` counts the rows that only the table has.
    pub(super) fn finish(
        self,
        mut found: impl FnMut(Finding<'_>) -> Result<()>,
    ) -> Result<Changes> {
        let mut changes = Changes {
            added: self.keyless_rows,
            ..Changes::default()
        };
        let mut stored: Option<(Vec<u8>, Vec<u8>)> = None;
        let mut step = |entry: Option<(&[u8], &[u8])>| -> Result<()> {
            let entry = entry.map(|(key, record)| (key.split_at(key.len() - 1), record));
            if let Some((key, _)) = stored.take_if(|it| entry.is_none_or(|entry| entry.0.0 != it.0))
            {
                changes.removed += 1;
                found(Finding::OnlyStored { key: &key })?;
            }
            let Some(((key, side), record)) = entry else {
                return Ok(());
            };
            let Some((line, [is_incomplete, cells @ ..])) =
                record.split_first_chunk().filter(|_| side == GIVEN)
            else {
                stored = Some((key.to_vec(), record.to_vec()));
                return Ok(());
            };
            let line = u64::from_le_bytes(*line);
            match (
                stored.take(),
                self.lack.as_ref().filter(|_| *is_incomplete != 0),
            ) {
                (Some((_, old)), _) if is_same(cells, &old) => {
                    changes.unchanged += 1;
                    found(Finding::Same { line, key })
                }
                (Some(_), _) => {
                    changes.changed += 1;
                    found(Finding::Differs { line, key })
                }
                (None, Some(cause)) => found(Finding::Incomplete { line, cause }),
                (None, None) => {
                    changes.added += 1;
                    Ok(())
                }
            }
        };
        let mut outcome = Ok(());
        let merged = self
            .rows
            .finish()
            .map_err(sort_failed)?
            .merge(|key, record| {
                outcome = step(Some((key, record)));
                outcome.is_ok()
            });
        merged.map_err(sort_failed).and(outcome)?;
        step(None)?;
        Ok(changes)
    }
}

/// The keys of a sort, some thousands at a time.
pub(super) fn chunks(keys: Sorter) -> Result<impl Iterator<Item = Result<Vec<Vec<u8>>>> + Send> {
    let mut sorted = keys.finish().map_err(sort_failed)?;
    Ok(std::iter::from_fn(move || {
        let mut chunk = Vec::new();
        let merged = sorted.merge(|key, _| {
            chunk.push(key.to_vec());
            chunk.len() < KEYS_AT_ONCE
        });
        merged
            .map(|()| Some(chunk).filter(|it| !it.is_empty()))
            .map_err(sort_failed)
            .transpose()
    }))
}
