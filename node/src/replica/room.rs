//! Admitting a write only where the disks have room for it.
//!
//! Every replica must take what its leader logs. One that could not would fall behind, and would then miss the very
//! deletes that make room. So a leader refuses to add data while any voter that keeps up with it is short of room.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::RwLock;
use prost::Message;
use tokio::time::{Instant, sleep};
use withy_model::{Error, NodeId, Reason, Result};
use withy_proto::store::Request;
use withy_proto::store::operation::Action;
use withy_store::Claim;

use super::{LEASE, Replica};
use crate::host::Host;

/// A write lies in the log and in the rows, and leaves its answer and its index entries.
const COPIES: u64 = 3;
/// The longest that a write waits for the room that other writes have set aside.
const PATIENCE: Duration = Duration::from_secs(2);

/// What each other node last said that its disk can still take.
#[derive(Default)]
pub(crate) struct PeerRoom(RwLock<HashMap<NodeId, (u64, Instant)>>);

impl PeerRoom {
    pub fn note(&self, node: NodeId, spare_bytes: u64) {
        self.0.write().insert(node, (spare_bytes, Instant::now()));
    }

    /// `None` for a node that takes no entries now, and so must not hold the others up.
    fn spare_bytes(&self, node: NodeId) -> Option<u64> {
        self.0.read().get(&node).filter(|(_, at)| at.elapsed() < LEASE).map(|(bytes, _)| *bytes)
    }
}

impl Replica {
    /// Returns the room that is set aside for the request, if it adds data.
    pub async fn admit(&self, host: &Host, request: &Request, deadline: Instant) -> Result<Option<Claim>> {
        let disk = &host.store.disk;
        let full = |node, remedy| {
            Error::new(Reason::DiskFull, format!("the disk of {} is nearly full; {remedy}", host.view().name(node)))
        };
        let adds = |action: &Action| matches!(action, Action::Put(_) | Action::Update(_) | Action::Mend(_));
        if !request.operations.iter().any(|operation| operation.action.as_ref().is_some_and(adds)) {
            return match disk.is_exhausted() && request.operations.iter().any(|operation| operation.action.is_some()) {
                true => Err(full(host.id, "free some space or drop a table")),
                false => Ok(None),
            };
        }
        let remedy = "delete rows, drop a table or free some space";
        let bytes = COPIES * request.encoded_len() as u64;
        // They keep far less than they set aside, so an import would else be refused with room to spare.
        let now = Instant::now();
        let until = now + PATIENCE.min(deadline.saturating_duration_since(now) / 2);
        while disk.admitted_bytes() > 0 && disk.spare_bytes() <= bytes && Instant::now() < until {
            sleep(Duration::from_millis(10)).await;
        }
        let shape = self.group.shape();
        let mut holders = shape.descriptor.members.iter().filter(|it| it.voter || self.group.id.is_everywhere());
        let is_short = |node| host.peer_room.spare_bytes(node).is_some_and(|it| it <= bytes + disk.admitted_bytes());
        let keeps_up = |replica| self.following().iter().any(|(id, _)| *id == replica);
        if let Some(short) = holders.find(|member| is_short(member.node) && keeps_up(member.replica)) {
            return Err(full(short.node, remedy));
        }
        disk.admit(bytes).filter(|_| !disk.is_exhausted()).map(Some).ok_or_else(|| full(host.id, remedy))
    }
}
