//! Listing partitions, and cutting a range by hand.

use std::collections::HashMap;
use std::sync::Arc;

use withy_model::{Error, GroupId, Index, KeyRange, PartitionId, Partitioning, Result, Table, TableId, Value, key};
use withy_proto::peer::detour;
use withy_proto::store::{ClusterState, Cut, SplitRange};
use withy_proto::{decode_all, encode_all, v1};
use withy_router::{bucket_of, uses_buckets};

use super::page_of;
use crate::gateway::Attempts;
use crate::host::Host;
use crate::replica::place_cut;
use crate::survey::Survey;
use crate::view::View;

/// The table that a request names, or that of the entries of the global index that it names.
fn subject(view: &View, table: &str, index: &str) -> Result<Arc<Table>> {
    if index.is_empty() {
        return view.table(table);
    }
    if !table.is_empty() {
        return Err(Error::invalid("name either a table or an index"));
    }
    let (indexed, found) = view.index(index)?;
    if found.is_local() {
        let table = indexed.name();
        return Err(Error::invalid(format!("index {index} is local, so it lies in the partitions of table {table}")));
    }
    // An index that is being dropped loses its entries first.
    view.table_with_id(found.id()).cloned().ok_or_else(|| crate::indexes::missing(index))
}

/// The lowest key that starts with `values`. For the entries of an index, they are values of the indexed columns.
fn encode_bound(view: &View, table: &Table, values: Vec<Value>) -> Result<Vec<u8>> {
    match view.index_with_id(table.id()) {
        Some((indexed, index)) => Ok(Index::entry_key(&index.encode_lookup(indexed, &values)?, &[])),
        None => table.encode_key_prefix(values),
    }
}

/// The inverse of [`encode_bound`]. A cut among entries with equal values shows as just those values.
fn decode_bound(view: &View, table: &Table, bound: &[u8]) -> Vec<Value> {
    let values = table.decode_key_prefix(bound);
    let (Some((indexed, index)), Some(Value::Bytes(term))) = (view.index_with_id(table.id()), values.first()) else {
        return values;
    };
    let mut rest = term.as_slice();
    let next = |&position: &usize| {
        // Each value follows a byte that is 0 for NULL.
        let (&is_present, after) = rest.split_first()?;
        rest = after;
        if is_present == 0 { Some(Value::Null) } else { key::decode(&mut rest, indexed.columns()[position].ty) }
    };
    index.term().iter().map_while(next).collect()
}

pub(super) async fn split(host: &Arc<Host>, request: v1::SplitPartitionRequest, mut attempts: Attempts) -> Result<()> {
    loop {
        let view = host.fresh_view(&mut attempts).await?;
        let table = subject(&view, &request.table, &request.index)?;
        if !matches!(table.partitioning(), Partitioning::Range(_)) {
            let kind = if request.index.is_empty() { "table" } else { "index" };
            return Err(Error::invalid(format!(
                "{kind} {} is not partitioned by range, so it has none to split",
                table.name()
            )));
        }
        if request.at.is_empty() {
            return Err(Error::invalid("a split needs a key to cut at"));
        }
        let at = encode_bound(&view, &table, decode_all(request.at.clone())?)?;
        if view.lookup.ranges(table.id()).iter().any(|(range, _)| range.keys.start == at) {
            return Ok(());
        }
        let group = view.lookup.route(&table, &at).map_or(GroupId::META, |route| route.group);
        if let Some(descriptor) = view.lookup.group(group).filter(|_| group != GroupId::META) {
            let split = Some(SplitRange { table: table.id().0, at: at.into(), id: 0 });
            let order = |state: &mut ClusterState| {
                place_cut(state, descriptor, Cut { split: split.clone(), ..Cut::default() });
                Ok(())
            };
            host.change_meta(None, &mut attempts, order).await?;
        }
        attempts.retry(group, detour::Kind::NotOwner.into()).await?;
    }
}

pub(super) fn list(survey: &Survey, request: v1::ListPartitionsRequest) -> Result<v1::ListPartitionsResponse> {
    let (view, lookup) = (&survey.view, &survey.view.lookup);
    if !request.index.is_empty() && !request.key_values.is_empty() {
        return Err(Error::invalid("key_values locates a row of a table, so it cannot go with index"));
    }
    let only = (!request.table.is_empty() || !request.index.is_empty() || !request.key_values.is_empty())
        .then(|| subject(view, &request.table, &request.index))
        .transpose()?;
    let located = only.as_ref().filter(|_| !request.key_values.is_empty()).map(|table| {
        let key = table.encode_key_prefix(decode_all(request.key_values)?)?;
        if uses_buckets(table) && bucket_of(table, &key, lookup.hash_partitions()).is_none() {
            let names: Vec<_> =
                table.key_columns().take(table.partition_columns()).map(|it| it.name.as_str()).collect();
            return Err(Error::invalid(format!(
                "locating a row of {} needs values for {}",
                table.name(),
                names.join(", ")
            )));
        }
        Ok(lookup.route(table, &key).map(|route| route.partition))
    });
    let located = located.transpose()?;

    let mut totals = HashMap::<u32, (u64, u64)>::new();
    for usage in survey.usage().filter(|usage| only.as_ref().is_none_or(|table| table.id() == TableId(usage.table))) {
        let total = totals.entry(usage.partition).or_default();
        let rows = if view.index_with_id(TableId(usage.table)).is_some() && only.is_none() { 0 } else { usage.rows };
        *total = (total.0 + rows, total.1 + usage.bytes);
    }
    let describe = |id: PartitionId, group: GroupId| {
        let (rows, bytes) = totals.get(&id.0).copied().unwrap_or_default();
        let nodes =
            lookup.group(group).iter().flat_map(|it| &it.members).map(|member| view.name(member.node)).collect();
        let leader = survey.leader(group).map(|(node, _)| view.name(node)).unwrap_or_default();
        let pinned = view.settings.pins.contains_key(&id.0);
        v1::Partition { id: id.0, group: group.0, nodes, leader, rows, bytes, pinned, ..v1::Partition::default() }
    };
    let is_wanted = |id: PartitionId| located.is_none_or(|found| found == Some(id));
    let bucket_count = if only.as_deref().is_none_or(uses_buckets) { lookup.hash_partitions() } else { 0 };
    let buckets = (0..bucket_count).map(PartitionId).filter(|&id| is_wanted(id));
    let buckets =
        buckets.filter_map(|id| Some((u64::from(id.0).to_be_bytes().to_vec(), describe(id, lookup.bucket_owner(id)?))));
    let mut tables: Vec<&Table> =
        only.as_deref().map_or_else(|| view.by_id.values().map(|it| &**it).collect(), |table| vec![table]);
    tables.sort_by_key(|table| table.id());
    let ranges = tables.into_iter().flat_map(|table| lookup.ranges(table.id()).iter().map(move |range| (table, range)));
    let ranges = ranges.filter(|(_, (range, _))| is_wanted(range.id)).map(|(table, (range, group))| {
        let KeyRange { start, end } = &range.keys;
        let [from, to] =
            [start, end.as_deref().unwrap_or_default()].map(|key| encode_all(decode_bound(view, table, key)));
        let partition = v1::Partition { table: table.name().to_owned(), from, to, ..describe(range.id, *group) };
        ([&table.id().0.to_be_bytes(), &start[..]].concat(), partition)
    });
    let list = only.as_ref().map_or(u64::MAX, |table| table.id().0.into());
    let (partitions, next_page_token) = page_of(buckets.chain(ranges), list, request.page_size, &request.page_token)?;
    Ok(v1::ListPartitionsResponse { partitions, next_page_token })
}
