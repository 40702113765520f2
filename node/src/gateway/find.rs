//! One page of a lookup in an index.
//!
//! Entries that hold every column that is needed answer alone. Otherwise a local index's groups read the rows beside
//! the entries, and a global index's rows are fetched in one batch. A row counts only if it still has its entry.

use std::sync::Arc;

use withy_indexer::{Bounds, entry_of, key_range, owner_of, row_of};
use withy_model::{
    BoundFilter, Comparison, Error, Filter, Index, KeyRange, Reason, Result, Table, TableId, Value, stored,
};
use withy_proto::peer::detour;
use withy_proto::store::Pair;
use withy_proto::{decode_all, encode_all, v1};
use withy_router::{bucket_of, uses_buckets};

use super::page::Page;
use super::scan::Paging;
use super::walk::{Obstacle, Order, Walk};
use super::{Attempts, Source};
use crate::host::Host;

/// A request that was checked against its index.
struct Lookup {
    keys: KeyRange,
    paging: Paging,
    filters: Vec<BoundFilter>,
    /// The same filters, as peers are sent them.
    sent_filters: Vec<v1::Filter>,
    is_covered: bool,
    /// The values of the table's partition columns, if the request names them all.
    placed_by: Option<Vec<u8>>,
}

impl Lookup {
    fn new(table: &Table, id: TableId, request: &v1::ScanRequest) -> Result<Self> {
        let index = table.index(id).ok_or_else(|| Error::new(Reason::IndexNotFound, "the index was dropped"))?;
        if !request.table.is_empty() && request.table != table.name() {
            return Err(Error::invalid(format!(
                "index {} is on table {}, not on that one",
                index.spec().name,
                table.name()
            )));
        }
        let prefix = request.prefix.clone().map(Value::try_from).transpose()?;
        let [equal, from, to] = [&request.equal, &request.from, &request.to].map(decode_all::<_, Value>);
        let bounds = Bounds { equal: equal?, prefix, from: from?, to: to? };
        let (keys, mut paging) = (key_range(table, index, &bounds)?, Paging::new(table, id.0, request)?);
        let given: Vec<Filter> = table.normalize(decode_all(request.filters.clone())?)?;
        let filters = table.bind(given.clone())?;
        if request.count_only {
            (paging.columns, paging.most_rows) = (Vec::new(), withy_model::limits::BATCH_ROWS);
        }
        let mut needed = paging.columns.iter().chain(filters.iter().map(|filter| &filter.position));
        let is_covered = needed.all(|position| table.key().contains(position) || index.copied().contains(position));
        let tested = filters.iter().zip(&given).filter(|(_, filter)| filter.comparison == Comparison::Equal);
        let known: Vec<_> = index
            .term()
            .iter()
            .zip(&bounds.equal)
            .chain(tested.map(|(bound, it)| (&bound.position, &it.value)))
            .collect();
        let value_of = |position| known.iter().find(|(known, _)| *known == position).map(|(_, value)| (*value).clone());
        let deciding: Option<Vec<_>> = table.key()[..table.partition_columns()].iter().map(value_of).collect();
        Ok(Self {
            keys,
            paging,
            filters,
            sent_filters: encode_all(given),
            is_covered,
            placed_by: deciding.and_then(|it| table.encode_key_prefix(it).ok()),
        })
    }
}

impl Host {
    /// The name of the table of an index that may be read, and the index's id.
    async fn ready_index(&self, name: &str, attempts: &mut Attempts) -> Result<(String, TableId)> {
        let find = |view: &crate::view::View| {
            let (table, index) = view.index(name)?;
            table.check_published()?;
            match view.state.builds.get(&index.id().0) {
                None => Ok((table.name().to_owned(), index.id())),
                Some(build) if build.dropping => {
                    Err(Error::new(Reason::IndexNotFound, format!("index {name} is being dropped")))
                }
                Some(_) => Err(Error::new(
                    Reason::IndexNotReady,
                    format!("index {name} is still being built; `withy index list` shows how far it is"),
                )),
            }
        };
        match find(&self.view()) {
            Ok(found) if !std::mem::take(&mut attempts.doubts_catalog) => Ok(found),
            _ => find(&*Box::pin(self.fresh_view(attempts)).await?),
        }
    }

