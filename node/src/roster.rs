//! The loop that starts the replicas that this node should have, removes those that it should not, and cuts logs.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use withy_model::{GroupId, ReplicaId};
use withy_store::Group;

use crate::host::{Host, blocking};
use crate::replica::Replica;
use crate::view::View;

const TICK: Duration = Duration::from_millis(200);

/// Returns when the node stops, and never in the middle of starting a replica.
pub(crate) async fn run(host: &Arc<Host>) {
    let mut changes = host.meta.watch_shape();
    let (mut known, mut due) = (host.view().state.clone(), 0);
    while !host.stop.is_cancelled() {
        host.store.disk.tend();
        #[cfg(feature = "faults")]
        if let Some(micros) = withy_store::faults::setting(&host.folder, "clock").and_then(|text| text.parse().ok()) {
            crate::host::CLOCK_ERROR.store(micros, std::sync::atomic::Ordering::Relaxed);
        }
        if let Err(cause) = host.match_roster().await {
            return host.fail_on_disk(cause);
        }
        // A start goes by the members and tokens in the rows, before any log is applied again.
        let state = host.view().state.clone();
        if (&state.nodes, &state.tokens) != (&known.nodes, &known.tokens) {
            (known, due) = (state, host.meta.applied().map_or(0, |id| id.index));
        }
        if let Some(meta) = host.replica(GroupId::META).filter(|_| due > 0) {
            meta.sync_rows_through(due).await;
        }
        let running = host.running();
        let log_share_bytes = host.store.disk.log_budget_bytes() / running.len().max(1) as u64;
        for replica in running {
            if let Err(cause) = replica.tend_log(&host.store.disk, log_share_bytes).await {
                return host.fail_on_disk(cause);
            }
        }
        tokio::select! {
            _ = changes.changed() => {}
            () = host.store.born.notified() => {}
            () = sleep(TICK) => {}
            () = host.stop.cancelled() => {}
        }
    }
}

/// Whether a replica is out of its group for good.
///
/// A leader reports its committed members before it makes any of them a voter. So a replica that is neither
/// reported nor wanted has been removed by a committed change, or will never vote.
fn is_retired(view: &View, group: &Group) -> bool {
    let Some(known) = view.group(group.id) else { return view.settings.lost_groups.contains(&group.id.0) };
    let mut members = known.wanted.iter().chain(known.descriptor.iter().flat_map(|descriptor| &descriptor.members));
    group.id != GroupId::META
        && group.replica.0 <= view.settings.last_replica
        && members.all(|it| it.replica != group.replica.0)
}

impl Host {
    pub async fn match_roster(self: &Arc<Self>) -> io::Result<()> {
        let view = self.view();
        for group in self.store.groups() {
            let retired = is_retired(&view, &group) && !self.is_held("clear", group.id);
            // Raft reads a replica's state only when it starts, and a split may seed one that was blank.
            let outdated = self.replica(group.id).is_some_and(|running| running.was_seeded_since_start());
            if !retired && !outdated {
                continue;
            }
            // An install can take long, and logs must be cut meanwhile.
            let Ok(_installing) = self.installing.try_lock() else { continue };
            self.stop_replica(group.id).await;
            if retired {
                let (store, id) = (self.store.clone(), group.id);
                blocking(move || store.remove(&group)).await?;
                tracing::info!("removed this node's replica of group {id}");
            }
        }
        for (&id, known) in view.state.groups.iter().filter(|(id, _)| self.store.group(GroupId(**id)).is_none()) {
            let members = known.wanted.iter().chain(known.descriptor.iter().flat_map(|descriptor| &descriptor.members));
            if let Some(replica) = members.filter(|member| member.node == self.id.0).map(|member| member.replica).max()
                && !self.awaits_split(&view, GroupId(id))
            {
                let store = self.store.clone();
                blocking(move || store.place(GroupId(id), ReplicaId(replica))).await?;
            }
        }
        if self.store.groups().iter().all(|group| self.replica(group.id).is_some()) {
            return Ok(());
        }
        let store = self.store.clone();
        let groups = blocking(move || Ok(store.settled_groups())).await?;
        for group in groups.into_iter().filter(|it| self.replica(it.id).is_none() && !self.is_held("start", it.id)) {
            let replica = Replica::start(self, group).await?;
            self.replicas.send_modify(|running| drop(running.insert(replica.group.id, replica)));
        }
        Ok(())
    }

    /// Whether another replica here still has the group's rows. A blank one would be sent them for nothing.
    fn awaits_split(&self, view: &View, group: GroupId) -> bool {
        #[cfg(feature = "faults")]
        if withy_store::faults::is_on(&self.folder, "eager-place") {
            return false;
        }
        view.lookup.group(group).is_some_and(|descriptor| self.store.overlapping(descriptor).is_some())
    }

    pub async fn stop_replica(&self, group: GroupId) {
        if let Some(replica) = self.replica(group) {
            replica.stop().await;
            self.replicas.send_modify(|running| drop(running.remove(&group)));
        }
    }
}
