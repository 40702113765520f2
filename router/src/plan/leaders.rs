//! Choosing leaders: their numbers follow the weights, and nodes swap them if one has far more than its part of the work.

use super::board::{Board, Measure};

/// A node with this many times its part of the work swaps leaders.
const OVERWORKED: f64 = 1.5;
/// A swap must leave the busier of the two nodes at most this part of its work, so that noise causes none.
const RELIEVED: f64 = 0.85;
/// Fewer requests a second than this say nothing of where the work is.
const LEAST_LOAD: f64 = 100.0;

pub(super) fn choose(board: &mut Board) {
    let mut led = vec![0.0; board.cluster.nodes.len()];
    for id in 0..board.pieces.len() {
        let piece = &board.pieces[id];
        if let Some(leader) = piece.leader.filter(|it| piece.nodes.contains(it)) {
            led[leader] += 1.0;
        } else {
            board.pieces[id].leader = None;
        }
    }
    while even_numbers(board, &mut led) || board.scale(Measure::Bytes).matters && even_work(board) {}
}

fn may_lead(board: &Board, node: usize) -> bool {
    board.is_active(node) && board.cluster.nodes[node].spare_bytes > 0
}

/// Returns whether a leader changed.
fn even_numbers(board: &mut Board, led: &mut [f64]) -> bool {
    let (nodes, mut changed) = (&board.cluster.nodes, false);
    for id in 0..board.pieces.len() {
        let piece = &board.pieces[id];
        // What one more group adds to the sum of the squared numbers, by weight.
        let cost =
            |node: usize| (2.0 * led[node] + if piece.leader == Some(node) { -1.0 } else { 1.0 }) / nodes[node].weight;
        let candidates = piece.nodes.iter().copied().filter(|&node| may_lead(board, node));
        let Some(best) = candidates.min_by(|&a, &b| cost(a).total_cmp(&cost(b))) else { continue };
        let stays = piece.leader.is_some_and(|leader| board.is_active(leader) && cost(leader) <= cost(best));
        if !stays && board.is_available(id) {
            if let Some(old) = board.pieces[id].leader.replace(best) {
                led[old] -= 1.0;
            }
            led[best] += 1.0;
            changed = true;
        }
    }
    changed
}

/// Returns whether a leader changed.
fn even_work(board: &mut Board) -> bool {
    let nodes = &board.cluster.nodes;
    let loads: Vec<f64> = board.pieces.iter().map(|piece| piece.parts.iter().map(|part| part.load).sum()).collect();
    let (all_load, all_bytes) = (loads.iter().sum::<f64>(), board.pieces.iter().map(|it| it.bytes as f64).sum::<f64>());
    let work_of = |(bytes, load): (f64, f64)| match all_load < LEAST_LOAD {
        true => bytes / all_bytes,
        false => (bytes / all_bytes + load / all_load) / 2.0,
    };
    let work: Vec<_> = board.pieces.iter().map(|piece| piece.bytes as f64).zip(loads).map(work_of).collect();
    let all_weight: f64 = (0..nodes.len()).filter(|&node| board.is_active(node)).map(|node| nodes[node].weight).sum();
    let mut borne = vec![0.0; nodes.len()];
    for (piece, work) in board.pieces.iter().zip(&work) {
        piece.leader.into_iter().for_each(|leader| borne[leader] += work);
    }
    let strain = |node: usize, work: f64| work * all_weight / nodes[node].weight;
    let mut changed = false;
    for node in 0..nodes.len() {
        let now = strain(node, borne[node]);
        if now <= OVERWORKED || !may_lead(board, node) {
            continue;
        }
        let held = || board.holdings[node].iter().copied().filter(|&piece| board.is_available(piece));
        let own = held().filter(|&piece| board.pieces[piece].leader == Some(node));
        let swaps = own.flat_map(|given| held().map(move |taken| (given, taken))).filter_map(|(given, taken)| {
            let other = board.pieces[taken].leader.filter(|&other| other != node && may_lead(board, other))?;
            let passed = work[given] - work[taken];
            let then = strain(node, borne[node] - passed).max(strain(other, borne[other] + passed));
            board.pieces[given].nodes.contains(&other).then_some((then, given, taken, other, passed))
        });
        if let Some((_, given, taken, other, passed)) =
            swaps.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|swap| swap.0 <= now * RELIEVED)
        {
            (board.pieces[given].leader, board.pieces[taken].leader) = (Some(other), Some(node));
            (borne[node], borne[other]) = (borne[node] - passed, borne[other] + passed);
            changed = true;
        }
    }
    changed
}
