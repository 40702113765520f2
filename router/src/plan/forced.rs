//! The moves that the rules demand, whatever the balance. Each takes a whole group to the node that lacks the most.

use std::cmp::Reverse;

use super::Role;
use super::board::{Board, Measure};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    /// The number of replicas, and those on lost nodes.
    Copies,
    /// Also replicas on nodes that are to hold none, and too many in one zone.
    Everything,
}

pub(super) fn place(board: &mut Board, scope: Scope) {
    let mut pieces: Vec<_> = (0..board.pieces.len()).filter(|&piece| board.is_available(piece)).collect();
    pieces.sort_by_key(|&piece| Reverse((board.pieces[piece].bytes, board.pieces[piece].parts.len())));
    for piece in pieces {
        while board.pieces[piece].nodes.len() > board.cluster.replicas {
            board.shift(piece, least_missed(board, piece, |_| true), None);
        }
        for node in board.pieces[piece].nodes.clone() {
            let must_go = match scope {
                Scope::Copies => board.cluster.nodes[node].role == Role::Lost,
                Scope::Everything => !board.is_active(node),
            };
            if must_go && let Some(to) = neediest(board, piece, Some(node)) {
                board.shift(piece, Some(node), Some(to));
            }
        }
        while board.pieces[piece].nodes.len() < board.cluster.replicas
            && let Some(to) = neediest(board, piece, None)
        {
            board.shift(piece, None, Some(to));
        }
        if scope == Scope::Everything && board.pieces[piece].parts.iter().all(|part| part.pin.is_none()) {
            spread_over_zones(board, piece);
        }
    }
}

fn spread_over_zones(board: &mut Board, piece: usize) {
    loop {
        let is_crowded = |node| board.in_zone(piece, node, None) > board.zones.limit;
        let Some(from) = least_missed(board, piece, is_crowded) else { return };
        match neediest(board, piece, Some(from)).filter(|&to| board.in_zone(piece, to, None) < board.zones.limit) {
            Some(to) => board.shift(piece, Some(from), Some(to)),
            None => return,
        }
    }
}

fn is_pinned(board: &Board, piece: usize, node: usize) -> bool {
    board.pieces[piece].parts.iter().any(|part| part.pin == Some(board.cluster.nodes[node].id))
}

/// How full a node is, in the measure in which the piece counts.
fn fullness(board: &Board, piece: usize, node: usize) -> f64 {
    let is_light = board.pieces[piece].tallies[Measure::Count as usize].moves_whole;
    let by_bytes = board.scale(Measure::Bytes).matters && !is_light;
    board.deviation(if by_bytes { Measure::Bytes } else { Measure::Count }, node)
}

fn least_missed(board: &Board, piece: usize, may_go: impl Fn(usize) -> bool) -> Option<usize> {
    let rank = |node: usize| {
        let known = &board.cluster.nodes[node];
        let crowd = board.in_zone(piece, node, None).max(board.zones.limit);
        (
            known.role == Role::Lost,
            !board.is_active(node),
            !is_pinned(board, piece, node),
            known.spare_bytes == 0,
            crowd,
        )
    };
    let nodes = board.pieces[piece].nodes.iter().copied().filter(|&node| may_go(node));
    nodes.max_by(|&a, &b| rank(a).cmp(&rank(b)).then(fullness(board, piece, a).total_cmp(&fullness(board, piece, b))))
}

/// A copy in a crowded zone is better than none.
fn neediest(board: &Board, piece: usize, leaving: Option<usize>) -> Option<usize> {
    let is_lost = leaving.is_some_and(|node| board.cluster.nodes[node].role == Role::Lost);
    let rank = |node: usize| {
        let crowd = (board.in_zone(piece, node, leaving) + 1).max(board.zones.limit);
        (crowd, !(is_lost && board.cluster.nodes[node].role == Role::Relief))
    };
    let candidates = (0..board.cluster.nodes.len()).filter(|&node| board.may_hold(piece, node));
    let mut candidates: Vec<_> = candidates.map(|node| (rank(node), fullness(board, piece, node), node)).collect();
    loop {
        let order = |&a: &usize, &b: &usize| {
            let (a, b) = (&candidates[a], &candidates[b]);
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(a.2.cmp(&b.2))
        };
        let best = (0..candidates.len()).min_by(order)?;
        let (.., node) = candidates.swap_remove(best);
        if board.room(node) >= board.pieces[piece].bytes as f64 {
            return Some(node);
        }
    }
}
