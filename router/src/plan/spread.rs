//! Halving groups that hold a large part of all data as ranges, which copies nothing.
//!
//! A range table grows in the group where it began. Even when every node holds that group, one node leads it.

use std::cmp::Reverse;

use super::board::{Board, Measure, is_range};

pub(super) fn ranges(board: &mut Board) {
    let nodes = (0..board.cluster.nodes.len()).filter(|&node| board.is_active(node)).count() as u64;
    if nodes < 2 || !board.scale(Measure::Bytes).matters {
        return;
    }
    let most_bytes = board.pieces.iter().map(|piece| piece.bytes).sum::<u64>() / nodes;
    let mut piece = 0;
    while let Some(parts) = board.pieces.get(piece).map(|it| &it.parts) {
        let is_loose =
            |&place: &usize| is_range(&parts[place]) && board.loose_weight(Measure::Bytes, &parts[place]).is_some();
        let mut ranges: Vec<_> = (0..parts.len()).filter(is_loose).collect();
        let bytes: u64 = ranges.iter().map(|&place| parts[place].bytes).sum();
        if ranges.len() < 2 || bytes <= most_bytes || !board.is_available(piece) {
            piece += 1;
            continue;
        }
        ranges.sort_by_key(|&place| Reverse(parts[place].bytes));
        let (mut chosen, mut halves) = (vec![false; parts.len()], [0, 0]);
        for place in ranges {
            chosen[place] = halves[1] < halves[0];
            halves[usize::from(chosen[place])] += parts[place].bytes;
        }
        let half = board.carve(piece, &chosen);
        board.pieces[half].lineage = board.changes;
    }
}
