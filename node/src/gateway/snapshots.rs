//! Opening, renewing and closing snapshots.
//!
//! Every group first pins and tells its clock. The highest is the snapshot's tick, so it covers every acknowledged
//! write. Each group then raises its clock to that tick, after which nothing new can be written at or below it.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use withy_model::{Error, GroupId, Result, Table, limits};
use withy_proto::peer::{Detour, Logged, call, reply};
use withy_proto::store::pin_change::{Kind, Tables};
use withy_proto::store::{PinChange, command};
use withy_proto::v1;
use withy_store::raft::Outcome;

use super::{Attempts, mismatched};
use crate::host::Host;
use crate::replica::Replica;

const DEFAULT_LEASE_SECONDS: u32 = 60;

/// No id is the present, which is 0.
pub(crate) fn snapshot_id(text: &str) -> Result<u64> {
    let id = if text.is_empty() { Some(0) } else { u64::from_str_radix(text, 16).ok().filter(|&id| id != 0) };
    id.ok_or_else(|| Error::invalid("that is not the id of a snapshot"))
}

pub(crate) fn new_snapshot_id() -> u64 {
    rand::random::<u64>().max(1)
}

impl Replica {
    /// At the leader.
    pub async fn change_pins(&self, mut change: PinChange) -> Result<Logged, Detour> {
        let refusal = match change.kind {
            Some(Kind::Open(_)) => {
                Error::limit(format!("the cluster is at the limit of {} open snapshots", limits::SNAPSHOTS))
            }
            _ => withy_store::expired(),
        };
        // A lease starts from the group's age.
        if !matches!(change.kind, Some(Kind::Close(_))) {
            change.lease_ms += self.age_lag().await.as_millis() as u64;
        }
        match self.propose(command::Kind::Pin(change)).await? {
            Outcome::Accepted(true) => Ok(self.logged()),
            _ => Err(refusal.into()),
        }
    }

    pub fn logged(&self) -> Logged {
        let children = self.group.shape().children.iter().flat_map(|it| &it.descriptor).map(|it| it.group).collect();
        Logged { clock: self.group.clock(), index: self.group.applied().map_or(0, |id| id.index), children }
    }
}

impl Host {
    /// Makes a call that can be repeated at the leader of every group with rows.
    ///
    /// Each names the groups that were split off it, so one that this node has yet to hear of is not missed.
    pub async fn ask_every_group(
        self: &Arc<Self>,
        kind: call::Kind,
        attempts: &mut Attempts,
    ) -> Result<BTreeMap<GroupId, Logged>> {
        let mut answered = BTreeMap::<GroupId, Logged>::new();
        loop {
            let view = self.view();
            let named = view.state.groups.keys().chain(answered.values().flat_map(|logged| &logged.children));
            let named = named.filter(|id| !view.settings.lost_groups.contains(id)).copied().map(GroupId);
            let mut pending: Vec<_> = named.filter(|id| *id != GroupId::META && !answered.contains_key(id)).collect();
            pending.sort_unstable();
            pending.dedup();
            if pending.is_empty() {
                return Ok(answered);
            }
            let asking = pending.iter().map(|&group| self.ask_leader(group, kind.clone(), attempts.deadline));
            let mut obstacle = None;
            for (outcome, group) in join_all(asking.collect::<Vec<_>>()).await.into_iter().zip(pending) {
                match outcome {
                    Ok(reply::Kind::Logged(logged)) => drop(answered.insert(group, logged)),
                    Ok(_) => return Err(mismatched()),
                    Err(detour) => obstacle = Some((group, detour)),
                }
            }
            if let Some((group, detour)) = obstacle {
                attempts.retry(group, detour).await?;
            }
        }
    }

    async fn pin(self: &Arc<Self>, snapshot: &v1::Snapshot, kind: Kind, attempts: &mut Attempts) -> Result<u64> {
        let lease_ms = 1_000
            * match snapshot.lease_seconds {
                0 => DEFAULT_LEASE_SECONDS.into(),
                seconds @ ..=3_600 => u64::from(seconds),
                _ => return Err(Error::limit("a snapshot's lease is over the limit of 3,600 seconds")),
            };
        let change = PinChange { id: snapshot_id(&snapshot.id)?, lease_ms, kind: Some(kind) };
        let groups = self.ask_every_group(call::Kind::Pin(change), attempts).await?;
        Ok(groups.values().map(|logged| logged.clock).fold(1, u64::max))
    }

    pub async fn open_snapshot(
        self: &Arc<Self>,
        id: u64,
        request: &v1::OpenSnapshotRequest,
        attempts: &mut Attempts,
    ) -> Result<v1::Snapshot> {
        let view = self.fresh_view(attempts).await?;
        let tables: Vec<Arc<Table>> = match request.tables.is_empty() {
            // Or the snapshot would show a part of the table, once that is published.
            true => view.tables.values().filter(|table| !table.is_hidden()).cloned().collect(),
            false => request.tables.iter().map(|name| view.table(name)).collect::<Result<_>>()?,
        };
        // Queries and exports read through a snapshot, so this is where they are refused.
        tables.iter().try_for_each(|table| table.check_published())?;
        let ids =
            tables.iter().flat_map(|table| table.indexes().iter().map(|index| index.id().0).chain([table.id().0]));
        let ids: std::collections::BTreeSet<_> = ids.filter(|id| !view.state.builds.contains_key(id)).collect();
        let lease_seconds = if request.lease_seconds == 0 { DEFAULT_LEASE_SECONDS } else { request.lease_seconds };
        let snapshot = v1::Snapshot { id: format!("{id:016x}"), lease_seconds };
        let opening = async {
            let tick = self.pin(&snapshot, Kind::Open(Tables { ids: ids.into_iter().collect() }), attempts).await?;
            self.pin(&snapshot, Kind::Fix(tick), attempts).await
        };
        if let Err(error) = opening.await {
            let host = self.clone();
            self.spawn(async move { drop(host.close_snapshot(&snapshot, &mut Attempts::default()).await) });
            return Err(error);
        }
        Ok(snapshot)
    }

    pub async fn renew_snapshot(self: &Arc<Self>, snapshot: &v1::Snapshot, attempts: &mut Attempts) -> Result<()> {
        self.pin(snapshot, Kind::Renew(true), attempts).await.map(drop)
    }

    pub async fn close_snapshot(self: &Arc<Self>, snapshot: &v1::Snapshot, attempts: &mut Attempts) -> Result<()> {
        self.pin(snapshot, Kind::Close(true), attempts).await.map(drop)
    }
}
