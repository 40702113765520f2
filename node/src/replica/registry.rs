//! The replicas that run on this node, by group. Only the launcher adds and removes them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::timeout;
use withy_model::{GroupId, ReplicaId};
use withy_store::GroupError;

use super::Replica;

/// A group that this node lacks is probably about to be split off or placed here, so Raft's calls
/// for it wait this long.
const START_TIME: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(crate) struct Registry {
    running: watch::Sender<HashMap<GroupId, Arc<Replica>>>,
    /// Held while a Raft snapshot is checked against the other groups and installed, and while a
    /// replica is stopped to be removed or restarted.
    pub(super) installing: Mutex<()>,
}

impl Registry {
    pub fn get(&self, group: GroupId) -> Option<Arc<Replica>> {
        self.running.borrow().get(&group).cloned()
    }

    pub fn all(&self) -> Vec<Arc<Replica>> {
        self.running.borrow().values().cloned().collect()
    }

    /// The very replica that one of Raft's calls names, and never an earlier or later one of its
    /// group, which would vote with another's log.
    pub async fn exactly(
        &self,
        group: GroupId,
        replica: ReplicaId,
    ) -> Result<Arc<Replica>, GroupError> {
        let find = || self.get(group).filter(|it| it.group.replica == replica);
        if let Some(found) = find() {
            return Ok(found);
        }
        let mut running = self.running.subscribe();
        timeout(START_TIME, running.wait_for(|all| all.contains_key(&group)))
            .await
            .ok();
        find().ok_or(GroupError::NotOwner)
    }

    /// Waits until the number of running replicas passes `test`.
    pub async fn wait_for_count(&self, test: impl Fn(usize) -> bool) {
        self.running
            .subscribe()
            .wait_for(|all| test(all.len()))
            .await
            .ok();
    }

    pub(super) fn insert(&self, replica: Arc<Replica>) {
        self.running.send_modify(|all| {
            all.insert(replica.group.id, replica);
        });
    }

    pub(super) async fn stop(&self, group: GroupId) {
        if let Some(replica) = self.get(group) {
            replica.stop().await;
            self.running.send_modify(|all| {
                all.remove(&group);
            });
        }
    }
}
