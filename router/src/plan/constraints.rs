//! The hard constraints, which are met whatever that does to the balance: the number of replicas,
//! no replica on a node that is to hold none, and the spread over zones.
//!
//! Each move takes a whole piece to the node that is furthest below its share, the largest pieces
//! first.

use std::cmp::Reverse;

use super::Role;
use super::piece::Measure;
use super::placement::Placement;

/// Which constraints to meet.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// The number of replicas, and none on lost nodes.
    Copies,
    /// Also none on other nodes that are not active, and not too many in one zone.
    Everything,
}

/// Meets the constraints as far as there are nodes and room. Groups with no majority are left
/// alone.
pub(super) fn enforce(placement: &mut Placement, scope: Scope) {
    let replicas = placement.cluster.replicas;
    let mut pieces: Vec<_> = (0..placement.pieces.len())
        .filter(|&piece| placement.is_available(piece))
        .collect();
    pieces.sort_by_key(|&piece| {
        let piece = &placement.pieces[piece];
        Reverse((piece.bytes, piece.parts.len()))
    });
    for piece in pieces {
        while placement.pieces[piece].nodes.len() > replicas {
            let from = best_source(placement, piece, |_| true);
            placement.move_replica(piece, from, None);
        }
        for node in placement.pieces[piece].nodes.clone() {
            let must_go = match scope {
                Scope::Copies => placement.cluster.nodes[node].role == Role::Lost,
                Scope::Everything => !placement.is_active(node),
            };
            if must_go && let Some(to) = best_target(placement, piece, Some(node)) {
                placement.move_replica(piece, Some(node), Some(to));
            }
        }
        while placement.pieces[piece].nodes.len() < replicas
            && let Some(to) = best_target(placement, piece, None)
        {
            placement.move_replica(piece, None, Some(to));
        }
        if scope == Scope::Everything && !has_pin(placement, piece) {
            spread_over_zones(placement, piece);
        }
    }
}

/// Moves replicas out of zones that are over the limit, while another zone can take one.
fn spread_over_zones(placement: &mut Placement, piece: usize) {
    let limit = placement.zones.limit;
    loop {
        let is_crowded = |node| placement.in_zone(piece, node, None) > limit;
        let Some(from) = best_source(placement, piece, is_crowded) else {
            return;
        };
        let Some(to) = best_target(placement, piece, Some(from)) else {
            return;
        };
        if placement.in_zone(piece, to, None) >= limit {
            return;
        }
        placement.move_replica(piece, Some(from), Some(to));
    }
}

fn has_pin(placement: &Placement, piece: usize) -> bool {
    placement.pieces[piece]
        .parts
        .iter()
        .any(|part| part.pin.is_some())
}

fn is_pinned_to(placement: &Placement, piece: usize, node: usize) -> bool {
    let id = placement.cluster.nodes[node].id;
    placement.pieces[piece]
        .parts
        .iter()
        .any(|part| part.pin == Some(id))
}

/// How far a node is above its share, in the measure in which the piece counts.
fn fullness(placement: &Placement, piece: usize, node: usize) -> f64 {
    let is_light = placement.pieces[piece].tallies[Measure::Count as usize].moves_whole;
    let measure = if placement.distribution(Measure::Bytes).matters && !is_light {
        Measure::Bytes
    } else {
        Measure::Count
    };
    placement.deviation(measure, node)
}

/// The reasons to take a replica off a node, the strongest first. The highest rank goes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SourceRank {
    is_lost: bool,
    is_inactive: bool,
    is_unpinned: bool,
    has_no_room: bool,
    /// The replicas in its zone. All numbers within the limit count as the limit.
    crowding: usize,
}

/// Of the piece's nodes that `may_go`, the one to take a replica off: by rank, and then the
/// fullest.
fn best_source(
    placement: &Placement,
    piece: usize,
    may_go: impl Fn(usize) -> bool,
) -> Option<usize> {
    let rank = |node: usize| SourceRank {
        is_lost: placement.cluster.nodes[node].role == Role::Lost,
        is_inactive: !placement.is_active(node),
        is_unpinned: !is_pinned_to(placement, piece, node),
        has_no_room: placement.cluster.nodes[node].spare_bytes == 0,
        crowding: placement
            .in_zone(piece, node, None)
            .max(placement.zones.limit),
    };
    let nodes = placement.pieces[piece].nodes.iter().copied();
    nodes.filter(|&node| may_go(node)).max_by(|&a, &b| {
        let by_fullness = fullness(placement, piece, a).total_cmp(&fullness(placement, piece, b));
        rank(a).cmp(&rank(b)).then(by_fullness)
    })
}

/// The reasons not to give a replica to a node, the strongest first. The lowest rank gets it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct TargetRank {
    /// The replicas that its zone would have. All numbers within the limit count as the limit.
    crowding: usize,
    /// False only for a [`Role::Relief`] node that would replace a lost one.
    is_second_choice: bool,
}

/// The node to get a replica of the piece, in place of the one on `leaving` if there is one: by
/// rank, then the emptiest, and then the first.
///
/// It may be in a zone that is at its limit, since a copy in a crowded zone is better than none.
fn best_target(placement: &Placement, piece: usize, leaving: Option<usize>) -> Option<usize> {
    let nodes = &placement.cluster.nodes;
    let replaces_lost = leaving.is_some_and(|node| nodes[node].role == Role::Lost);
    let bytes = placement.pieces[piece].bytes as f64;
    let candidate = |node: usize| Target {
        rank: TargetRank {
            crowding: (placement.in_zone(piece, node, leaving) + 1).max(placement.zones.limit),
            is_second_choice: !(replaces_lost && nodes[node].role == Role::Relief),
        },
        fullness: fullness(placement, piece, node),
        node,
    };
    let best = (0..nodes.len())
        .filter(|&node| placement.may_hold(piece, node) && placement.room(node) >= bytes)
        .map(candidate)
        .min_by(|a, b| a.rank.cmp(&b.rank).then(a.fullness.total_cmp(&b.fullness)))?;
    Some(best.node)
}

struct Target {
    rank: TargetRank,
    fullness: f64,
    node: usize,
}
