//! Halving groups that hold a large part of all data as ranges, which copies nothing.
//!
//! A range table grows in the group where it began. Even when every node holds that group, only one
//! node leads it. Its halves can have different leaders.

use std::cmp::Reverse;

use super::Partition;
use super::piece::{Measure, is_range};
use super::placement::Placement;

/// Halves each piece until its ranges are no more than the data divided by the number of active
/// nodes, or it has only one.
pub(super) fn halve(placement: &mut Placement) {
    let nodes = (0..placement.cluster.nodes.len())
        .filter(|&node| placement.is_active(node))
        .count() as u64;
    if nodes < 2 || !placement.distribution(Measure::Bytes).matters {
        return;
    }
    let most_bytes = placement
        .pieces
        .iter()
        .map(|piece| piece.bytes)
        .sum::<u64>()
        / nodes;
    let mut piece = 0;
    while piece < placement.pieces.len() {
        let parts = &placement.pieces[piece].parts;
        let is_separable_range = |&index: &usize| {
            let part = &parts[index];
            is_range(part) && placement.separable_weight(Measure::Bytes, part).is_some()
        };
        let ranges: Vec<_> = (0..parts.len()).filter(is_separable_range).collect();
        let bytes: u64 = ranges.iter().map(|&index| parts[index].bytes).sum();
        if ranges.len() < 2 || bytes <= most_bytes || !placement.is_available(piece) {
            piece += 1;
            continue;
        }
        let chosen = choose_half(parts, ranges);
        let half = placement.split_piece(piece, &chosen);
        // The count of changes is a number that no other piece has.
        placement.pieces[half].split_id = placement.changes;
    }
}

/// Chooses about half of the bytes of the partitions at the indexes `ranges`, by greedy number
/// partitioning: from the largest down, each goes to the lighter half.
fn choose_half(parts: &[Partition], mut ranges: Vec<usize>) -> Vec<bool> {
    ranges.sort_by_key(|&index| Reverse(parts[index].bytes));
    let mut chosen = vec![false; parts.len()];
    let mut chosen_bytes = 0;
    let mut kept_bytes = 0;
    for index in ranges {
        if chosen_bytes < kept_bytes {
            chosen[index] = true;
            chosen_bytes += parts[index].bytes;
        } else {
            kept_bytes += parts[index].bytes;
        }
    }
    chosen
}
