//! One group's part of one page of a scan, filtered and projected. The caller has passed the read barrier, and
//! waited for intents.

use std::cmp::Ordering;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;

use bytes::Bytes;
use withy_indexer::{entry_of, owner_of};
use withy_model::{BoundFilter, Index, KeyRange, PartitionId, Table, Value, stored};
use withy_proto::decode_all;
use withy_proto::peer::{self, Detour, Page, Position, detour};
use withy_proto::store::Pair;
use withy_router::{bucket_of, uses_buckets};

use crate::engine::{Pairs, Slice};
use crate::pins::Reading;
use crate::read::{local_index, unreadable};
use crate::{Group, Shape, keys};

/// How much a page may look at, so that it is answered in time when filters pass few rows.
const EXAMINED_BYTES: usize = 16 << 20;
/// What looking at a row costs, apart from its size.
const ROW_COST_BYTES: usize = 128;

/// A page that is being filled.
struct Reader<'a> {
    call: &'a peer::Scan,
    table: &'a Table,
    /// The local index whose entries are walked.
    index: Option<&'a Index>,
    rows: &'a Reading<'a>,
    hash_partitions: u32,
    filters: Vec<BoundFilter>,
    /// For each column: whether it is returned, and whether it is tested.
    returned: Vec<bool>,
    tested: Vec<bool>,
    /// Whether stored rows hold columns that are not returned.
    projects: bool,
    row: Vec<Value>,
    page: Page,
    page_bytes: usize,
    examined_bytes: usize,
}

impl Group {
    pub fn scan(&self, call: &peer::Scan) -> Result<Page, Detour> {
        if call.count_only && call.filters.is_empty() && call.snapshot == 0 {
            // Totals are published after their rows, which an earlier get may have seen already.
            drop(self.ledger.lock());
        }
        self.under_one_shape(|shape| {
            let table = shape.table(call.table, call.table_version)?;
            let index = local_index(table, call.index)?;
            let rows = self.reading(shape, shape.tick_of(call.snapshot, index.map_or(table.id(), Index::id))?);
            let mut reader = Reader::new(call, table, index, &rows, shape.hash_partitions)?;
            let keys = call.key_range();
            let first_keys = call.cut.as_ref().map_or_else(|| keys.clone(), |cut| keys.resumed(cut, call.reverse));
            let owns_all = match uses_buckets(table) {
                true => call.buckets.iter().all(|&bucket| shape.descriptor.owns_bucket(PartitionId(bucket))),
                // A range that was cut since has only a part of the entries that the caller expects.
                false => {
                    index.is_none()
                        || shape.descriptor.ranges_of(table.id()).iter().map(|it| &it.id.0).eq(&call.buckets)
                }
            };
            if !owns_all {
                return Err(detour::Kind::NotOwner.into());
            } else if call.merge {
                let open = |&bucket: &u32| reader.open(PartitionId(bucket), &first_keys);
                let merged = merge(call.buckets.iter().map(open).collect(), call.reverse).map_err(unreadable)?;
                reader.read(PartitionId(0), merged)?;
            } else if !uses_buckets(table) {
                self.scan_range(shape, &mut reader, &first_keys)?;
            } else {
                for (place, bucket) in call.buckets.iter().copied().map(PartitionId).enumerate() {
                    let keys = if place == 0 { &first_keys } else { &keys };
                    if !self.scan_partition(&mut reader, bucket, keys, *keys == KeyRange::default())? {
                        break;
                    }
                }
            }
            Ok(reader.page)
        })
    }

    fn scan_range(&self, shape: &Shape, reader: &mut Reader<'_>, keys: &KeyRange) -> Result<(), Detour> {
        let reverse = reader.call.reverse;
        let ranges = shape.descriptor.ranges_of(reader.table.id());
        let range = ranges.iter().find(|range| range.keys.opens(keys, reverse)).ok_or(detour::Kind::NotOwner)?;
        let inside = range.keys.intersect(keys);
        if self.scan_partition(reader, range.id, &inside, inside == range.keys)? {
            let edge = if reverse { Some(&range.keys.start) } else { range.keys.end.as_ref() };
            let edge = edge.filter(|edge| !keys.resumed(edge, reverse).is_empty());
            reader.page.rest = edge.map(|edge| Position { bucket: 0, cut: Some(edge.clone().into()) });
        }
        Ok(())
    }

    /// Returns whether it reached the end of `keys`.
    fn scan_partition(
        &self,
        reader: &mut Reader<'_>,
        partition: PartitionId,
        keys: &KeyRange,
        is_whole: bool,
    ) -> Result<bool, Detour> {
        if is_whole && reader.call.count_only && reader.filters.is_empty() && reader.call.snapshot == 0 {
            reader.page.count += self.usage.lock().get(&(reader.table.id(), partition)).map_or(0, |total| total.rows);
            return Ok(true);
        }
        reader.read(partition, reader.open(partition, keys))
    }
}

