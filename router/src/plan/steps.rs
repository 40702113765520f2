//! The difference between a board and its cluster, as steps and figures.

use withy_model::{GroupId, PartitionId};

use super::board::{Board, Measure, Piece};
use super::{Note, Plan, Role, Share, Step, shares};

/// How far from its fair share a node may end.
const PROMISE: f64 = 0.1;

fn ids(piece: &Piece) -> Vec<PartitionId> {
    let mut ids: Vec<_> = piece.parts.iter().map(|part| part.id).collect();
    ids.sort_unstable();
    ids
}

pub(super) fn write(mut board: Board) -> Plan {
    let (cluster, mut steps) = (board.cluster, std::mem::take(&mut board.cuts));
    let node = |place: usize| cluster.nodes[place].id;
    let (mut moves, mut leads, mut last_group) = (Vec::new(), Vec::new(), cluster.last_group);
    let (mut moved_bytes, mut moved_partitions) = (0, 0);
    for (place, piece) in board.pieces.iter().enumerate() {
        let origin = &cluster.groups[piece.origin];
        let mut group = origin.id;
        // The first pieces are the groups themselves, in their order.
        if place != piece.origin {
            last_group = GroupId(last_group.0 + 1);
            steps.push(Step::SplitGroup { group, child: last_group, partitions: ids(piece) });
            group = last_group;
        }
        let mut leaving: Vec<_> = piece.home.iter().copied().filter(|it| !piece.nodes.contains(it)).collect();
        for &to in piece.nodes.iter().filter(|it| !piece.home.contains(it)) {
            // Within one zone if it can, so that no zone is crowded between two moves.
            let paired = leaving.iter().position(|&from| board.zones.of[from] == board.zones.of[to]);
            let from = (!leaving.is_empty()).then(|| node(leaving.remove(paired.unwrap_or(0))));
            moves.push(Step::Move { group, from, to: Some(node(to)), partitions: ids(piece), bytes: piece.bytes });
            (moved_bytes, moved_partitions) = (moved_bytes + piece.bytes, moved_partitions + piece.parts.len());
        }
        let dropped = |from| Step::Move { group, from: Some(node(from)), to: None, partitions: ids(piece), bytes: 0 };
        moves.extend(leaving.into_iter().map(dropped));
        leads.extend(piece.leader.map(node).filter(|&it| it != origin.leader).map(|node| Step::Lead { group, node }));
    }
    steps.extend(moves.into_iter().chain(leads));

    let bytes = board.scale(Measure::Bytes);
    let mut shares: Vec<_> = (0..cluster.nodes.len())
        .map(|place| Share {
            node: node(place),
            bytes_before: board.bytes_before[place] as u64,
            bytes_after: bytes.held[place] as u64,
            fair_bytes: bytes.fair[place].round() as u64,
            partitions_before: 0,
            partitions_after: board.holdings[place].iter().map(|&piece| board.pieces[piece].parts.len()).sum(),
        })
        .collect();
    for (piece, group) in board.pieces.iter().zip(&cluster.groups) {
        piece.home.iter().for_each(|&place| shares[place].partitions_before += group.partitions.len());
    }
    let total_bytes = shares.iter().map(|share| share.bytes_before).sum();
    let minimum_bytes = shares.iter().map(|share| share.fair_bytes.saturating_sub(share.bytes_before)).sum();
    let (moved, minimum, total) = if bytes.matters {
        (moved_bytes as f64, minimum_bytes as f64, total_bytes as f64)
    } else {
        let before = || shares.iter().map(|share| share.partitions_before as f64);
        let lacking = before().zip(&board.scale(Measure::Count).fair).map(|(held, fair)| (fair - held).max(0.0));
        (moved_partitions as f64, lacking.sum(), before().sum())
    };
    let (moved_fraction, minimum_fraction) = (moved / total.max(1.0), minimum / total.max(1.0));
    Plan {
        steps,
        shares,
        total_bytes,
        moved_bytes,
        minimum_bytes,
        moved_fraction,
        minimum_fraction,
        notes: notes(&board),
    }
}

fn notes(board: &Board) -> Vec<Note> {
    let cluster = board.cluster;
    let measure = if board.scale(Measure::Bytes).matters { Measure::Bytes } else { Measure::Count };
    let one_copy = board.pieces.iter().map(|piece| piece.tallies[measure as usize].total).sum();
    let unbounded = shares::fair(cluster, &board.zones, one_copy, &vec![f64::MAX; cluster.nodes.len()]);
    let of_nodes = cluster.nodes.iter().enumerate().filter_map(|(place, node)| match node.role {
        Role::Standby | Role::Draining | Role::Lost => {
            (!board.holdings[place].is_empty()).then_some(Note::NoPlace(node.id))
        }
        _ if board.scale(measure).fair[place] < unbounded[place] * (1.0 - PROMISE) => Some(Note::NoRoom(node.id)),
        _ => (board.deviation(measure, place).abs() > PROMISE).then_some(Note::Uneven(node.id)),
    });
    of_nodes
        .chain(cluster.groups.iter().filter(|group| !group.is_available).map(|it| Note::Unavailable(it.id)))
        .collect()
}
