//! Choosing leaders, in two steps that repeat until neither changes anything.
//!
//! First the number of groups that each node leads is made to follow its weight. Then a node that
//! leads far more than its part of the work swaps one leadership for another, which leaves the
//! numbers as they are.

use super::piece::Measure;
use super::placement::Placement;

/// A node with this many times its part of the work swaps leaders.
const OVERWORKED: f64 = 1.5;
/// A swap must leave the busier of the two nodes at most this part of the overworked node's strain,
/// so that noise causes none.
const RELIEVED: f64 = 0.85;
/// Fewer requests a second than this say nothing of where the work is.
const LEAST_LOAD: f64 = 100.0;

/// An exchange of two leaderships between an overworked node and `other`.
struct Swap {
    /// The piece whose leadership goes to `other`.
    given: usize,
    /// The piece whose leadership comes from `other`.
    taken: usize,
    other: usize,
    /// The work that passes to `other`.
    passed: f64,
    /// The higher of the two nodes' strains after the swap.
    strain: f64,
}

pub(super) fn choose(placement: &mut Placement) {
    // For each node, the number of pieces that it leads.
    let mut led = vec![0.0; placement.cluster.nodes.len()];
    for piece in &mut placement.pieces {
        match piece.leader {
            Some(leader) if piece.nodes.contains(&leader) => led[leader] += 1.0,
            _ => piece.leader = None,
        }
    }
    let weighs_work = placement.distribution(Measure::Bytes).matters;
    loop {
        let changed = even_numbers(placement, &mut led) || weighs_work && even_work(placement);
        if !changed {
            return;
        }
    }
}

fn may_lead(placement: &Placement, node: usize) -> bool {
    placement.is_active(node) && placement.cluster.nodes[node].spare_bytes > 0
}

/// Gives each piece the leader that adds least to the sum, over the nodes, of the squared number of
/// pieces led divided by the weight. Returns whether a leader changed.
fn even_numbers(placement: &mut Placement, led: &mut [f64]) -> bool {
    let nodes = &placement.cluster.nodes;
    let mut changed = false;
    for id in 0..placement.pieces.len() {
        let piece = &placement.pieces[id];
        // What this piece adds to the sum if `node` leads it: n² - (n - 1)² for its present leader,
        // and (n + 1)² - n² for another.
        let cost = |node: usize| {
            let offset = if piece.leader == Some(node) {
                -1.0
            } else {
                1.0
            };
            (2.0 * led[node] + offset) / nodes[node].weight
        };
        let candidates = piece
            .nodes
            .iter()
            .copied()
            .filter(|&node| may_lead(placement, node));
        let Some(best) = candidates.min_by(|&a, &b| cost(a).total_cmp(&cost(b))) else {
            continue;
        };
        let stays = piece
            .leader
            .is_some_and(|leader| placement.is_active(leader) && cost(leader) <= cost(best));
        if !stays && placement.is_available(id) {
            if let Some(old) = placement.pieces[id].leader.replace(best) {
                led[old] -= 1.0;
            }
            led[best] += 1.0;
            changed = true;
        }
    }
    changed
}

/// Makes the best swap for each overworked node, if that relieves it enough. Returns whether a
/// leader changed.
fn even_work(placement: &mut Placement) -> bool {
    let mut work = Work::new(placement);
    let mut changed = false;
    for node in 0..placement.cluster.nodes.len() {
        let strain = work.strain(placement, node, 0.0);
        if strain <= OVERWORKED || !may_lead(placement, node) {
            continue;
        }
        if let Some(swap) = best_swap(placement, &work, node)
            && swap.strain <= strain * RELIEVED
        {
            placement.pieces[swap.given].leader = Some(swap.other);
            placement.pieces[swap.taken].leader = Some(node);
            work.of_node[node] -= swap.passed;
            work.of_node[swap.other] += swap.passed;
            changed = true;
        }
    }
    changed
}

/// Of the swaps of `node` with a node that holds both pieces too, the first with the least strain.
fn best_swap(placement: &Placement, work: &Work, node: usize) -> Option<Swap> {
    let mut held = placement.holdings[node].clone();
    held.retain(|&piece| placement.is_available(piece));
    let mut best: Option<Swap> = None;
    for &given in &held {
        if placement.pieces[given].leader != Some(node) {
            continue;
        }
        for &taken in &held {
            let Some(other) = placement.pieces[taken].leader else {
                continue;
            };
            let is_partner = other != node
                && may_lead(placement, other)
                && placement.pieces[given].nodes.contains(&other);
            if !is_partner {
                continue;
            }
            let passed = work.of_piece[given] - work.of_piece[taken];
            let own_strain = work.strain(placement, node, -passed);
            let strain = own_strain.max(work.strain(placement, other, passed));
            if best
                .as_ref()
                .is_none_or(|best| strain.total_cmp(&best.strain).is_lt())
            {
                best = Some(Swap {
                    given,
                    taken,
                    other,
                    passed,
                    strain,
                });
            }
        }
    }
    best
}

/// The work of leading, as parts of a whole of 1.
struct Work {
    /// The mean of a piece's part of the bytes and its part of the load. With little load, bytes
    /// alone count.
    of_piece: Vec<f64>,
    /// The sum over the pieces that a node leads.
    of_node: Vec<f64>,
    /// The sum of the active nodes' weights.
    all_weight: f64,
}

impl Work {
    fn new(placement: &Placement) -> Self {
        let nodes = &placement.cluster.nodes;
        let pieces = &placement.pieces;
        let loads: Vec<f64> = pieces
            .iter()
            .map(|piece| piece.parts.iter().map(|part| part.load).sum())
            .collect();
        let all_load: f64 = loads.iter().sum();
        let all_bytes: f64 = pieces.iter().map(|piece| piece.bytes as f64).sum();
        let mut of_piece = Vec::with_capacity(pieces.len());
        let mut of_node = vec![0.0; nodes.len()];
        for (piece, load) in pieces.iter().zip(loads) {
            let part_of_bytes = piece.bytes as f64 / all_bytes;
            let work = if all_load < LEAST_LOAD {
                part_of_bytes
            } else {
                (part_of_bytes + load / all_load) / 2.0
            };
            of_piece.push(work);
            if let Some(leader) = piece.leader {
                of_node[leader] += work;
            }
        }
        let active = nodes.iter().filter(|node| node.role.is_active());
        Self {
            of_piece,
            of_node,
            all_weight: active.map(|node| node.weight).sum(),
        }
    }

    /// A node's work with `extra` added, as a multiple of the part that its weight gives it.
    fn strain(&self, placement: &Placement, node: usize, extra: f64) -> f64 {
        (self.of_node[node] + extra) * self.all_weight / placement.cluster.nodes[node].weight
    }
}
