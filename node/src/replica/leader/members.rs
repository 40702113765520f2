//! Raft membership changes, toward the members and the leader that the meta group wants.
//!
//! A leader adds before it removes, gives a vote only to a learner that has caught up, and never
//! passes to a set of voters whose majority does not answer.

use std::collections::{BTreeMap, BTreeSet};

use openraft::{ChangeMembers, Precondition};
use withy_model::{Member, NodeId, ReplicaId};
use withy_proto::store;
use withy_store::GroupMeta;

use super::handover::hand_over;
use super::{LATER, SOON, next_after};
use crate::context::Context;
use crate::replica::{Next, Replica};
use crate::routing::Reports;

#[derive(Debug, PartialEq)]
enum Step {
    Change(ChangeMembers<ReplicaId, NodeId>),
    /// This replica is to lose its vote, so one of these must lead first.
    HandOver(Vec<Member>),
    Wait,
    Done,
}

/// The replica ids of the members that pass `test`.
fn ids(members: &[Member], test: impl Fn(&Member) -> bool) -> BTreeSet<ReplicaId> {
    let passing = members.iter().filter(|member| test(member));
    passing.map(|member| member.replica).collect()
}

/// The one change that the leader `me` makes next, to get from `members` to `wanted`.
///
/// A replica joins as a learner and is then promoted. One that leaves is demoted and then removed.
fn next_step(
    me: ReplicaId,
    members: &[Member],
    wanted: &[Member],
    caught_up: &BTreeSet<ReplicaId>,
) -> Step {
    let voters = ids(members, |member| member.voter);
    let learners = ids(members, |member| !member.voter);
    let wanted_voters = ids(wanted, |member| member.voter);

    let unwanted_learners = &learners - &ids(wanted, |_| true);
    if !unwanted_learners.is_empty() {
        return Step::Change(ChangeMembers::RemoveNodes(unwanted_learners));
    }

    // A node holds one replica of a group, so a new one waits for the old one to go.
    let new: BTreeMap<_, _> = wanted
        .iter()
        .filter(|new| members.iter().all(|old| old.node != new.node))
        .map(|new| (new.replica, new.node))
        .collect();
    if !new.is_empty() {
        return Step::Change(ChangeMembers::AddNodes(new));
    }

    let to_promote = &(&wanted_voters - &voters) & caught_up;
    if !to_promote.is_empty() {
        return Step::Change(ChangeMembers::AddVoterIds(to_promote));
    }
    // No voter is demoted while a learner that is to vote still catches up.
    if !wanted_voters.is_disjoint(&learners) {
        return Step::Wait;
    }

    let staying = &wanted_voters & &voters;
    let has_majority = staying.intersection(caught_up).count() * 2 > staying.len();
    if staying == voters {
        Step::Done
    } else if !has_majority {
        Step::Wait
    } else if staying.contains(&me) {
        Step::Change(ChangeMembers::ReplaceAllVoters(staying))
    } else {
        let successors = members.iter().filter(|it| staying.contains(&it.replica));
        Step::HandOver(successors.copied().collect())
    }
}

/// The point at which a fault test can hold this change.
fn name_of(change: &ChangeMembers<ReplicaId, NodeId>) -> &'static str {
    match change {
        ChangeMembers::AddNodes(_) => "add",
        ChangeMembers::AddVoterIds(_) => "promote",
        ChangeMembers::RemoveNodes(_) => "drop",
        _ => "demote",
    }
}

