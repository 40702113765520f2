//! One page of a lookup in an index.
//!
//! A covering index answers from its entries alone. Otherwise a local index's groups read the rows
//! beside the entries, and a global index's rows are fetched in one batch afterwards. Such a row
//! counts only if it still has its entry, since it may have been written in between.

use withy_indexer::{entry_of, key_range, owner_of, row_of};
use withy_model::{
    BoundFilter, Comparison, Error, Filter, Index, KeyRange, PartitionId, Reason, Result, Stage,
    Table, TableId, Value, limits, stored, table_changed,
};
use withy_proto::encode_all;
use withy_proto::store::Pair;
use withy_router::{bucket_of, uses_buckets};

use super::get::{Source, fetch_some};
use super::page::{Page, Paging};
use super::scanner::{Order, ScanPlan};
use super::{Gateway, PageEnd, RowSink, ScanRequest};
use crate::cluster::{TableRights, View, indexes};
use crate::routing::{AttemptError, RetryState, retry};

pub(crate) async fn find(
    gateway: &Gateway,
    index: &str,
    request: &ScanRequest,
    sink: &mut impl RowSink,
    retry: &mut RetryState,
) -> Result<PageEnd> {
    retry!(retry, attempt(gateway, index, request, sink, retry))
}

/// No row reaches the sink before the last call to a group has succeeded.
async fn attempt(
    gateway: &Gateway,
    name: &str,
    request: &ScanRequest,
    sink: &mut impl RowSink,
    retry: &mut RetryState,
) -> Result<PageEnd, AttemptError> {
    let rights = retry.rights.clone();
    let (table, id) = match ready_index(&gateway.meta.view(), &rights, name) {
        Ok(found) if !std::mem::take(&mut retry.catalog_is_stale) => found,
        _ => ready_index(
            &*Box::pin(gateway.meta.fresh_view(retry)).await?,
            &rights,
            name,
        )?,
    };
    // An earlier or a later shape of the table has an index of the same name, and another id.
    let own_index = |table: &Table| {
        let found = table.indexes().iter().find(|it| it.spec().name == name);
        found.map_or(id, Index::id)
    };
    let check = |table: &Table| {
        // The entries of a retired table are read only at a snapshot.
        if table.stage() == Stage::Retired && request.snapshot.is_none() {
            return Err(table_changed(
                table.name(),
                "has got a new shape since the lookup began",
            ));
        }
        Lookup::new(table, own_index(table), request)
    };
    let (table, lookup) = gateway
        .with_table(request.subject(&table, false), retry, check)
        .await?;
    let index = table
        .index(own_index(&table))
        .ok_or_else(AttemptError::unrouted)?;
    if index.id() != id && gateway.meta.view().state.builds.contains_key(&index.id().0) {
        return Err(AttemptError::unrouted());
    }

    let view = gateway.router.view();
    let paging = &lookup.paging;
    let mut plan = ScanPlan::of_index(&table, index, lookup.keys.clone(), paging.snapshot);
    if let Some(bucket) = lookup.only_bucket(&view, &table, index) {
        plan.order = Order::Bucket(bucket);
    }
    plan.call.staleness_micros = gateway
        .staleness_micros(retry)
        .filter(|_| paging.snapshot.is_none());
    plan.call.reverse = request.reverse;
    if lookup.rows == RowSource::BesideEntries {
        plan.call.entries_only = false;
        plan.call.filters = encode_all(lookup.filters.clone());
        plan.call.columns = paging.call_columns();
    }
    let mut found = plan
        .read_page(
            gateway,
            paging.start.clone(),
            paging.most_rows,
            retry.deadline,
        )
        .await?;

    let mut rows = Vec::new();
    if lookup.rows != RowSource::Entries {
        for entry in &found.rows {
            let key = owner_of(index, &entry.key, stored::split(&entry.value)?.1)?.into();
            rows.push(Pair {
                key,
                ..Pair::default()
            });
        }
    }
    if lookup.rows == RowSource::Fetched {
        let source = Source {
            staleness_micros: plan.call.staleness_micros,
            ..Source::rows(&table, paging.snapshot)
        };
        fetch_some(
            gateway,
            source,
            &mut rows,
            &mut found.served,
            retry.deadline,
        )
        .await?;
    }

    let mut page = Page::new(&table, paging, sink);
    for (place, entry) in found.rows.iter().enumerate() {
        if !lookup.add_to(&mut page, &table, index, entry, rows.get(place))? {
            found.rest = Some(plan.before(&view, &entry.key));
            break;
        }
    }
    Ok(page.finish(found))
}

/// The name of an index's table, and the index's id, if the index may be read.
fn ready_index(view: &View, rights: &TableRights, name: &str) -> Result<(String, TableId)> {
    let found = view
        .index(name)
        .ok()
        .filter(|(table, _)| rights.allows(table));
    let (table, index) = found.ok_or_else(|| rights.missing(name, indexes::missing(name)))?;
    table.check_published()?;
    match view.state.builds.get(&index.id().0) {
        None => Ok((table.name().to_owned(), index.id())),
        Some(build) if build.dropping => Err(Error::new(
            Reason::IndexNotFound,
            format!("index {name} is being dropped"),
        )),
        Some(_) => Err(Error::new(
            Reason::IndexNotReady,
            format!("index {name} is still being built; `withy index list` shows how far it is"),
        )),
    }
}

