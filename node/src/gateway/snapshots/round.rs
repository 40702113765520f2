//! One step of a snapshot, taken at the leaders of all groups that hold its scope.
//!
//! Each reply names the groups that were split off since this node last heard, so none is missed.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{Descriptor, GroupId, KeyRange, TableId};
use withy_proto::peer::snapshot_step::Kind;
use withy_proto::peer::{SnapshotReply, SnapshotStep, call, reply};
use withy_store::{GroupError, faults};

use super::{Extent, Scope, Snapshot};
use crate::cluster::View;
use crate::gateway::Gateway;
use crate::routing::{AttemptError, mismatched};

/// A group that takes part.
#[derive(Clone, Copy)]
pub(super) struct Party {
    pub group: GroupId,
    known_epoch: u64,
    /// Otherwise it is only the home of a transaction that may have written to the scope.
    pub is_read: bool,
}

pub(super) struct Round<'a> {
    gateway: &'a Gateway,
    view: Arc<View>,
    snapshot: &'a Snapshot,
    tables: &'a [u32],
    /// The keys of the homes that replies have named.
    homes: Scope,
    /// The groups that replies have named.
    children: Vec<Descriptor>,
    /// Each group that was called, with its reply if it accepted.
    pub called: BTreeMap<GroupId, (Party, Option<SnapshotReply>)>,
    deadline: Instant,
}

/// A leader did not accept, because it has moved on or is busy. Another attempt may succeed.
pub(super) fn declined(group: GroupId) -> AttemptError {
    AttemptError::Group(group, GroupError::NotOwner)
}

impl<'a> Round<'a> {
    pub fn new(
        gateway: &'a Gateway,
        snapshot: &'a Snapshot,
        tables: &'a [u32],
        deadline: Instant,
    ) -> Self {
        Self {
            gateway,
            view: gateway.router.view(),
            snapshot,
            tables,
            homes: Scope::Extents(Vec::new()),
            children: Vec::new(),
            called: BTreeMap::new(),
            deadline,
        }
    }

    /// The groups that take part, as far as is known, and have not been called.
    pub fn pending(&self) -> Vec<Party> {
        let view = &*self.view;
        let mut parties = BTreeMap::new();
        for descriptor in view.lookup.groups().chain(&self.children) {
            let group = descriptor.group;
            if self.called.contains_key(&group) || view.settings.lost_groups.contains(&group.0) {
                continue;
            }
            let is_read = self.snapshot.scope.is_in(view, descriptor);
            if is_read || self.homes.is_in(view, descriptor) {
                parties.entry(group).or_insert(Party {
                    group,
                    known_epoch: descriptor.epoch,
                    is_read,
                });
            }
        }
        parties.into_values().collect()
    }

    pub async fn call(&self, party: Party, kind: Kind) -> Result<SnapshotReply, AttemptError> {
        let step = SnapshotStep {
            id: self.snapshot.id.number,
            tables: if party.is_read {
                self.tables.to_vec()
            } else {
                Vec::new()
            },
            lease_ms: self.snapshot.lease.as_millis() as u64,
            known_epoch: party.known_epoch,
            kind: Some(kind),
        };
        let router = &self.gateway.router;
        let reply = router.call_leader(party.group, call::Kind::Snapshot(step), self.deadline);
        match reply.await {
            Ok(reply::Kind::Snapshot(reply)) => Ok(reply),
            Ok(_) => Err(mismatched().into()),
            Err(error) => Err(AttemptError::Group(party.group, error)),
        }
    }

    /// Calls every group that takes part, all known ones at once. Fails unless each accepts.
    pub async fn call_all(&mut self, kind: Kind) -> Result<(), AttemptError> {
        loop {
            let parties = self.pending();
            if parties.is_empty() {
                return Ok(());
            }
            let calls: Vec<_> = parties.iter().map(|&it| self.call(it, kind)).collect();
            let mut outcome = Ok(());
            for (reply, party) in join_all(calls).await.into_iter().zip(parties) {
                let accepted = match reply {
                    Ok(reply) if reply.accepted => Some(self.learn(reply)),
                    Ok(_) => {
                        outcome = outcome.and(Err(declined(party.group)));
                        None
                    }
                    Err(error) => {
                        outcome = Err(error);
                        None
                    }
                };
                self.called.insert(party.group, (party, accepted));
            }
            outcome?;
        }
    }

    fn learn(&mut self, mut reply: SnapshotReply) -> SnapshotReply {
        self.children
            .extend(reply.children.drain(..).map(Descriptor::from));
        for home in reply.homes.drain(..) {
            let extent = Extent {
                table: TableId(home.table),
                keys: KeyRange::prefix(&home.key),
            };
            if !faults::is_planted("no-homes") {
                self.homes.add(&self.view, extent);
            }
        }
        reply
    }
}
