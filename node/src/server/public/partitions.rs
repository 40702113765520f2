//! Listing partitions, with their sizes and nodes.

use std::collections::HashMap;
use std::sync::Arc;

use withy_model::{Error, GroupId, PartitionId, RangePartition, Result, Table, TableId};
use withy_proto::{decode_all, encode_all, v1};
use withy_router::{Lookup, bucket_of, uses_buckets};

use super::lists::page_of;
use crate::cluster::{ClusterReport, View};
use crate::control::split::{Subject, decode_bound};

/// What a request names. An empty name was not given.
pub(super) fn subject<'a>(table: &'a str, index: &'a str) -> Result<Subject<'a>> {
    if index.is_empty() {
        Ok(Subject::Table(table))
    } else if table.is_empty() {
        Ok(Subject::Index(index))
    } else {
        Err(Error::invalid("name either a table or an index"))
    }
}

/// One page of the list: hash partitions by id, and then ranges by table and key.
pub(super) fn list(
    report: &ClusterReport,
    request: v1::ListPartitionsRequest,
) -> Result<v1::ListPartitionsResponse> {
    let view = &report.view;
    let table = named_table(view, &request)?;
    let table = table.as_deref();
    let selection = match table {
        Some(table) if !request.key_values.is_empty() => {
            locate(&view.lookup, table, request.key_values)?
        }
        _ => Selection::All,
    };
    let listing = Listing {
        report,
        table,
        selection,
        sizes: sizes(report, table),
    };
    // A page token holds only for the list of the same table.
    let list_id = table.map_or(u64::MAX, |table| table.id().0.into());
    let items = listing.buckets().chain(listing.ranges());
    let (partitions, next_page_token) =
        page_of(items, list_id, request.page_size, &request.page_token)?;
    Ok(v1::ListPartitionsResponse {
        partitions,
        next_page_token,
    })
}

/// The table whose partitions are asked for, or `None` for all. A key with no table is one of `kv`.
fn named_table(view: &View, request: &v1::ListPartitionsRequest) -> Result<Option<Arc<Table>>> {
    let has_index = !request.index.is_empty();
    let has_key = !request.key_values.is_empty();
    if has_index && has_key {
        return Err(Error::invalid(
            "key_values locates a row of a table, so it cannot go with index",
        ));
    }
    if request.table.is_empty() && !has_index && !has_key {
        return Ok(None);
    }
    let table = subject(&request.table, &request.index)?.table(view)?;
    Ok(Some(table))
}

#[derive(Clone, Copy)]
enum Selection {
    All,
    Only(PartitionId),
    /// A key was given, and no group has reported its partition yet.
    Nothing,
}

impl Selection {
    fn contains(self, id: PartitionId) -> bool {
        match self {
            Self::All => true,
            Self::Only(only) => id == only,
            Self::Nothing => false,
        }
    }
}

/// The partition that holds a key, or that would.
fn locate(lookup: &Lookup, table: &Table, values: Vec<v1::Value>) -> Result<Selection> {
    let key = table.encode_key_prefix(decode_all(values)?)?;
    if uses_buckets(table) && bucket_of(table, &key, lookup.hash_partitions()).is_none() {
        let columns = table.key_columns().take(table.partition_columns());
        let names: Vec<_> = columns.map(|column| column.name.as_str()).collect();
        return Err(Error::invalid(format!(
            "locating a row of {} needs values for {}",
            table.name(),
            names.join(", ")
        )));
    }
    Ok(match lookup.route(table, &key) {
        Some(route) => Selection::Only(route.partition),
        None => Selection::Nothing,
    })
}

#[derive(Clone, Copy, Default)]
struct Size {
    rows: u64,
    bytes: u64,
}

/// What each partition holds of one table, or of all. In the sum over all, the entries of indexes
/// count as bytes, but not as rows.
fn sizes(report: &ClusterReport, only: Option<&Table>) -> HashMap<PartitionId, Size> {
    let mut sizes = HashMap::<PartitionId, Size>::new();
    for usage in report.usage() {
        let id = TableId(usage.table);
        if only.is_some_and(|table| table.id() != id) {
            continue;
        }
        let size = sizes.entry(PartitionId(usage.partition)).or_default();
        size.bytes += usage.bytes;
        if only.is_some() || report.view.index_with_id(id).is_none() {
            size.rows += usage.rows;
        }
    }
    sizes
}

/// A partition, after the key by which it is sorted and paged.
type Item = (Vec<u8>, v1::Partition);

struct Listing<'a> {
    report: &'a ClusterReport,
    /// `None` for all tables.
    table: Option<&'a Table>,
    selection: Selection,
    sizes: HashMap<PartitionId, Size>,
}

impl Listing<'_> {
    fn buckets(&self) -> impl Iterator<Item = Item> {
        let lookup = &self.report.view.lookup;
        let count = if self.table.is_none_or(uses_buckets) {
            lookup.hash_partitions()
        } else {
            0
        };
        let selected = (0..count)
            .map(PartitionId)
            .filter(move |&id| self.selection.contains(id));
        selected.filter_map(move |id| {
            // The first four bytes are 0, so it sorts before the ranges of any table.
            let sort_key = u64::from(id.0).to_be_bytes().to_vec();
            Some((sort_key, self.describe(id, lookup.bucket_owner(id)?)))
        })
    }

    fn ranges(&self) -> impl Iterator<Item = Item> {
        let view = &self.report.view;
        let tables: Vec<&Table> = match self.table {
            Some(table) => vec![table],
            None => view.by_id.values().map(|table| &**table).collect(),
        };
        tables.into_iter().flat_map(move |table| {
            let ranges = view.lookup.ranges(table.id()).iter();
            ranges
                .filter(move |(range, _)| self.selection.contains(range.id))
                .map(move |(range, group)| self.describe_range(table, range, *group))
        })
    }

    fn describe_range(&self, table: &Table, range: &RangePartition, group: GroupId) -> Item {
        let view = &self.report.view;
        let start = &range.keys.start[..];
        let end = range.keys.end.as_deref().unwrap_or_default();
        let partition = v1::Partition {
            table: table.name().to_owned(),
            from: encode_all(decode_bound(view, table, start)),
            to: encode_all(decode_bound(view, table, end)),
            ..self.describe(range.id, group)
        };
        let sort_key = [&table.id().0.to_be_bytes()[..], start].concat();
        (sort_key, partition)
    }

    fn describe(&self, id: PartitionId, group: GroupId) -> v1::Partition {
        let view = &self.report.view;
        let size = self.sizes.get(&id).copied().unwrap_or_default();
        let descriptor = view.lookup.group(group);
        let members = descriptor.into_iter().flat_map(|it| &it.members);
        v1::Partition {
            id: id.0,
            group: group.0,
            nodes: members.map(|member| view.name(member.node)).collect(),
            leader: self.report.leader_name(group).unwrap_or_default(),
            rows: size.rows,
            bytes: size.bytes,
            pinned: view.settings.pins.contains_key(&id.0),
            ..v1::Partition::default()
        }
    }
}
