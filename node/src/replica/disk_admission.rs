//! Admission control for disk space: a leader logs a write only where the disks have room for it.
//!
//! Every replica must take what its leader logs. One that could not would fall behind, and would
//! then miss the very deletes that make room. So a leader refuses to add data while any voter that
//! keeps up with it is short of room. Followers tell their room in each reply to an append.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use prost::Message;
use tokio::time::{Instant, sleep};
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::store::Request;
use withy_proto::store::operation::Action;
use withy_proto::store::request::Step;
use withy_store::{Disk, Reservation};

use super::{LEASE, Replica};
use crate::cluster::ViewCache;

/// A write lies in the log and in the rows, and leaves its answer and its index entries.
const COPIES: u64 = 3;
/// The longest that a write waits for the room that other writes have reserved.
const WAIT_TIME: Duration = Duration::from_secs(2);

pub(crate) struct DiskAdmission {
    own_id: NodeId,
    view: Arc<ViewCache>,
    disk: Arc<Disk>,
    /// What each other node last said that its disk can still take, and when.
    peers: RwLock<HashMap<NodeId, (u64, Instant)>>,
}

impl DiskAdmission {
    pub fn new(own_id: NodeId, view: Arc<ViewCache>, disk: Arc<Disk>) -> Self {
        Self {
            own_id,
            view,
            disk,
            peers: RwLock::default(),
        }
    }

    pub(super) fn note_peer(&self, node: NodeId, spare_bytes: u64) {
        self.peers
            .write()
            .insert(node, (spare_bytes, Instant::now()));
    }

    /// Reserves room for a request that adds data. A delete or a read needs none.
    pub async fn admit(
        &self,
        replica: &Replica,
        request: &Request,
        deadline: Instant,
    ) -> Result<Option<Reservation>> {
        let disk = &self.disk;
        let actions = || request.operations.iter().flat_map(|it| &it.action);
        let is_block = match &request.step {
            Some(Step::Stage(stage)) => !stage.rows.is_empty(),
            step => matches!(step, Some(Step::Block(_) | Step::CopiedBlock(_))),
        };
        if !is_block && !actions().any(adds_data) {
            if disk.is_exhausted() && actions().next().is_some() {
                return Err(self.full(self.own_id, "free some space or drop a table"));
            }
            return Ok(None);
        }
        let bytes = COPIES * request.encoded_len() as u64;
        // Writes keep far less than they reserve, so an import would else be refused with room to
        // spare.
        let now = Instant::now();
        let until = now + WAIT_TIME.min(deadline.saturating_duration_since(now) / 2);
        while disk.admitted_bytes() > 0 && disk.spare_bytes() <= bytes && Instant::now() < until {
            sleep(Duration::from_millis(10)).await;
        }
        let remedy = "delete rows, drop a table or free some space";
        if let Some(node) = self.follower_short_of(replica, bytes + disk.admitted_bytes()) {
            return Err(self.full(node, remedy));
        }
        match disk.admit(bytes) {
            Some(reservation) if !disk.is_exhausted() => Ok(Some(reservation)),
            _ => Err(self.full(self.own_id, remedy)),
        }
    }

    /// A node that must take the group's entries, keeps up with them, and has no room for `bytes`.
    /// One that takes no entries now must not hold the others up.
    fn follower_short_of(&self, replica: &Replica, bytes: u64) -> Option<NodeId> {
        let is_short = |node| {
            let last_heard = self.peers.read().get(&node).copied();
            last_heard.is_some_and(|(spare_bytes, at)| spare_bytes <= bytes && at.elapsed() < LEASE)
        };
        let keeps_up = |id| replica.following().iter().any(|(other, _)| *other == id);
        let meta = replica.group.meta();
        let short = meta.descriptor.members.iter().find(|member| {
            let must_follow = member.voter || replica.group.id.is_everywhere();
            must_follow && is_short(member.node) && keeps_up(member.replica)
        });
        short.map(|member| member.node)
    }

    fn full(&self, node: NodeId, remedy: &str) -> Error {
        let name = self.view.get().name(node);
        Error::new(
            Reason::DiskFull,
            format!("the disk of {name} is nearly full; {remedy}"),
        )
    }
}

fn adds_data(action: &Action) -> bool {
    match action {
        Action::Put(_) | Action::Update(_) | Action::Repair(_) | Action::Trim(_) => true,
        Action::Delete(_) | Action::Expire(_) | Action::Check(_) | Action::Read(_) => false,
    }
}
