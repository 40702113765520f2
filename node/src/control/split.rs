//! Cutting a range of a table or a global index by hand, and naming such a range's bounds.

use std::sync::Arc;

use withy_model::{Error, GroupId, Index, Partitioning, Result, Table, Value, key};
use withy_proto::store::{ClusterState, Cut, SplitRange};
use withy_store::GroupError;

use crate::cluster::orders::order_cut;
use crate::cluster::{View, indexes};
use crate::routing::{AttemptError, MetaClient, RetryState, retry};

/// What a request about partitions is for.
#[derive(Clone, Copy)]
pub(crate) enum Subject<'a> {
    Table(&'a str),
    Index(&'a str),
}

impl Subject<'_> {
    /// The table, or the hidden table that holds a global index's entries.
    pub fn table(self, view: &View) -> Result<Arc<Table>> {
        let name = match self {
            Self::Table(name) => return view.table(name),
            Self::Index(name) => name,
        };
        let (indexed, index) = view.index(name)?;
        if index.is_local() {
            let table = indexed.name();
            return Err(Error::invalid(format!(
                "index {name} is local, so it lies in the partitions of table {table}"
            )));
        }
        // An index that is being dropped loses its entries first.
        view.table_with_id(index.id())
            .cloned()
            .ok_or_else(|| indexes::missing(name))
    }
}

/// Returns once a range starts at `at`.
pub(crate) async fn split(
    meta: &MetaClient,
    subject: Subject<'_>,
    at: &[Value],
    retry: &mut RetryState,
) -> Result<()> {
    retry!(retry, attempt(meta, subject, at, retry))
}

/// Orders the cut, if it is not made yet. A later attempt sees whether the group has obeyed.
async fn attempt(
    meta: &MetaClient,
    subject: Subject<'_>,
    at: &[Value],
    retry: &mut RetryState,
) -> Result<(), AttemptError> {
    let view = meta.fresh_view(retry).await?;
    let table = subject.table(&view)?;
    if !matches!(table.partitioning(), Partitioning::Range(_)) {
        let kind = if matches!(subject, Subject::Table(_)) {
            "table"
        } else {
            "index"
        };
        let message = format!(
            "{kind} {} is not partitioned by range, so it has none to split",
            table.name()
        );
        return Err(Error::invalid(message).into());
    }
    if at.is_empty() {
        return Err(Error::invalid("a split needs a key to cut at").into());
    }
    let at = encode_bound(&view, &table, at)?;
    if view
        .lookup
        .ranges(table.id())
        .iter()
        .any(|(range, _)| range.keys.start == at)
    {
        return Ok(());
    }
    let group = view.lookup.route(&table, &at).map(|route| route.group);
    if let Some(descriptor) = group.and_then(|group| view.lookup.group(group)) {
        let split = SplitRange {
            table: table.id().0,
            at: at.into(),
            ..SplitRange::default()
        };
        let cut = Cut {
            split: Some(split),
            ..Cut::default()
        };
        let order = |state: &mut ClusterState| {
            order_cut(state, descriptor, cut.clone());
            Ok(())
        };
        meta.change(None, retry, order).await?;
    }
    Err(AttemptError::Group(
        group.unwrap_or(GroupId::META),
        GroupError::NotOwner,
    ))
}

/// The lowest key that starts with `values`. For the entries of an index, they are values of the
/// indexed columns.
fn encode_bound(view: &View, table: &Table, values: &[Value]) -> Result<Vec<u8>> {
    match view.index_with_id(table.id()) {
        Some((_, index)) => Ok(Index::entry_key(&index.encode_lookup(values)?, &[])),
        None => table.encode_key_prefix(values),
    }
}

/// The inverse of [`encode_bound`]. A cut among entries with equal values shows as just those
/// values.
pub(crate) fn decode_bound(view: &View, table: &Table, bound: &[u8]) -> Vec<Value> {
    let values = table.decode_key_prefix(bound);
    let (Some((_, index)), Some(Value::Bytes(term))) =
        (view.index_with_id(table.id()), values.first())
    else {
        return values;
    };
    let mut rest = term.as_slice();
    let next = |column: &withy_model::Column| {
        // Each value follows a byte that is 0 for NULL.
        let (&is_present, after) = rest.split_first()?;
        rest = after;
        if is_present == 0 {
            Some(Value::Null)
        } else {
            key::decode(&mut rest, column.ty)
        }
    };
    index.term().iter().map_while(next).collect()
}
