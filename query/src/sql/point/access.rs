//! Choosing how a point statement finds its rows: by its table's key, or in one index.

use withy_indexer::Bounds;
use withy_model::{BoundFilter, Comparison, Index, IndexKind, Value};
use withy_node::handle::KnownCatalog;

use super::bind::{Bound, comparable};
use crate::plan::successor;

/// The most rows that a LIMIT and an OFFSET may come to.
const MOST_ROWS: usize = 1_000;

/// A range of the table's key, or of an index's term, in the order that the statement wants.
pub(super) struct Access<'a> {
    /// With none, the key.
    pub index: Option<&'a Index>,
    pub bounds: Bounds,
    pub reverse: bool,
    /// Whether the bounds fix all columns of the key, or of a unique index.
    pub is_single: bool,
    /// Whether the index lacks rows that the statement wants, which are those whose term starts with
    /// NULL. They all sort after the others.
    pub lacks_nulls: bool,
}

impl<'a> Access<'a> {
    pub fn choose(bound: &Bound<'a>, catalog: &KnownCatalog) -> Option<Self> {
        let table = bound.table;
        if let Some((expression, value)) = &bound.computed {
            let mut ready = table.indexes().iter().filter(|it| catalog.is_ready(it));
            return ready.find_map(|index| Self::by_expression(bound, index, expression, value));
        }
        let by_key = Self::of(bound, None);
        if by_key.as_ref().is_some_and(|it| it.is_single) {
            return by_key;
        }
        let indexes = table.indexes().iter().filter(|it| catalog.is_ready(it));
        let by_indexes = indexes.filter_map(|index| Self::of(bound, Some(index)));
        // Of equals the last is taken, which is the key.
        let best = by_indexes.chain(by_key).max_by_key(Self::rank)?;
        let rows = bound.limit.map(|limit| limit.saturating_add(bound.offset));
        let is_short = rows.is_some_and(|rows| rows <= MOST_ROWS)
            && (best.rank() > (false, 0, false) || !bound.order.is_empty());
        (best.is_single || is_short).then_some(best)
    }

    /// The rows in which `expression` has `value`, if that is all that `index` is on. They come in no asked order.
    fn by_expression(
        bound: &Bound<'_>,
        index: &'a Index,
        expression: &str,
        value: &Value,
    ) -> Option<Self> {
        let [column] = index.term() else { return None };
        let is_single = index.spec().unique;
        let is_short = bound.order.is_empty()
            && bound
                .limit
                .is_some_and(|it| it.saturating_add(bound.offset) <= MOST_ROWS);
        let is_it = index.plain_term().is_none()
            && index.spec().condition.is_none()
            && index.place_of(expression).is_some();
        (is_it && (is_single || is_short)).then_some(())?;
        let equal = vec![comparable(column, Comparison::Equal, value.clone())?];
        Some(Self {
            index: Some(index),
            bounds: Bounds {
                equal,
                ..Bounds::default()
            },
            reverse: false,
            is_single,
            lacks_nulls: false,
        })
    }

    fn rank(&self) -> (bool, usize, bool) {
        let Bounds {
            equal, from, to, ..
        } = &self.bounds;
        let is_bounded = !from.is_empty() || !to.is_empty();
        (self.is_single, equal.len(), is_bounded)
    }

    /// `None` if the key or the index cannot give the rows in the wanted order.
    fn of(bound: &Bound<'_>, index: Option<&'a Index>) -> Option<Self> {
        let table = bound.table;
        let columns = index.map_or(Some(table.key()), Index::plain_term)?;
        let filters_on = |position| {
            bound
                .filters
                .iter()
                .filter(move |it| it.position == position)
        };
        let fixed = |position| filters_on(position).find(|it| it.comparison == Comparison::Equal);
        let equal: Vec<Value> = columns
            .iter()
            .map_while(|&position| Some(fixed(position)?.value.clone()))
            .collect();
        let free = &columns[equal.len()..];
        let is_hashed = index.is_some_and(|it| it.spec().kind == IndexKind::GlobalHash);
        if is_hashed && !free.is_empty() {
            return None;
        }
        let is_single = free.is_empty() && index.is_none_or(|it| it.spec().unique);

        let order = bound.order.iter().filter(|it| fixed(it.0).is_none());
        let order: Vec<_> = order.filter(|_| !is_single).collect();
        let reverse = order.first().is_some_and(|it| it.1);
        // The entries of one term are in the order of their rows' keys.
        let tiebreak = index.map_or(&[][..], |_| table.key());
        let stored = free.iter().chain(tiebreak);
        let mut stored = stored.filter(|&&position| fixed(position).is_none());
        let has_no_null = |position: usize| {
            table.columns()[position].not_null
                || filters_on(position).any(|it| it.comparison != Comparison::IsNull)
        };
        for &&(position, is_descending) in &order {
            // NULL is stored first and sorts last. Going up, it shows in time for `run` to decline.
            let is_in_order = stored.next() == Some(&position) && is_descending == reverse;
            (is_in_order && (!reverse || has_no_null(position))).then_some(())?;
        }
        let lacks_nulls = !has_no_null(columns[0]);
        if lacks_nulls && order.first().is_none_or(|it| it.0 != columns[0]) {
            return None;
        }

        let next = || free.first().into_iter().flat_map(|&it| filters_on(it));
        let bounds = Bounds {
            equal,
            prefix: None,
            from: next().find_map(lower_bound).into_iter().collect(),
            to: next().find_map(upper_bound).into_iter().collect(),
        };
        Some(Self {
            index,
            bounds,
            reverse,
            is_single,
            lacks_nulls,
        })
    }
}

/// The least value that may pass. The filter is still applied to each row.
fn lower_bound(filter: &BoundFilter) -> Option<Value> {
    let is_bound = matches!(
        filter.comparison,
        Comparison::Greater | Comparison::GreaterOrEqual
    );
    let above = (filter.comparison == Comparison::Greater).then(|| successor(&filter.value));
    is_bound.then(|| above.flatten().unwrap_or_else(|| filter.value.clone()))
}

/// A value above all that pass.
fn upper_bound(filter: &BoundFilter) -> Option<Value> {
    match filter.comparison {
        Comparison::Less => Some(filter.value.clone()),
        Comparison::LessOrEqual => successor(&filter.value),
        _ => None,
    }
}
