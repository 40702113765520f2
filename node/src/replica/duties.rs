//! What a group's leader does unasked: it brings the group to what the meta group wants, and reports what it is.
//!
//! Each step looks only at the present state, so a new leader goes on wherever the last one stopped.

use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;
use withy_model::limits;
use withy_proto::store::{ClusterState, Group, command};
use withy_store::Shape;

use super::{Replica, orders};
use crate::catalog;
use crate::gateway::Attempts;
use crate::host::Host;

/// When to look again, if nothing changes before.
#[derive(Clone, Copy)]
pub(super) enum Next {
    Now,
    /// It waits for something that sends no signal, such as a learner that catches up.
    Soon,
    Later,
}

pub(super) async fn run(host: Arc<Host>, replica: Arc<Replica>) {
    let (mut meta, mut role) = (host.meta.watch_shape(), replica.role.clone());
    let mut last_entry = (replica.group.applied(), Instant::now());
    loop {
        let pause = match replica.step(&host).await {
            Next::Now => continue,
            Next::Soon => Duration::from_millis(25),
            Next::Later => Duration::from_secs(1),
        };
        if last_entry.0 != replica.group.applied() {
            last_entry = (replica.group.applied(), Instant::now());
        } else if last_entry.1.elapsed() > limits::REQUEST_ID_RETENTION / 4
            && replica.group.remembers_requests()
            && replica.leads()
        {
            replica.pass_time().await;
        }
        tokio::select! {
            _ = meta.changed() => {}
            Ok(()) = role.changed() => {}
            () = sleep(pause) => {}
        }
    }
}

impl Replica {
    async fn step(&self, host: &Arc<Host>) -> Next {
        let Some(term) = self.leading_term() else { return Next::Later };
        // Until it has applied an entry of its own, a leader may lack changes that were committed.
        if !self.leads() || self.group.applied().is_none_or(|id| id.leader_id.term != term) {
            return Next::Soon;
        }
        let (view, shape) = (host.view(), self.group.shape());
        let Some(known) = view.group(self.group.id) else { return Next::Later };
        let done = |succeeded: bool| if succeeded { Next::Now } else { Next::Soon };
        if shape.membership.get_joint_config().len() > 1 {
            return done(self.leave_joint(&shape).await);
        }
        if shape.level < view.level {
            return done(self.propose(command::Kind::Level(view.level)).await.is_ok());
        }
        let change = view.state.catalog_changes.get(&(shape.descriptor.catalog_number + 1));
        if let Some(change) = change.filter(|_| shape.cluster.is_none()) {
            return done(self.propose(command::Kind::Catalog(change.clone())).await.is_ok());
        }
        if known.parent != 0 || known.descriptor.as_ref().is_none_or(|it| it.epoch < shape.descriptor.epoch) {
            let report = |state: &mut ClusterState| {
                report(state, &shape);
                Ok(())
            };
            return done(host.change_meta(None, &mut Attempts::default(), report).await.is_ok());
        }
        if let Some(order) = &known.order {
            return done(self.obey(host, &shape, order).await);
        }
        // A replica that has a split only in its log holds the child's rows. It must stay until a majority has applied it.
        if view.state.groups.values().any(|other| other.parent == self.group.id.0) {
            return Next::Later;
        }
        match self.match_members(host, &shape, known).await {
            Next::Later if self.order_cut(host, &shape).await => Next::Now,
            next => next,
        }
    }
}

/// Enters a group's account of itself, unless a newer one is there, together with the groups that were split off it.
///
/// Only a leader that has committed an entry reports.
fn report(state: &mut ClusterState, shape: &Shape) {
    let id = shape.descriptor.group.0;
    let Some(mut group) = state.groups.remove(&id) else { return };
    if group.descriptor.as_ref().is_none_or(|reported| reported.epoch < shape.descriptor.epoch) {
        group.descriptor = Some(shape.descriptor.clone().into());
    }
    let lost = state.settings.as_ref().map_or(&[][..], |settings| &settings.lost_groups);
    for child in shape.children.iter().filter_map(|it| it.descriptor.as_ref()).filter(|it| !lost.contains(&it.group)) {
        let newborn = || Group { descriptor: Some(child.clone()), order: None, parent: id, ..group.clone() };
        state.groups.entry(child.group).or_insert_with(newborn);
    }
    group.parent = 0;
    group.order.take_if(|order| orders::is_done(order, shape));
    state.groups.insert(id, group);
    let everywhere = catalog::number_everywhere(state);
    state.catalog_changes.retain(|&number, _| number > everywhere);
}