impl<'a> Reader<'a> {
    fn new(
        call: &'a peer::Scan,
        table: &'a Table,
        index: Option<&'a Index>,
        rows: &'a Reading<'a>,
        hash_partitions: u32,
    ) -> Result<Self, Detour> {
        let filters = table.bind(decode_all(call.filters.clone())?)?;
        let (mut returned, mut tested) = (vec![false; table.columns().len()], vec![false; table.columns().len()]);
        for &position in &call.columns {
            *returned.get_mut(position as usize).ok_or(detour::Kind::OtherDefinition)? = true;
        }
        filters.iter().for_each(|filter| tested[filter.position] = true);
        let projects = table.others().iter().any(|&position| !returned[position]);
        let (row, page) = Default::default();
        Ok(Self {
            call,
            table,
            index,
            rows,
            hash_partitions,
            filters,
            returned,
            tested,
            projects,
            row,
            page,
            page_bytes: 0,
            examined_bytes: 0,
        })
    }

    /// The rows of one partition, by their own keys.
    fn open(&self, partition: PartitionId, keys: &KeyRange) -> Pairs<'a> {
        let prefix = match self.index {
            Some(index) => keys::entry(index.id(), partition, &[]),
            None => keys::row(self.table.id(), partition, &[]),
        };
        let pairs = self.rows.range(&keys.under(&prefix), self.call.reverse);
        Box::new(pairs.map(move |pair| pair.map(|(key, row)| (Slice::new(&key[prefix.len()..]), row))))
    }

    /// Takes the row of a local entry, if it still has that entry.
    fn follow(&mut self, index: &Index, entry_key: Slice) -> Result<(), Detour> {
        let key = owner_of(index, &entry_key, &[])?;
        let partition = bucket_of(self.table, &key, self.hash_partitions).unwrap_or(PartitionId::FIRST_RANGE);
        let Some(row) = self.rows.get(&keys::row(self.table.id(), partition, &key)).map_err(unreadable)? else {
            return Ok(());
        };
        self.examined_bytes += ROW_COST_BYTES + row.len();
        self.table.decode_into(
            &key,
            stored::split(&row)?.1,
            |position| index.term().contains(&position),
            &mut self.row,
        )?;
        if entry_of(index, &key, &self.row).is_some_and(|entry| entry.key == *entry_key) {
            self.take(entry_key, &key, row)?;
        }
        Ok(())
    }

    /// Returns whether it reached the end of `rows`. Otherwise the page says where to go on.
    fn read(&mut self, partition: PartitionId, rows: Pairs<'_>) -> Result<bool, Detour> {
        for pair in rows {
            let (key, row) = pair.map_err(unreadable)?;
            let is_full = self.page.rows.len() >= self.call.limit_rows.max(1) as usize
                || self.page_bytes > self.call.limit_bytes as usize
                || self.examined_bytes > EXAMINED_BYTES;
            if is_full {
                let bucket = if partition < PartitionId::FIRST_RANGE { partition.0 } else { 0 };
                self.page.rest =
                    Some(Position { bucket, cut: Some(KeyRange::cut_before(&key, self.call.reverse).into()) });
                return Ok(false);
            }
            self.examined_bytes += ROW_COST_BYTES + key.len() + row.len();
            match self.index {
                Some(_) if self.call.entries_only => self.push(key, Bytes::from_owner(row)),
                Some(index) => self.follow(index, key)?,
                None => self.take(key.clone(), &key, row)?,
            }
        }
        Ok(true)
    }

    /// `place` is the key that the scan is ordered by.
    fn take(&mut self, place: Slice, key: &[u8], row: Slice) -> withy_model::Result<()> {
        let (tick, body) = stored::split(&row)?;
        if !self.filters.is_empty() {
            self.table.decode_into(key, body, |position| self.tested[position], &mut self.row)?;
            if !self.filters.iter().all(|filter| filter.matches(&self.row)) {
                return Ok(());
            }
        }
        self.page.count += 1;
        if self.call.count_only {
            return Ok(());
        }
        let value = if self.projects {
            self.table.decode_into(key, body, |position| self.returned[position], &mut self.row)?;
            stored::join(tick, &self.table.reencode_body(&self.row)).into()
        } else {
            Bytes::from_owner(row)
        };
        self.push(place, value);
        Ok(())
    }

    fn push(&mut self, key: Slice, value: Bytes) {
        self.page_bytes += key.len() + value.len();
        self.page.rows.push(Pair { key: Bytes::from_owner(key), value });
    }
}

/// The next row of one partition. The greatest comes first in the scan.
struct Head<'a> {
    pair: (Slice, Slice),
    rest: Pairs<'a>,
    reverse: bool,
}

impl Ord for Head<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = self.pair.0.cmp(&other.pair.0);
        if self.reverse { order } else { order.reverse() }
    }
}

impl PartialOrd for Head<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Head<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.pair.0 == other.pair.0
    }
}

impl Eq for Head<'_> {}

fn merge(partitions: Vec<Pairs<'_>>, reverse: bool) -> io::Result<Pairs<'_>> {
    let mut heads = BinaryHeap::with_capacity(partitions.len());
    for mut rest in partitions {
        if let Some(pair) = rest.next().transpose()? {
            heads.push(Head { pair, rest, reverse });
        }
    }
    Ok(Box::new(std::iter::from_fn(move || {
        let mut head = heads.peek_mut()?;
        Some(match head.rest.next() {
            Some(next) => next.map(|next| std::mem::replace(&mut head.pair, next)),
            None => Ok(PeekMut::pop(head).pair),
        })
    })))
}
