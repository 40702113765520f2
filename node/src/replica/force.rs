//! A replica's part in a recovery: saying what it has, and going on alone.

use std::collections::BTreeMap;
use std::io;

use openraft::EntryPayload;
use openraft::raft::AppendEntriesRequest;
use withy_model::{NodeId, ReplicaId};
use withy_proto::peer::{Account, Force};
use withy_store::raft::{self, Entry, LogId, Membership, Vote};

use super::Replica;

impl Replica {
    fn last_id(&self) -> Option<LogId> {
        self.log.last().ok().flatten().max(self.group.applied())
    }

    pub(super) fn account(&self) -> Option<Account> {
        let shape = Some(self.group.shape()).filter(|shape| !shape.is_blank() && !self.was_seeded_since_start())?;
        let (term, members) = self.metrics(|it| (it.vote.leader_id.term, it.membership_config.clone()));
        Some(Account {
            last: self.last_id().map(raft::encode_id),
            term,
            membership: Some(raft::encode_membership(members.membership())),
            descriptor: Some(shape.descriptor.clone().into()),
            tables: shape.tables.values().map(|table| (&**table).into()).collect(),
            clock: self.group.clock(),
        })
    }

    /// Plays a leader of a far later term, which commits this replica's whole log and then the new members.
    pub async fn force(&self, force: Force) -> io::Result<()> {
        let nodes: BTreeMap<_, _> = force.members.into_iter().map(|(id, node)| (ReplicaId(id), NodeId(node))).collect();
        let members = Membership::new(vec![[self.group.replica].into()], nodes).map_err(io::Error::other)?;
        let (vote, last) = (Vote::new_committed(force.term, ReplicaId(0)), self.last_id());
        let log_id =
            LogId::new(vote.leader_id, last.ok_or_else(|| io::Error::other("the replica is blank"))?.index + 1);
        let entries = vec![Entry { log_id, payload: EntryPayload::Membership(members) }];
        let request = AppendEntriesRequest { vote, prev_log_id: last, entries, leader_commit: Some(log_id) };
        if !matches!(self.raft.append_entries(request).await, Ok(Ok(_))) {
            return Err(io::Error::other("the replica has moved on"));
        }
        self.group.wait_applied(log_id.index).await;
        self.raft.trigger().elect(false).await.map_err(io::Error::other)
    }
}
