//! Reading named keys from their groups, all groups at once.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;
use withy_indexer::owner_of;
use withy_model::{Error, GroupId, Index, NodeId, Reason, Result, SnapshotId, Table, limits};
use withy_proto::peer::{Get, call, reply};
use withy_proto::store::Pair;

use super::{Gateway, Key, Subject};
use crate::routing::{AttemptError, RetryState, mismatched, retry};

/// How many rows each node sent.
pub(crate) type Served = BTreeMap<NodeId, u64>;

/// What keys are read from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub table: &'a Table,
    /// The keys are those of entries of this local index.
    pub index: Option<&'a Index>,
    /// With none, the present is read.
    pub snapshot: Option<SnapshotId>,
    /// Whether a follower that has the snapshot may answer.
    pub any_replica: bool,
    /// With no snapshot: lets a follower answer, from a state that is at most this old.
    pub staleness_micros: Option<u64>,
}

impl<'a> Source<'a> {
    /// The rows of a table, from their leaders.
    pub fn rows(table: &'a Table, snapshot: Option<SnapshotId>) -> Self {
        Self {
            table,
            index: None,
            snapshot,
            any_replica: false,
            staleness_micros: None,
        }
    }
}

pub(crate) struct Got {
    /// The definition to read the rows with.
    pub table: Arc<Table>,
    /// Each key with its stored row, which is empty if there is none.
    pub rows: Vec<Pair>,
    /// For each group, the node that answered and how many rows it found.
    pub served: Vec<(NodeId, u64)>,
}

pub(crate) async fn get(
    gateway: &Gateway,
    table: &str,
    keys: &[Key],
    retry: &mut RetryState,
) -> Result<Got> {
    retry!(retry, attempt(gateway, table, keys, retry))
}

async fn attempt(
    gateway: &Gateway,
    table: &str,
    keys: &[Key],
    retry: &mut RetryState,
) -> Result<Got, AttemptError> {
    let encode = |table: &Table| {
        let encode = |key: &Key| {
            Ok(Pair {
                key: key.encode(table)?,
                ..Pair::default()
            })
        };
        keys.iter().map(encode).collect::<Result<Vec<_>>>()
    };
    let (table, mut rows) = gateway
        .with_table(Subject::new(table, true), retry, encode)
        .await?;
    if retry.wants_redirect
        && let Some(first) = rows.first()
        && let Some(route) = gateway.router.view().lookup.route(&table, &first.key)
        && !route.group.is_everywhere()
    {
        gateway.router.redirect(route.group, retry)?;
    }
    let source = Source {
        staleness_micros: gateway.staleness_micros(retry),
        ..Source::rows(&table, None)
    };
    let served = fetch(gateway, source, &mut rows, retry.deadline).await?;
    Ok(Got {
        table,
        rows,
        served,
    })
}

/// One attempt at as many of the first keys as fit in one reply. The others are taken off `rows`.
pub(crate) async fn fetch_some(
    gateway: &Gateway,
    source: Source<'_>,
    rows: &mut Vec<Pair>,
    served: &mut Served,
    deadline: Instant,
) -> Result<(), AttemptError> {
    loop {
        match fetch(gateway, source, rows, deadline).await {
            Ok(counts) => {
                for (node, count) in counts {
                    *served.entry(node).or_default() += count;
                }
                return Ok(());
            }
            Err(error) if rows.len() > 1 && error.reason() == Some(Reason::LimitExceeded) => {
                rows.truncate(rows.len().div_ceil(4))
            }
            Err(error) => return Err(error),
        }
    }
}

/// One attempt to fill in the values of `rows`. Returns, for each group, the node that answered and
/// how many rows it found.
async fn fetch(
    gateway: &Gateway,
    source: Source<'_>,
    rows: &mut [Pair],
    deadline: Instant,
) -> Result<Vec<(NodeId, u64)>, AttemptError> {
    let Source {
        table,
        index,
        snapshot,
        any_replica,
        staleness_micros,
    } = source;
    let view = gateway.router.view();
    let mut by_group = BTreeMap::<GroupId, Vec<usize>>::new();
    for (place, row) in rows.iter().enumerate() {
        // An entry of a local index lies with its row.
        let owner = index
            .map(|index| owner_of(index, &row.key, &[]))
            .transpose()?;
        let route = view
            .lookup
            .route(table, owner.as_deref().unwrap_or(&row.key));
        by_group
            .entry(route.ok_or_else(AttemptError::unrouted)?.group)
            .or_default()
            .push(place);
    }
    let calls = by_group.iter().map(|(&group, places)| {
        let get = Get {
            table: table.id().0,
            table_version: table.version(),
            keys: places
                .iter()
                .map(|&place| rows[place].key.clone())
                .collect(),
            snapshot: snapshot.map_or(0, |id| id.number),
            snapshot_tick: snapshot.and_then(|id| id.tick).unwrap_or(0),
            index: index.map_or(0, |index| index.id().0),
            any_replica,
            staleness_micros,
        };
        gateway
            .router
            .call_reader(group, call::Kind::Get(get), deadline)
    });
    let mut counts = Vec::with_capacity(by_group.len());
    for (outcome, (&group, places)) in join_all(calls).await.into_iter().zip(&by_group) {
        match outcome.map_err(|error| AttemptError::Group(group, error))? {
            (reply::Kind::Found(found), node) if found.rows.len() == places.len() => {
                let count = found.rows.iter().filter(|row| !row.is_empty()).count();
                counts.push((node, count as u64));
                for (&place, row) in places.iter().zip(found.rows) {
                    rows[place].value = row;
                }
            }
            _ => return Err(mismatched().into()),
        }
    }
    if rows.iter().map(|row| row.value.len()).sum::<usize>() > limits::REQUEST_BYTES {
        return Err(Error::limit("the rows are over the limit of 16 MiB for one batch get").into());
    }
    Ok(counts)
}
