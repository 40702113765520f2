//! Comparing the replicas of each group by checksums.
//!
//! Each group logs an *audit*, and every replica works out checksums of its rows at that entry, so
//! they must be equal even under writes. A replica that differs from a majority is repaired by
//! replacing it with a new one on the same node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::future::join_all;
use tokio::time::Instant;
use withy_model::{GroupId, Member, Result, TableId};
use withy_proto::peer::{Call, Sums, SumsRequest, call, reply};
use withy_proto::store::{Audit, ClusterState, Group};
use withy_proto::v1;

use super::{Verifier, add_difference};
use crate::cluster::{View, members};
use crate::gateway::every_group;
use crate::routing::RetryState;

/// How long the groups may take to log the audit.
const AUDIT_TIME: Duration = Duration::from_secs(60);
/// How long a replica may take to work out its checksums.
const CHECKSUM_TIME: Duration = Duration::from_secs(24 * 3_600);
/// How long the replicas that differ may take to be rebuilt.
const REBUILD_TIME: Duration = Duration::from_secs(3_600);

/// What one checksum covers: one partition of one table or index.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    table: TableId,
    partition: u32,
}

#[derive(PartialEq)]
struct Checksum {
    rows: u64,
    hash: u64,
}

/// A replica that answered. A part with no rows has no checksum.
struct Audited {
    member: Member,
    checksums: BTreeMap<Part, Checksum>,
}

/// The replica that the others are compared with: one that most agree with.
struct Reference<'a> {
    replica: &'a Audited,
    /// Whether a majority of all members agree with it, counting those that did not answer.
    has_majority: bool,
}

/// Compares the rows of one table, or of all, and adds what differs to `outcome`.
pub(super) async fn compare(
    verifier: &Verifier,
    table: Option<TableId>,
    repair: bool,
    outcome: &mut v1::Verification,
) -> Result<()> {
    let audit = Audit {
        id: rand::random(),
        table: table.map_or(0, |id| id.0),
    };
    let mut retry = RetryState::new(AUDIT_TIME);
    let groups = every_group::call(&verifier.gateway, call::Kind::Audit(audit), &mut retry).await?;
    let view = verifier.meta.fresh_view(&mut RetryState::default()).await?;
    let mut rebuilding = Vec::new();
    for (group, logged) in groups {
        let request = SumsRequest {
            audit: audit.id,
            index: logged.index,
        };
        if compare_group(verifier, &view, group, request, repair, outcome).await? {
            rebuilding.push(group);
        }
    }
    let is_rebuilt = |view: &View| {
        let mut groups = rebuilding.iter().filter_map(|&group| view.group(group));
        groups.all(members::has_wanted_members)
    };
    let retry = RetryState::new(REBUILD_TIME);
    verifier.meta.wait_for(&retry, is_rebuilt).await?;
    Ok(())
}

/// Returns whether it began to rebuild a replica.
async fn compare_group(
    verifier: &Verifier,
    view: &View,
    group: GroupId,
    request: SumsRequest,
    repair: bool,
    outcome: &mut v1::Verification,
) -> Result<bool> {
    let members = members_to_compare(view, group);
    let mut asking = Vec::new();
    for &member in &members {
        asking.push(ask(verifier, group, member, request));
    }
    let answers = join_all(asking).await;
    let mut replicas = Vec::new();
    for (member, answer) in members.iter().zip(answers) {
        match answer {
            Some(replica) => replicas.push(replica),
            None => outcome.notes.push(format!(
                "the replica of group {group} on {} was left out: it is down, behind or moving",
                view.name(member.node)
            )),
        }
    }
    outcome.groups += 1;

    let Some(reference) = choose_reference(&replicas, members.len()) else {
        return Ok(false);
    };
    let mut is_rebuilding = false;
    for replica in &replicas {
        let parts = differing_parts(replica, reference.replica);
        if parts.is_empty() {
            continue;
        }
        let repaired =
            repair && reference.has_majority && rebuild(verifier, group, replica.member).await?;
        is_rebuilding |= repaired;
        for part in parts {
            let mut difference = describe(view, replica, &reference, part);
            difference.repaired = repaired;
            add_difference(outcome, difference);
        }
    }
    Ok(is_rebuilding)
}

/// The voters, and the learners too of a group that is on every node. Other learners are only
/// arriving or leaving.
fn members_to_compare(view: &View, group: GroupId) -> Vec<Member> {
    let descriptor = view.lookup.group(group);
    let mut members = descriptor.map(|it| it.members.clone()).unwrap_or_default();
    members.retain(|member| member.voter || group.is_everywhere());
    members
}

