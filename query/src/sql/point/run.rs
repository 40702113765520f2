//! Reading the rows of a point statement.
//!
//! One row is as good as a snapshot at the instant at which it is read. More are read at a snapshot
//! of only the groups that may hold them.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{Index, NodeId, Result, Value};
use withy_node::handle::{Extent, Lease, NodeHandle, ShortPage, ShortRead};
use withy_proto::peer::task_report::Traffic;

use super::access::Access;
use super::bind::Bound;
use crate::coordinator::Stats;
use crate::sql::answer::Answer;

/// A range is given up once it has had this many rows more than four times those that are wanted,
/// or this many bytes.
const SPARE_ROWS: usize = 256;
const MOST_BYTES: usize = 1 << 20;

struct Run<'a> {
    node: &'a NodeHandle,
    bound: &'a Bound<'a>,
    access: &'a Access<'a>,
    /// The rows that have passed the filters.
    rows: Vec<Vec<Value>>,
    examined: usize,
    bytes: usize,
    served: BTreeMap<NodeId, u64>,
}

/// `None` if it declines.
pub(super) async fn run(
    node: &NodeHandle,
    bound: &Bound<'_>,
    access: &Access<'_>,
) -> Result<Option<Answer>> {
    let mut run = Run {
        node,
        bound,
        access,
        rows: Vec::new(),
        examined: 0,
        bytes: 0,
        served: BTreeMap::new(),
    };
    let is_whole = match access.index {
        None if access.is_single => {
            let page = node.get(bound.table, access.bounds.equal.clone()).await?;
            page.map(|page| run.add(page)).is_some()
        }
        Some(index) if access.is_single && run.find_single(index).await? => true,
        _ => Box::pin(run.read_at_snapshot()).await?,
    };
    is_whole.then(|| run.finish()).transpose()
}

impl Run<'_> {
    fn add(&mut self, page: ShortPage) {
        self.examined += page.rows.len();
        self.bytes += page.bytes;
        for (node, rows) in page.served {
            *self.served.entry(node).or_default() += rows;
        }
        let passes = |row: &Vec<Value>| self.bound.filters.iter().all(|it| it.matches(row));
        self.rows.extend(page.rows.into_iter().filter(passes));
    }

    async fn page(
        &self,
        lease: Option<&Lease>,
        token: String,
        page_rows: usize,
    ) -> Result<Option<ShortPage>> {
        let Self { bound, access, .. } = *self;
        let tested = bound.filters.iter().map(|filter| filter.position);
        let sorted = bound.order.iter().map(|key| key.0);
        let mut columns: BTreeSet<_> = tested.chain(sorted).collect();
        columns.extend(&bound.positions);
        let read = ShortRead {
            table: bound.table,
            index: access.index,
            bounds: access.bounds.clone(),
            columns: &Vec::from_iter(columns),
            reverse: access.reverse,
            unordered: bound.order.is_empty(),
            page_rows,
        };
        self.node.read_short(&read, lease, token).await
    }

    /// Looks in a unique index with no snapshot. Returns whether that settles it: the row was found,
    /// or the one place for its entry was empty. Otherwise the term may have passed to another row.
    async fn find_single(&mut self, index: &Index) -> Result<bool> {
        let Some(page) = self.page(None, String::new(), 1).await? else {
            return Ok(false);
        };
        let has_no_entry = !index.is_local()
            && page.next_token.is_none()
            && page.served.iter().all(|(_, rows)| *rows == 0);
        let is_settled = has_no_entry || !page.rows.is_empty();
        if is_settled {
            self.add(page);
        }
        Ok(is_settled)
    }

    /// Returns false if it declines.
    async fn read_at_snapshot(&mut self) -> Result<bool> {
        let Self { bound, access, .. } = *self;
        let lease = self.node.open_short_snapshot(self.extents()?).await?;
        let wanted = bound.limit.unwrap_or(1).saturating_add(bound.offset);
        let wanted = if access.is_single { 1 } else { wanted };
        let most_rows = 4 * wanted + SPARE_ROWS;
        let mut token = String::new();
        let mut page_rows = wanted.max(1);
        let is_at_end = loop {
            let Some(mut page) = self.page(Some(&lease), token, page_rows).await? else {
                return Ok(false);
            };
            let next_token = page.next_token.take();
            self.add(page);
            match next_token {
                None => break true,
                Some(_) if self.rows.len() >= wanted => break false,
                Some(_) if self.examined >= most_rows || self.bytes > MOST_BYTES => {
                    return Ok(false);
                }
                Some(next) => token = next,
            }
            page_rows = (4 * page_rows).min(most_rows - self.examined);
        };
        let misses_nulls = access.lacks_nulls && is_at_end && self.rows.len() < wanted;
        let has_null = |row: &Vec<Value>| bound.order.iter().any(|key| row[key.0].is_null());
        Ok(!misses_nulls && (access.is_single || !self.rows.iter().any(has_null)))
    }

    fn extents(&self) -> Result<Vec<Extent>> {
        let table = self.bound.table;
        let bounds = &self.access.bounds;
        let Some(index) = self.access.index else {
            let keys = table.key_range(&bounds.equal, None, &bounds.from, &bounds.to)?;
            let table = table.id();
            return Ok(vec![Extent { table, keys }]);
        };
        let entries = Extent {
            table: index.id(),
            keys: withy_indexer::key_range(index, bounds)?,
        };
        Ok(vec![entries, Extent::whole(table.id())])
    }

    fn finish(self) -> Result<Answer> {
        let bound = self.bound;
        let rows = self.rows.get(bound.offset..).unwrap_or_default();
        let batch = bound.batch(&rows[..rows.len().min(bound.limit.unwrap_or(usize::MAX))])?;
        let rows_read = self.served.values().sum();
        let others = self.served.iter().filter(|it| *it.0 != self.node.id());
        let moved_rows = others.clone().map(|it| it.1).sum();
        let stats = Stats {
            nodes_contacted: 1 + others.count() as u32,
            transferred: Traffic {
                rows: moved_rows,
                bytes: self.bytes as u64 * moved_rows / u64::max(rows_read, 1),
            },
            rows_read,
            ..Stats::of_no_query()
        };
        Ok(Answer::of_rows(batch.into(), stats))
    }
}
