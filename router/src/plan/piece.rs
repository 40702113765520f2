//! The unit that the planner moves: some partitions of one group, and how much they weigh.

use withy_model::PartitionId;

use super::Partition;

/// A range with fewer rows is not split.
const MIN_ROWS_TO_SPLIT: u64 = 16;

/// What is balanced over the nodes. As a number it indexes the arrays that have an item for each
/// measure.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Bytes,
    /// The number of light partitions: those so small that moving them costs next to nothing.
    Count,
}

/// A group, or a part that the planner has split off one. Nodes are indexes into the cluster's
/// list.
#[derive(Default)]
pub(super) struct Piece {
    /// The index of its group in the cluster's list.
    pub origin: usize,
    /// Pieces that are to stay apart even on the same nodes differ in this.
    pub split_id: usize,
    /// The nodes of its replicas before the plan, sorted.
    pub nodes_before: Vec<usize>,
    /// The nodes of its replicas after the moves so far, sorted.
    pub nodes: Vec<usize>,
    pub leader: Option<usize>,
    pub parts: Vec<Partition>,
    pub bytes: u64,
    /// One for each [`Measure`].
    pub tallies: [Tally; 2],
}

/// The weight of a piece in one measure.
#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub total: f64,
    /// How much of it may be split off.
    pub separable: f64,
    /// The least that can be split off.
    pub smallest: f64,
    /// Whether the whole piece may be moved to balance this measure.
    pub moves_whole: bool,
}

impl Tally {
    /// Weighs `parts`, of which those up to `light_bytes` are light.
    pub fn of(parts: &[Partition], measure: Measure, light_bytes: u64) -> Self {
        let mut tally = Self {
            smallest: f64::MAX,
            moves_whole: true,
            ..Self::default()
        };
        for part in parts {
            let is_light = part.bytes <= light_bytes;
            tally.total += match measure {
                Measure::Bytes => part.bytes as f64,
                Measure::Count => f64::from(is_light),
            };
            tally.moves_whole &= part.pin.is_none() && (is_light || measure == Measure::Bytes);
            if let Some(weight) = separable_weight(part, measure, light_bytes) {
                // From a range that can be split, as little as four rows can be taken.
                let smallest = if measure == Measure::Bytes && can_split(part) {
                    4.0 * weight / part.rows as f64
                } else {
                    weight
                };
                tally.separable += weight;
                tally.smallest = tally.smallest.min(smallest);
            }
        }
        tally
    }
}

/// The weight of a partition, if it may be split off to balance `measure`. A pinned one may not.
/// Light ones serve only the count, and the others only the bytes.
pub(super) fn separable_weight(
    part: &Partition,
    measure: Measure,
    light_bytes: u64,
) -> Option<f64> {
    if part.pin.is_some() {
        return None;
    }
    let is_light = part.bytes <= light_bytes;
    match measure {
        Measure::Bytes => (!is_light).then_some(part.bytes as f64),
        Measure::Count => is_light.then_some(1.0),
    }
}

pub(super) fn is_range(part: &Partition) -> bool {
    part.id >= PartitionId::FIRST_RANGE
}

pub(super) fn can_split(part: &Partition) -> bool {
    is_range(part) && part.rows >= MIN_ROWS_TO_SPLIT
}
