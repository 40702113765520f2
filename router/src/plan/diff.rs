//! The difference between a placement and the cluster that it began as: steps, figures and notes.
//!
//! The steps come in the order in which they can be taken: splits of ranges, splits of groups,
//! moves of replicas, and transfers of leadership.

use withy_model::{GroupId, PartitionId};

use super::piece::{Measure, Piece};
use super::placement::Placement;
use super::{Note, Plan, Share, Step, shares};

/// How far from its fair share a node may end without a [`Note`], as a part of that share.
const TOLERANCE: f64 = 0.1;

pub(super) fn into_plan(mut placement: Placement) -> Plan {
    let mut steps = std::mem::take(&mut placement.range_splits);
    steps.extend(group_steps(&placement));
    let mut moved_bytes: u64 = 0;
    let mut moved_partitions: usize = 0;
    for step in &steps {
        if let Step::Move {
            to: Some(_),
            partitions,
            bytes,
            ..
        } = step
        {
            moved_bytes += bytes;
            moved_partitions += partitions.len();
        }
    }
    let shares = node_shares(&placement);
    let total_bytes: u64 = shares.iter().map(|share| share.bytes_before).sum();
    let minimum_bytes: u64 = shares
        .iter()
        .map(|share| share.fair_bytes.saturating_sub(share.bytes_before))
        .sum();
    let volume = if placement.distribution(Measure::Bytes).matters {
        Volume {
            moved: moved_bytes as f64,
            minimum: minimum_bytes as f64,
            total: total_bytes as f64,
        }
    } else {
        let before = || shares.iter().map(|share| share.partitions_before as f64);
        let fair = &placement.distribution(Measure::Count).fair;
        Volume {
            moved: moved_partitions as f64,
            minimum: before()
                .zip(fair)
                .map(|(held, fair)| (fair - held).max(0.0))
                .sum(),
            total: before().sum(),
        }
    };
    Plan {
        steps,
        shares,
        total_bytes,
        moved_bytes,
        minimum_bytes,
        moved_fraction: volume.moved / volume.total.max(1.0),
        minimum_fraction: volume.minimum / volume.total.max(1.0),
        notes: notes(&placement),
    }
}

/// What a plan copies, the least that it must, and all there is: in bytes, or in replicas of
/// partitions.
struct Volume {
    moved: f64,
    minimum: f64,
    total: f64,
}

/// The splits of groups, then the moves, and then the transfers of leadership.
fn group_steps(placement: &Placement) -> Vec<Step> {
    let cluster = placement.cluster;
    let mut splits = Vec::new();
    let mut moves = Vec::new();
    let mut leads = Vec::new();
    let mut last_group = cluster.last_group;
    for (index, piece) in placement.pieces.iter().enumerate() {
        let origin = &cluster.groups[piece.origin];
        let mut group = origin.id;
        // The first pieces are the groups themselves, in their order.
        if index != piece.origin {
            last_group = GroupId(last_group.0 + 1);
            splits.push(Step::SplitGroup {
                group,
                child: last_group,
                partitions: partition_ids(piece),
            });
            group = last_group;
        }
        moves.extend(replica_moves(placement, piece, group));
        if let Some(node) = piece.leader.map(|leader| cluster.nodes[leader].id)
            && node != origin.leader
        {
            leads.push(Step::Lead { group, node });
        }
    }
    splits.into_iter().chain(moves).chain(leads).collect()
}

/// Pairs each node that a piece gains with one that it leaves, and drops the replicas left over.
fn replica_moves(placement: &Placement, piece: &Piece, group: GroupId) -> Vec<Step> {
    let id_of = |node: usize| placement.cluster.nodes[node].id;
    let zone_of = &placement.zones.of;
    let mut leaving = piece.nodes_before.clone();
    leaving.retain(|node| !piece.nodes.contains(node));
    let mut moves = Vec::new();
    for &to in &piece.nodes {
        if piece.nodes_before.contains(&to) {
            continue;
        }
        // A move stays within one zone if it can, so that no zone is crowded between two moves.
        let same_zone = leaving
            .iter()
            .position(|&from| zone_of[from] == zone_of[to]);
        let from = if leaving.is_empty() {
            None
        } else {
            Some(leaving.remove(same_zone.unwrap_or(0)))
        };
        moves.push(Step::Move {
            group,
            from: from.map(id_of),
            to: Some(id_of(to)),
            partitions: partition_ids(piece),
            bytes: piece.bytes,
        });
    }
    for from in leaving {
        moves.push(Step::Move {
            group,
            from: Some(id_of(from)),
            to: None,
            partitions: partition_ids(piece),
            bytes: 0,
        });
    }
    moves
}

fn partition_ids(piece: &Piece) -> Vec<PartitionId> {
    let mut ids: Vec<_> = piece.parts.iter().map(|part| part.id).collect();
    ids.sort_unstable();
    ids
}

fn node_shares(placement: &Placement) -> Vec<Share> {
    let cluster = placement.cluster;
    let bytes = placement.distribution(Measure::Bytes);
    let mut shares = Vec::with_capacity(cluster.nodes.len());
    for (index, node) in cluster.nodes.iter().enumerate() {
        let held = placement.holdings[index].iter();
        shares.push(Share {
            node: node.id,
            bytes_before: placement.bytes_before[index] as u64,
            bytes_after: bytes.held[index] as u64,
            fair_bytes: bytes.fair[index].round() as u64,
            partitions_before: 0,
            partitions_after: held.map(|&piece| placement.pieces[piece].parts.len()).sum(),
        });
    }
    for (piece, group) in placement.pieces.iter().zip(&cluster.groups) {
        for &node in &piece.nodes_before {
            shares[node].partitions_before += group.partitions.len();
        }
    }
    shares
}

fn notes(placement: &Placement) -> Vec<Note> {
    let cluster = placement.cluster;
    let measure = if placement.distribution(Measure::Bytes).matters {
        Measure::Bytes
    } else {
        Measure::Count
    };
    let one_copy: f64 = placement
        .pieces
        .iter()
        .map(|piece| piece.tallies[measure as usize].total)
        .sum();
    let endless_room = vec![f64::MAX; cluster.nodes.len()];
    let fair_by_weight = shares::fair(cluster, &placement.zones, one_copy, &endless_room);
    let fair = &placement.distribution(measure).fair;
    let mut notes = Vec::new();
    for (index, node) in cluster.nodes.iter().enumerate() {
        if !node.role.is_active() {
            if !placement.holdings[index].is_empty() {
                notes.push(Note::NoPlace(node.id));
            }
        } else if fair[index] < fair_by_weight[index] * (1.0 - TOLERANCE) {
            notes.push(Note::NoRoom(node.id));
        } else if placement.deviation(measure, index).abs() > TOLERANCE {
            notes.push(Note::Uneven(node.id));
        }
    }
    for group in &cluster.groups {
        if !group.is_available {
            notes.push(Note::Unavailable(group.id));
        }
    }
    notes
}
