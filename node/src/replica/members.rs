//! A leader's steps toward the members and the leader that the meta group wants.
//!
//! It adds before it removes, gives a vote only to a replica that has caught up, and never passes to a set of voters
//! whose majority does not answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::{ChangeMembers, Precondition};
use rand::seq::SliceRandom;
use tokio::time::{Instant, sleep};
use withy_model::{Member, NodeId, ReplicaId};
use withy_proto::store;
use withy_store::Shape;

use super::duties::Next;
use super::{LEASE, Replica};
use crate::host::Host;
use crate::survey::Detail;

#[derive(Debug, PartialEq)]
enum Step {
    Change(ChangeMembers<ReplicaId, NodeId>),
    /// This replica is to lose its vote, so one of these must lead first.
    HandOver(Vec<Member>),
    Wait,
    Done,
}

fn next_step(me: ReplicaId, members: &[Member], wanted: &[Member], caught_up: &BTreeSet<ReplicaId>) -> Step {
    let ids = |members: &[Member], only_voters: bool| -> BTreeSet<_> {
        members.iter().filter(|member| member.voter || !only_voters).map(|member| member.replica).collect()
    };
    let (present, voters, wanted_voters) = (ids(members, false), ids(members, true), ids(wanted, true));
    let unwanted = &(&present - &voters) - &ids(wanted, false);
    if !unwanted.is_empty() {
        return Step::Change(ChangeMembers::RemoveNodes(unwanted));
    }
    // A node holds one replica of a group, so a new one waits for the old one to go.
    let is_new = |member: &&Member| members.iter().all(|other| other.node != member.node);
    let new: BTreeMap<_, _> = wanted.iter().filter(is_new).map(|member| (member.replica, member.node)).collect();
    if !new.is_empty() {
        return Step::Change(ChangeMembers::AddNodes(new));
    }
    let ready = &(&wanted_voters - &voters) & caught_up;
    if !ready.is_empty() {
        return Step::Change(ChangeMembers::AddVoterIds(ready));
    }
    let staying = &wanted_voters & &voters;
    let is_coming = wanted_voters.iter().any(|id| present.contains(id) && !voters.contains(id));
    match () {
        () if staying == voters && !is_coming => Step::Done,
        () if is_coming || (&staying & caught_up).len() * 2 <= staying.len() => Step::Wait,
        () if staying.contains(&me) => Step::Change(ChangeMembers::ReplaceAllVoters(staying)),
        () => Step::HandOver(members.iter().filter(|member| staying.contains(&member.replica)).copied().collect()),
    }
}

fn name_of(change: &ChangeMembers<ReplicaId, NodeId>) -> &'static str {
    match change {
        ChangeMembers::AddNodes(_) => "add",
        ChangeMembers::AddVoterIds(_) => "promote",
        ChangeMembers::RemoveNodes(_) => "drop",
        _ => "demote",
    }
}

impl Replica {
    /// `shape` is the one that the meta group knows.
    pub(super) async fn match_members(&self, host: &Arc<Host>, shape: &Shape, known: &store::Group) -> Next {
        let wanted: Vec<Member> = known.wanted.iter().copied().map(Into::into).collect();
        let is_preferred = |member: &Member| member.node.0 == known.preferred_leader;
        let (heirs, otherwise) =
            match next_step(self.group.replica, &shape.descriptor.members, &wanted, &self.caught_up()) {
                Step::Change(change) if host.is_held(name_of(&change), self.group.id) => return Next::Soon,
                Step::Change(change) => {
                    return if self.change_members(shape, change).await { Next::Now } else { Next::Soon };
                }
                Step::Wait => return Next::Soon,
                Step::HandOver(mut heirs) => {
                    heirs.sort_by_key(|heir| !is_preferred(heir));
                    (heirs, Next::Soon)
                }
                Step::Done => (shape.descriptor.voters().copied().filter(is_preferred).collect(), Next::Later),
            };
        self.hand_over(host, heirs).await;
        otherwise
    }