async fn ask(
    verifier: &Verifier,
    group: GroupId,
    member: Member,
    request: SumsRequest,
) -> Option<Audited> {
    let call = Call {
        group: group.0,
        replica: member.replica.0,
        kind: Some(call::Kind::Sums(request)),
        ..Call::default()
    };
    let deadline = Instant::now() + CHECKSUM_TIME;
    let answer = verifier.router.call_node(member.node, call, deadline).await;
    let Ok(reply::Kind::Sums(Sums { sums })) = answer else {
        return None;
    };
    let mut checksums = BTreeMap::new();
    for sum in sums {
        let part = Part {
            table: TableId(sum.table),
            partition: sum.partition,
        };
        let checksum = Checksum {
            rows: sum.rows,
            hash: sum.hash,
        };
        checksums.insert(part, checksum);
    }
    Some(Audited { member, checksums })
}

/// `None` if none of the group's `members` answered.
fn choose_reference(replicas: &[Audited], members: usize) -> Option<Reference<'_>> {
    let agreeing = |one: &Audited| {
        let equal = replicas.iter().filter(|it| it.checksums == one.checksums);
        equal.count()
    };
    let replica = replicas.iter().max_by_key(|&replica| agreeing(replica))?;
    Some(Reference {
        replica,
        has_majority: agreeing(replica) * 2 > members,
    })
}

fn differing_parts(one: &Audited, other: &Audited) -> BTreeSet<Part> {
    let parts = one.checksums.keys().chain(other.checksums.keys()).copied();
    parts
        .filter(|part| one.checksums.get(part) != other.checksums.get(part))
        .collect()
}

/// Wants a new replica on the same node, which is then filled from the others. Returns whether the
/// old one is not wanted any more.
async fn rebuild(verifier: &Verifier, group: GroupId, old: Member) -> Result<bool> {
    let wants_old = |known: &Group| known.wanted.iter().any(|it| it.replica == old.replica.0);
    let replace = |state: &mut ClusterState| {
        if let Some(mut known) = state.groups.get(&group.0).cloned()
            && wants_old(&known)
        {
            let new = members::new_member(state, old.node.0, old.voter);
            members::swap(&mut known, Some(old.node.0), Some(new));
            state.groups.insert(group.0, known);
        }
        Ok(())
    };
    let mut retry = RetryState::default();
    let view = verifier.meta.change(None, &mut retry, replace).await?;
    tracing::warn!(
        "rebuilding the replica of group {group} on {}, which differs from the others",
        view.name(old.node)
    );
    Ok(view.group(group).is_some_and(|known| !wants_old(known)))
}

fn describe(view: &View, replica: &Audited, reference: &Reference, part: Part) -> v1::Difference {
    let indexed = view.index_with_id(part.table);
    let table = indexed
        .map(|(table, _)| table)
        .or_else(|| view.table_with_id(part.table));
    let table = table.map(|it| it.name().to_owned()).unwrap_or_default();
    let index = indexed.map(|(_, index)| index.spec().name.clone());
    let what = match &index {
        Some(index) => format!("index {index}"),
        None => format!("table {table}"),
    };
    let rows_on = |replica: &Audited| replica.checksums.get(&part).map_or(0, |it| it.rows);
    let own = rows_on(replica);
    let theirs = rows_on(reference.replica);
    let others = if reference.has_majority {
        "most replicas"
    } else {
        "another replica, and no majority agrees"
    };
    let detail = format!("it has {own} rows there, against {theirs} on {others}");
    let node = view.name(replica.member.node);
    let partition = part.partition;
    let summary =
        format!("the replica on {node} differs in partition {partition} of {what}: {detail}");
    v1::Difference {
        kind: "replica".to_owned(),
        table,
        index: index.unwrap_or_default(),
        node,
        partition,
        summary,
        ..v1::Difference::default()
    }
}

#[cfg(test)]
mod tests {
    use withy_model::{NodeId, ReplicaId};

    use super::*;

    /// A replica whose partitions, from 0 on, have these hashes.
    fn audited(hashes: &[u64]) -> Audited {
        let mut checksums = BTreeMap::new();
        for (partition, &hash) in (0..).zip(hashes) {
            let table = TableId::KV;
            checksums.insert(Part { table, partition }, Checksum { rows: 1, hash });
        }
        let member = Member {
            replica: ReplicaId(1),
            node: NodeId(1),
            voter: true,
        };
        Audited { member, checksums }
    }

    #[test]
    fn a_replica_is_judged_by_a_majority_of_all_members() {
        let replicas = [audited(&[7, 8, 9]), audited(&[7, 8, 9]), audited(&[7, 0])];
        let reference = choose_reference(&replicas, 3).unwrap();
        assert!(reference.has_majority);
        let parts = differing_parts(&replicas[2], reference.replica);
        let partitions: Vec<_> = parts.iter().map(|part| part.partition).collect();
        assert_eq!(partitions, [1, 2]);

        assert!(!choose_reference(&replicas, 5).unwrap().has_majority);
        assert!(!choose_reference(&replicas[1..], 3).unwrap().has_majority);
    }
}
