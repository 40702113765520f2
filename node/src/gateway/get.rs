//! Reading named keys from their groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;
use withy_indexer::owner_of;
use withy_model::{Error, GroupId, Index, NodeId, Reason, Result, Table, limits};
use withy_proto::peer::{Get, call, reply};
use withy_proto::store::Pair;

use super::walk::{Obstacle, unrouted};
use super::{Attempts, Key, mismatched};
use crate::host::Host;

/// What keys are read from.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub table: &'a Table,
    /// The keys are those of entries of this local index.
    pub index: Option<&'a Index>,
    /// 0 is the present.
    pub snapshot: u64,
    /// Whether a follower may serve the snapshot.
    pub any_replica: bool,
}

impl<'a> Source<'a> {
    pub fn rows(table: &'a Table, snapshot: u64) -> Self {
        Self { table, index: None, snapshot, any_replica: false }
    }
}

impl Host {
    /// Returns each key with its stored row, which is empty if there is none, and the definition to read them with.
    pub async fn get(
        self: &Arc<Self>,
        name: &str,
        keys: &[Key<'_>],
        attempts: &mut Attempts,
    ) -> Result<(Arc<Table>, Vec<Pair>)> {
        loop {
            let encode = |table: &Table| {
                keys.iter().map(|key| Ok(Pair { key: key.encode(table)?, ..Pair::default() })).collect()
            };
            let (table, mut rows): (_, Vec<Pair>) = self.with_table(name, attempts, encode, |_| true).await?;
            if attempts.direct
                && let Some(route) = rows.first().and_then(|row| self.view().lookup.route(&table, &row.key))
                && !route.group.is_everywhere()
            {
                self.redirect(route.group, attempts)?;
            }
            match self.fetch(Source::rows(&table, 0), &mut rows, attempts.deadline).await {
                Ok(_) => return Ok((table, rows)),
                Err((group, detour)) => attempts.retry(group, detour).await?,
            }
        }
    }

    /// One attempt at as many of the first keys as fit in one reply. The others are taken off `rows`.
    pub async fn fetch_some(
        self: &Arc<Self>,
        source: Source<'_>,
        rows: &mut Vec<Pair>,
        nodes: &mut BTreeMap<NodeId, u64>,
        deadline: Instant,
    ) -> Result<(), Obstacle> {
        loop {
            match self.fetch(source, rows, deadline).await {
                Ok(served) => {
                    served.into_iter().for_each(|(node, rows)| *nodes.entry(node).or_default() += rows);
                    return Ok(());
                }
                Err((_, detour))
                    if rows.len() > 1
                        && detour.failure.as_ref().is_some_and(|it| it.reason == Reason::LimitExceeded.name()) =>
                {
                    rows.truncate(rows.len().div_ceil(4));
                }
                Err(obstacle) => return Err(obstacle),
            }
        }
    }

    /// One attempt. Returns, for each group, the node that answered and how many rows it found.
    async fn fetch(
        self: &Arc<Self>,
        source: Source<'_>,
        rows: &mut [Pair],
        deadline: Instant,
    ) -> Result<Vec<(NodeId, u64)>, Obstacle> {
        let (Source { table, index, snapshot, any_replica }, failed) =
            (source, |error: Error| (GroupId::META, error.into()));
        let (view, mut parts) = (self.view(), BTreeMap::<GroupId, Vec<usize>>::new());
        for (place, row) in rows.iter().enumerate() {
            let owner = index.map(|index| owner_of(index, &row.key, &[])).transpose().map_err(failed)?;
            let route = view.lookup.route(table, owner.as_deref().unwrap_or(&row.key)).ok_or_else(unrouted)?;
            parts.entry(route.group).or_default().push(place);
        }
        let asking = parts.iter().map(|(&group, places)| {
            let (keys, index) =
                (places.iter().map(|&place| rows[place].key.clone()).collect(), index.map_or(0, |it| it.id().0));
            let get = Get { table: table.id().0, table_version: table.version(), keys, snapshot, index, any_replica };
            self.ask_reader(group, call::Kind::Get(get), deadline)
        });
        let mut served = Vec::with_capacity(parts.len());
        for (reply, (&group, places)) in join_all(asking).await.into_iter().zip(&parts) {
            match reply.map_err(|detour| (group, detour))? {
                (reply::Kind::Found(found), node) if found.rows.len() == places.len() => {
                    served.push((node, found.rows.iter().filter(|row| !row.is_empty()).count() as u64));
                    places.iter().zip(found.rows).for_each(|(&place, row)| rows[place].value = row);
                }
                _ => return Err(failed(mismatched())),
            }
        }
        if rows.iter().map(|row| row.value.len()).sum::<usize>() > limits::REQUEST_BYTES {
            return Err(failed(Error::limit("the rows are over the limit of 16 MiB for one batch get")));
        }
        Ok(served)
    }
}
