//! The loop that makes this node's replicas match the cluster's state.
//!
//! It starts those that the node should have, removes those that it should not, and compacts their
//! logs. A new replica starts blank, and its leader fills it with a Raft snapshot.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::sleep;
use withy_model::{GroupId, NodeId, ReplicaId};
use withy_proto::store;
use withy_proto::v1::Member;
use withy_store::{Store, faults};

use super::{RaftPeers, Registry, Replica, log_compaction};
use crate::cluster::{View, ViewCache, members};
use crate::context::{Context, blocking, read_clock_fault};
use crate::routing::Router;

const TICK: Duration = Duration::from_millis(200);

/// Called with each replica that was started, to give it its jobs.
type OnStart = Box<dyn Fn(&Arc<Replica>) + Send + Sync>;

pub(crate) struct Launcher {
    pub context: Arc<Context>,
    pub view: Arc<ViewCache>,
    pub store: Arc<Store>,
    pub router: Arc<Router>,
    pub registry: Arc<Registry>,
    pub peers: Arc<RaftPeers>,
    pub on_start: OnStart,
}

impl Launcher {
    /// Runs until the node stops, and then stops every replica. It must not be cancelled, or a
    /// replica could be left half started.
    pub async fn run(self) {
        if let Err(cause) = self.run_until_stop().await {
            self.context.fail_on_disk(cause);
        }
        let running = self.registry.all();
        let stopping: Vec<_> = running
            .iter()
            .map(|replica| self.registry.stop(replica.group.id))
            .collect();
        join_all(stopping).await;
    }

    async fn run_until_stop(&self) -> io::Result<()> {
        let mut changes = self.view.changes();
        let mut known = self.view.get().state.clone();
        let mut must_sync = None;
        while !self.context.stop.is_cancelled() {
            self.store.disk.tend();
            read_clock_fault(&self.context.folder);
            let view = self.view.get();
            self.remove_replicas(&view).await?;
            self.place_replicas(&view).await?;
            self.start_replicas().await?;

            // A starting node goes by the members and tokens in its rows, before any log is applied
            // again. So a change of those is synced soon, and not only when the log is cut.
            let state = self.view.get().state.clone();
            if state.nodes != known.nodes || state.tokens != known.tokens {
                known = state;
                must_sync = self
                    .store
                    .group(GroupId::META)
                    .and_then(|meta| meta.applied());
            }
            if let Some((meta, entry)) = self.registry.get(GroupId::META).zip(must_sync) {
                log_compaction::sync_rows_through(&meta, entry.index).await;
            }

            log_compaction::compact_all(&self.registry.all(), &self.store.disk).await?;
            tokio::select! {
                _ = changes.changed() => {}
                () = self.store.group_created.notified() => {}
                () = sleep(TICK) => {}
                () = self.context.stop.cancelled() => {}
            }
        }
        Ok(())
    }

    /// Removes the replicas that have left their groups, and stops those that must start again.
    async fn remove_replicas(&self, view: &View) -> io::Result<()> {
        for group in self.store.groups() {
            let id = group.id;
            let is_retired = is_retired(view, id, group.replica)
                && !self.context.is_paused_for_test("clear", id);
            // Raft reads a replica's state only when it starts, and a split may seed a blank one.
            let must_restart = self
                .registry
                .get(id)
                .is_some_and(|it| it.was_seeded_since_start());
            if !is_retired && !must_restart {
                continue;
            }
            // An install can take long, and logs must be compacted meanwhile.
            let Ok(_installing) = self.registry.installing.try_lock() else {
                continue;
            };
            self.registry.stop(id).await;
            if is_retired {
                let store = self.store.clone();
                blocking(move || store.remove(&group)).await?;
                tracing::info!("removed this node's replica of group {id}");
            }
        }
        Ok(())
    }

    /// Creates a blank replica in each group that wants one on this node.
    async fn place_replicas(&self, view: &View) -> io::Result<()> {
        for (&id, known) in &view.state.groups {
            let id = GroupId(id);
            if self.store.group(id).is_none()
                && let Some(replica) = newest_replica_on(known, self.context.id)
                && !self.awaits_split(view, id)
            {
                let store = self.store.clone();
                blocking(move || store.place(id, replica)).await?;
            }
        }
        Ok(())
    }

    /// Whether a replica here still has the group's rows, and has yet to apply the split that hands
    /// them over. A blank replica would be sent them for nothing.
    fn awaits_split(&self, view: &View, group: GroupId) -> bool {
        let descriptor = view.lookup.group(group);
        !faults::is_on(&self.context.folder, "eager-place")
            && descriptor.is_some_and(|it| self.store.overlapping(it).is_some())
    }

    async fn start_replicas(&self) -> io::Result<()> {
        let runs = |group| self.registry.get(group).is_some();
        if self.store.groups().iter().all(|group| runs(group.id)) {
            return Ok(());
        }
        let store = self.store.clone();
        for group in blocking(move || Ok(store.groups_after_splits())).await? {
            if runs(group.id) || self.context.is_paused_for_test("start", group.id) {
                continue;
            }
            let replica =
                Replica::start(&self.context, &self.store, &self.router, &self.peers, group)
                    .await?;
            (self.on_start)(&replica);
            if self.is_first_to_stand(&replica) {
                replica.raft.trigger().elect(false).await.ok();
            }
            self.registry.insert(replica);
        }
        Ok(())
    }

    /// Whether to call an election at once: as the only voter, or in a new group that was split off
    /// one that this node leads.
    fn is_first_to_stand(&self, replica: &Replica) -> bool {
        let meta = replica.group.meta();
        let is_alone = meta.membership.voter_ids().eq([replica.group.replica]);
        let parent = meta.parent().and_then(|id| self.registry.get(id));
        is_alone || replica.term() == 0 && parent.is_some_and(|parent| parent.leads())
    }
}

fn wanted_and_reported(group: &store::Group) -> impl Iterator<Item = &Member> {
    group.wanted.iter().chain(members::reported(group))
}

fn newest_replica_on(group: &store::Group, node: NodeId) -> Option<ReplicaId> {
    let on_node = wanted_and_reported(group).filter(|member| member.node == node.0);
    on_node.map(|member| ReplicaId(member.replica)).max()
}

/// Whether a replica is out of its group for good.
///
/// A leader reports its committed members before it makes any of them a voter. So a replica that is
/// neither reported nor wanted has been removed by a committed change, or will never vote.
fn is_retired(view: &View, group: GroupId, replica: ReplicaId) -> bool {
    let Some(known) = view.group(group) else {
        return view.settings.lost_groups.contains(&group.0);
    };
    // A view from before the replica was created says nothing about it.
    let is_known = replica.0 <= view.settings.last_replica;
    group != GroupId::META
        && is_known
        && wanted_and_reported(known).all(|member| member.replica != replica.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::first_state;
    use crate::context::Config;

    #[test]
    fn a_replica_is_retired_only_by_a_view_that_knew_it() {
        let mut state = first_state(&Config::new(""), store::Node::default());
        let settings = state.settings.as_mut().unwrap();
        settings.last_replica = 2;
        settings.lost_groups = vec![50];
        let view = View::new(Arc::new(state), &View::default());
        let retired = |group, replica| is_retired(&view, GroupId(group), ReplicaId(replica));
        assert_eq!(
            [retired(3, 1), retired(3, 2), retired(3, 3)],
            [false, true, false]
        );
        assert_eq!(
            [retired(1, 2), retired(50, 1), retired(51, 1)],
            [false, true, false]
        );
    }
}