/// Takes one step. The meta group must have the group's `actual` members.
pub(super) async fn reconcile(
    context: &Context,
    reports: &Reports,
    replica: &Replica,
    actual: &GroupMeta,
    known: &store::Group,
) -> Next {
    let wanted: Vec<Member> = known.wanted.iter().copied().map(Into::into).collect();
    let is_preferred = |member: &Member| member.node.0 == known.preferred_leader;
    let members = &actual.descriptor.members;
    match next_step(
        replica.group.replica,
        members,
        &wanted,
        &replica.caught_up(),
    ) {
        Step::Change(change) if context.is_paused_for_test(name_of(&change), replica.group.id) => {
            SOON
        }
        Step::Change(change) => next_after(change_members(replica, actual, change).await),
        Step::Wait => SOON,
        Step::HandOver(mut candidates) => {
            candidates.sort_by_key(|candidate| !is_preferred(candidate));
            hand_over(context.id, reports, replica, candidates).await;
            SOON
        }
        Step::Done => {
            let preferred = actual
                .descriptor
                .voters()
                .copied()
                .filter(is_preferred)
                .collect();
            hand_over(context.id, reports, replica, preferred).await;
            LATER
        }
    }
}

/// Finishes a change of voters (joint consensus) that an earlier leader began.
pub(super) async fn leave_joint(replica: &Replica, actual: &GroupMeta) -> bool {
    let voters = actual
        .membership
        .get_joint_config()
        .last()
        .cloned()
        .unwrap_or_default();
    change_members(replica, actual, ChangeMembers::ReplaceAllVoters(voters)).await
}

/// Does nothing unless the members are still those of `actual`.
async fn change_members(
    replica: &Replica,
    actual: &GroupMeta,
    change: ChangeMembers<ReplicaId, NodeId>,
) -> bool {
    let unchanged = Precondition::LastMembershipLogId {
        last_membership_log_id: *actual.membership.log_id(),
    };
    let changing = replica.raft.change_membership_if(change, true, [unchanged]);
    matches!(replica.while_leading(changing).await, Some(Ok(_)))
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
        next_step(
            ReplicaId(1),
            &members(present),
            &members(wanted),
            &set(caught_up),
        )
    }

    #[test]
    fn a_move_adds_before_it_removes() {
        let wanted = [1, 2, 4];
        let added = ChangeMembers::AddNodes([(ReplicaId(4), NodeId(4))].into());
        assert_eq!(step(&[1, 2, 3], &wanted, &[1, 2, 3]), Step::Change(added));
        assert_eq!(step(&[1, 2, 3, -4], &wanted, &[1, 2, 3]), Step::Wait);
        assert_eq!(
            step(&[1, 2, 3, -4], &wanted, &[1, 2, 4]),
            Step::Change(ChangeMembers::AddVoterIds(set(&[4])))
        );
        assert_eq!(
            step(&[1, 2, 3, 4], &wanted, &[1, 2, 4]),
            Step::Change(ChangeMembers::ReplaceAllVoters(set(&[1, 2, 4])))
        );
        assert_eq!(
            step(&[1, 2, -3, 4], &wanted, &[1, 2, 4]),
            Step::Change(ChangeMembers::RemoveNodes(set(&[3])))
        );
        assert_eq!(step(&[1, 2, 4], &wanted, &[1]), Step::Done);
    }

    #[test]
    fn it_never_passes_to_voters_that_do_not_answer() {
        assert_eq!(step(&[1, 2, 3, 4, 5], &[1, 2, 3], &[1, 4, 5]), Step::Wait);
    }

    #[test]
    fn a_learner_that_is_wanted_as_one_is_neither_promoted_nor_waited_for() {
        assert_eq!(step(&[1, -2], &[1, -2], &[1, 2]), Step::Done);
        assert_eq!(step(&[1, -2], &[1, -2], &[1]), Step::Done);
    }

    #[test]
    fn a_leader_that_is_to_go_hands_over_first() {
        assert_eq!(step(&[1, 2], &[2], &[1, 2]), Step::HandOver(members(&[2])));
    }

    #[test]
    fn a_new_replica_on_the_node_of_an_old_one_waits_for_that_to_go() {
        let wanted = [1, 2, 13];
        assert_eq!(
            step(&[1, 2, 3], &wanted, &[1, 2, 3]),
            Step::Change(ChangeMembers::ReplaceAllVoters(set(&[1, 2])))
        );
    }
}