    async fn change_members(&self, shape: &Shape, change: ChangeMembers<ReplicaId, NodeId>) -> bool {
        let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *shape.membership.log_id() };
        self.while_leading(self.raft.change_membership_if(change, true, [unchanged])).await.is_some_and(|it| it.is_ok())
    }

    /// Finishes a change of voters that an earlier leader began.
    pub(super) async fn leave_joint(&self, shape: &Shape) -> bool {
        let voters = shape.membership.get_joint_config().last().cloned().unwrap_or_default();
        self.change_members(shape, ChangeMembers::ReplaceAllVoters(voters)).await
    }

    /// The voters in no fixed order, so that the groups of a node that stops go to different nodes.
    pub fn heirs(&self) -> Vec<Member> {
        let mut voters: Vec<_> = self.group.shape().descriptor.voters().copied().collect();
        voters.shuffle(&mut rand::rng());
        voters
    }

    /// Passes the lead to the first of `heirs` that can take it, and waits a while for that.
    ///
    /// The group takes no writes until the heir has won, so the heir is asked first.
    pub async fn hand_over(&self, host: &Arc<Host>, heirs: Vec<Member>) {
        for heir in heirs.into_iter().filter(|heir| heir.replica != self.group.replica) {
            let can_lead = self.caught_up().contains(&heir.replica)
                && host.report_of(heir.node, Detail::Brief).await.is_some_and(|it| it.can_lead);
            if can_lead && self.leads() {
                self.raft.trigger().transfer_leader(heir.replica).await.ok();
                let deadline = Instant::now() + LEASE;
                while self.leader().is_none_or(|leader| leader == host.id) && Instant::now() < deadline {
                    sleep(LEASE / 200).await;
                }
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replica `n` lies on node `n % 10`; a negative number is a learner.
    fn members(ids: &[i64]) -> Vec<Member> {
        let member = |&id: &i64| Member {
            replica: ReplicaId(id.unsigned_abs()),
            node: NodeId(id.unsigned_abs() % 10),
            voter: id > 0,
        };
        ids.iter().map(member).collect()
    }

    fn set(ids: &[u64]) -> BTreeSet<ReplicaId> {
        ids.iter().copied().map(ReplicaId).collect()
    }

    fn step(present: &[i64], wanted: &[i64], caught_up: &[u64]) -> Step {
        next_step(ReplicaId(1), &members(present), &members(wanted), &set(caught_up))
    }

    #[test]
    fn a_move_adds_before_it_removes() {
        let wanted = [1, 2, 4];
        let added = ChangeMembers::AddNodes([(ReplicaId(4), NodeId(4))].into());
        assert_eq!(step(&[1, 2, 3], &wanted, &[1, 2, 3]), Step::Change(added));
        assert_eq!(step(&[1, 2, 3, -4], &wanted, &[1, 2, 3]), Step::Wait);
        assert_eq!(step(&[1, 2, 3, -4], &wanted, &[1, 2, 4]), Step::Change(ChangeMembers::AddVoterIds(set(&[4]))));
        assert_eq!(
            step(&[1, 2, 3, 4], &wanted, &[1, 2, 4]),
            Step::Change(ChangeMembers::ReplaceAllVoters(set(&[1, 2, 4])))
        );
        assert_eq!(step(&[1, 2, -3, 4], &wanted, &[1, 2, 4]), Step::Change(ChangeMembers::RemoveNodes(set(&[3]))));
        assert_eq!(step(&[1, 2, 4], &wanted, &[1]), Step::Done);
    }

    #[test]
    fn it_never_passes_to_voters_that_do_not_answer() {
        assert_eq!(step(&[1, 2, 3, 4, 5], &[1, 2, 3], &[1, 4, 5]), Step::Wait);
    }

    #[test]
    fn a_leader_that_is_to_go_hands_over_first() {
        assert_eq!(step(&[1, 2], &[2], &[1, 2]), Step::HandOver(members(&[2])));
    }

    #[test]
    fn a_new_replica_on_the_node_of_an_old_one_waits_for_that_to_go() {
        let wanted = [1, 2, 13];
        assert_eq!(step(&[1, 2, 3], &wanted, &[1, 2, 3]), Step::Change(ChangeMembers::ReplaceAllVoters(set(&[1, 2]))));
    }
}