/// Where a lookup gets the columns of its rows.
#[derive(Clone, Copy, PartialEq)]
enum RowSource {
    /// The index covers them.
    Entries,
    /// The index is local, so its groups send each row in place of its entry's value, and filter
    /// them.
    BesideEntries,
    /// The index is global, so the rows are in other groups.
    Fetched,
}

/// A request that was checked against its index.
struct Lookup {
    keys: KeyRange,
    paging: Paging,
    filters: Vec<Filter>,
    bound_filters: Vec<BoundFilter>,
    rows: RowSource,
    count_only: bool,
    /// The start of the key of every row that can match, if the request fixes the partition
    /// columns.
    partition_key: Option<Vec<u8>>,
}

impl Lookup {
    fn new(table: &Table, id: TableId, request: &ScanRequest) -> Result<Self> {
        let index = table
            .index(id)
            .ok_or_else(|| Error::new(Reason::IndexNotFound, "the index was dropped"))?;
        if !request.table.is_empty() && request.table != table.name() {
            let message = format!(
                "index {} is on table {}, not on that one",
                index.spec().name,
                table.name()
            );
            return Err(Error::invalid(message));
        }
        let keys = key_range(index, &request.bounds)?;
        let mut paging = Paging::new(table, id, request)?;
        let filters = table.normalize(request.filters.clone())?;
        let bound_filters = table.bind(filters.clone())?;
        if request.count_only {
            paging.columns = Vec::new();
            paging.most_rows = limits::BATCH_ROWS;
        }

        let mut needed = paging
            .columns
            .iter()
            .chain(bound_filters.iter().map(|it| &it.position));
        // Only a row's own group can tell whether it is due. A snapshot has none that is.
        let may_be_due = table.expiry_position().is_some() && paging.snapshot.is_none();
        let is_covered = needed.all(|it| table.key().contains(it) || index.copied().contains(it));
        let rows = if is_covered && !may_be_due {
            RowSource::Entries
        } else if index.is_local() {
            RowSource::BesideEntries
        } else {
            RowSource::Fetched
        };

        let given = index.positions().zip(&request.bounds.equal);
        let mut fixed: Vec<(usize, &Value)> = given
            .filter_map(|(position, value)| Some((position?, value)))
            .collect();
        for (bound, filter) in bound_filters.iter().zip(&filters) {
            if filter.comparison == Comparison::Equal {
                fixed.push((bound.position, &filter.value));
            }
        }
        let value_of = |&position| {
            Some(
                fixed
                    .iter()
                    .find(|(known, _)| *known == position)?
                    .1
                    .clone(),
            )
        };
        let partition_values: Option<Vec<_>> = table.key()[..table.partition_columns()]
            .iter()
            .map(value_of)
            .collect();
        let partition_key = partition_values.and_then(|it| table.encode_key_prefix(it).ok());
        Ok(Self {
            keys,
            paging,
            filters,
            bound_filters,
            rows,
            count_only: request.count_only,
            partition_key,
        })
    }

    /// The one hash partition that has all matching entries, if there is one.
    fn only_bucket(&self, view: &View, table: &Table, index: &Index) -> Option<PartitionId> {
        let (holder, key) = if index.is_local() {
            (table, self.partition_key.as_ref()?)
        } else {
            (&**index.entries(), &self.keys.start)
        };
        bucket_of(holder, key, view.lookup.hash_partitions()).filter(|_| uses_buckets(holder))
    }

    /// Adds the row of one entry to the page, if it matches. Returns `false` if the page must end
    /// before this entry, because it is full or the row was not fetched.
    fn add_to(
        &self,
        page: &mut Page<'_, impl RowSink>,
        table: &Table,
        index: &Index,
        entry: &Pair,
        row: Option<&Pair>,
    ) -> Result<bool> {
        let (version, cells) = match (self.rows, row) {
            (RowSource::Entries, _) => (
                0,
                row_of(table, index, &entry.key, stored::split(&entry.value)?.1)?,
            ),
            (_, None) => return Ok(false),
            (RowSource::BesideEntries, Some(_)) if self.count_only => {
                page.count();
                return Ok(true);
            }
            (RowSource::BesideEntries, Some(row)) => {
                return page.push_stored(&row.key, &entry.value);
            }
            (RowSource::Fetched, Some(row)) if row.value.is_empty() => return Ok(true),
            (RowSource::Fetched, Some(row)) => {
                let (version, body) = stored::split(&row.value)?;
                let cells = table.decode_row(&row.key, body)?;
                if entry_of(index, &row.key, &cells).is_none_or(|now| now.key != entry.key) {
                    return Ok(true);
                }
                (version, cells)
            }
        };
        if !self
            .bound_filters
            .iter()
            .all(|filter| filter.matches(&cells))
        {
            return Ok(true);
        }
        if self.count_only {
            page.count();
            return Ok(true);
        }
        Ok(page.push(version, cells))
    }
}