    pub async fn find(
        self: &Arc<Self>,
        name: &str,
        request: &v1::ScanRequest,
        attempts: &mut Attempts,
    ) -> Result<v1::ScanResponse> {
        loop {
            let (table, id) = self.ready_index(name, attempts).await?;
            let (table, lookup) =
                self.with_table(&table, attempts, |table| Lookup::new(table, id, request), |_| true).await?;
            let outcome = match table.index(id) {
                Some(index) => self.look_up(&table, index, &lookup, request, attempts).await,
                None => Err((withy_model::GroupId::META, detour::Kind::OtherDefinition.into())),
            };
            match outcome {
                Ok(page) => return page,
                Err((group, detour)) => attempts.retry(group, detour).await?,
            }
        }
    }

    async fn look_up(
        self: &Arc<Self>,
        table: &Table,
        index: &Index,
        lookup: &Lookup,
        request: &v1::ScanRequest,
        attempts: &Attempts,
    ) -> Result<Result<v1::ScanResponse>, Obstacle> {
        let (view, paging) = (self.view(), &lookup.paging);
        let mut walk = Walk::of_index(table, index, lookup.keys.clone(), paging.snapshot);
        let placed = if index.is_local() {
            lookup.placed_by.as_ref().map(|key| (table, key))
        } else {
            Some((&**index.entries(), &lookup.keys.start))
        };
        if let Some(bucket) = placed
            .filter(|(it, _)| uses_buckets(it))
            .and_then(|(it, key)| bucket_of(it, key, view.lookup.hash_partitions()))
        {
            walk.order = Order::Bucket(bucket);
        }
        walk.call.reverse = request.reverse;
        let has_rows = index.is_local() && !lookup.is_covered;
        if has_rows {
            (walk.call.entries_only, walk.call.filters) = (false, lookup.sent_filters.clone());
            walk.call.columns = paging.columns.iter().map(|&position| position as u32).collect();
        }
        let mut found = self.walk(&walk, paging.start.clone(), paging.most_rows, attempts.deadline).await?;
        let owner = |entry: &Pair| {
            Ok(Pair { key: owner_of(index, &entry.key, stored::split(&entry.value)?.1)?.into(), ..Pair::default() })
        };
        let mut rows = match found.rows.iter().filter(|_| !lookup.is_covered).map(owner).collect::<Result<Vec<_>>>() {
            Ok(rows) => rows,
            Err(error) => return Ok(Err(error)),
        };
        if !has_rows && !lookup.is_covered {
            let source = Source::rows(table, paging.snapshot);
            self.fetch_some(source, &mut rows, &mut found.nodes, attempts.deadline).await?;
        }
        let mut page = Page::new(table, paging, request.compact);
        let mut take = |place: usize, entry: &Pair| -> Result<bool> {
            let (version, cells) = match rows.get(place) {
                None if lookup.is_covered => (0, row_of(table, index, &entry.key, stored::split(&entry.value)?.1)?),
                None => return Ok(false),
                Some(row) if has_rows && !request.count_only => return page.push(&row.key, &entry.value),
                Some(_) if has_rows => return Ok(page.count()),
                Some(row) if row.value.is_empty() => return Ok(true),
                Some(row) => {
                    let (version, body) = stored::split(&row.value)?;
                    let cells = table.decode_row(&row.key, body)?;
                    if entry_of(index, &row.key, &cells).is_none_or(|now| now.key != entry.key) {
                        return Ok(true);
                    }
                    (version, cells)
                }
            };
            let passes = lookup.filters.iter().all(|filter| filter.matches(&cells));
            Ok(!passes || if request.count_only { page.count() } else { page.push_cells(version, cells) })
        };
        for (place, entry) in found.rows.iter().enumerate() {
            match take(place, entry) {
                Ok(true) => {}
                Ok(false) => {
                    found.rest = Some(walk.before(&view, &entry.key));
                    break;
                }
                Err(error) => return Ok(Err(error)),
            }
        }
        Ok(Ok(page.finish(found)))
    }
}
