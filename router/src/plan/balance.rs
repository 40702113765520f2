//! Evening out one measure by greedy local search, always at the node that is furthest from its
//! share.
//!
//! The cost is the sum, over the nodes, of the squared distance from the share divided by the
//! share. Every transfer lowers it, so the search ends. Among transfers it prefers those that copy
//! nothing more, and then those that split nothing, since groups never merge.
//!
//! The thresholds are deviations: distances from a share, as a part of that share. Copying begins
//! further out than it ends (hysteresis), so that a balanced cluster does not drift straight into
//! the next plan.

use super::piece::{Measure, can_split};
use super::placement::{Distribution, Placement};

/// A node further than this from its share is worth copying data for. It leaves room below the
/// promised tenth.
const COPY_THRESHOLD: f64 = 0.07;
/// A node further than this is worth a split. Growing is to end within a twentieth.
const SPLIT_THRESHOLD: f64 = 0.05;
/// A node within this is left alone.
const TARGET: f64 = 0.04;
/// A transfer that overshoots is made only between nodes whose deviations differ by at least this.
const OVERSHOOT_GAP: f64 = 0.1;
/// Nothing smaller than this part of a share is split off.
const MIN_SPLIT: f64 = 0.01;
/// How many nodes are tried as the other end, once one of them will do.
const PARTNERS: usize = 12;

struct Search<'a, 'b> {
    placement: &'a mut Placement<'b>,
    measure: Measure,
    /// The nodes with a share, emptiest first.
    order: Vec<usize>,
    /// How far past its share a transfer may take each node.
    slack: Vec<f64>,
    /// The nodes that were past [`COPY_THRESHOLD`]. Data is copied for them all the way to
    /// [`TARGET`].
    may_copy: Vec<bool>,
}

/// Bounds on the amount of one transfer.
#[derive(Clone, Copy)]
struct Window {
    wanted: f64,
    most: f64,
    /// The least that is worth a split.
    min_split: f64,
}

/// The drawbacks of a transfer, the worst first. Lower is better.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Rank {
    /// It may take a node further past its share than its slack allows.
    overshoots: bool,
    /// It adds a copy to the plan, and does not just redirect or undo one.
    copies_more: bool,
    splits: bool,
}

/// A move of one replica of a piece, or of a part that is split off it.
struct Transfer {
    rank: Rank,
    /// How much it lowers the cost.
    gain: f64,
    piece: usize,
    from: usize,
    to: usize,
    window: Window,
}

impl Transfer {
    fn is_better_than(&self, other: &Self) -> bool {
        self.rank < other.rank || self.rank == other.rank && self.gain > other.gain
    }
}

/// What a transfer between two nodes would do. An amount `x` lowers the cost by
/// `x * (2 * slope - x * curve)`, so the best is `slope / curve`.
struct Pair {
    /// The giver's deviation less the taker's.
    slope: f64,
    curve: f64,
    /// The amounts that keep both nodes within their slack.
    close: Window,
    /// The amounts that lower the cost at all.
    wide: Window,
}

pub(super) fn even_out(placement: &mut Placement, measure: Measure) {
    let Distribution { fair, matters, .. } = placement.distribution(measure);
    if !*matters {
        return;
    }
    let node_count = placement.cluster.nodes.len();
    let deviation = |node: usize| placement.deviation(measure, node);
    let mut order: Vec<_> = (0..node_count).filter(|&node| fair[node] > 0.0).collect();
    order.sort_by(|&a, &b| deviation(a).total_cmp(&deviation(b)));
    // Overshooting copies more than the minimum, so for the nodes that cause the plan it is kept to
    // a tenth of their distance.
    let slack_of = |node: usize| match deviation(node).abs() {
        far if far > COPY_THRESHOLD => fair[node] * TARGET.min(far / 10.0),
        _ => fair[node] * TARGET,
    };
    let slack = (0..node_count).map(slack_of).collect();
    let mut search = Search {
        placement,
        measure,
        order,
        slack,
        may_copy: vec![false; node_count],
    };
    while search.round() {}
}

impl Search<'_, '_> {
    fn deviation(&self, node: usize) -> f64 {
        self.placement.deviation(self.measure, node)
    }

    fn distance(&self, node: usize) -> f64 {
        self.deviation(node).abs()
    }

    /// Makes transfers until every node is within the target or has none that helps it. Returns
    /// whether anything moved.
    fn round(&mut self) -> bool {
        let mut is_stuck = vec![false; self.slack.len()];
        let mut moved = false;
        loop {
            let mut open = self.order.iter().copied().filter(|&node| !is_stuck[node]);
            let ends = [open.next(), open.next_back()].into_iter().flatten();
            let worst = ends.max_by(|&a, &b| self.distance(a).total_cmp(&self.distance(b)));
            let Some(node) = worst.filter(|&node| self.distance(node) > TARGET) else {
                return moved;
            };
            if self.distance(node) > COPY_THRESHOLD {
                self.may_copy[node] = true;
            }
            if let Some(transfer) = self.best_transfer(node)
                && self.apply(&transfer)
            {
                moved = true;
            } else {
                is_stuck[node] = true;
            }
        }
    }

    /// The best transfer that helps `node`. Partners are tried from the opposite end of the order.
    fn best_transfer(&self, node: usize) -> Option<Transfer> {
        let gives = self.deviation(node) > 0.0;
        let last = self.order.len() - 1;
        let mut best: Option<Transfer> = None;
        for tried in 0..last {
            let other = self.order[if gives { tried } else { last - tried }];
            let is_enough = best.is_some() || self.distance(node) <= COPY_THRESHOLD;
            if other == node || tried >= PARTNERS && is_enough {
                break;
            }
            let from = if gives { node } else { other };
            let to = if gives { other } else { node };
            self.offer_transfers(node, from, to, |found| {
                if best.as_ref().is_none_or(|best| found.is_better_than(best)) {
                    best = Some(found);
                }
            });
        }
        best
    }

    /// Works out how much should pass between two nodes for the sake of `node`, which is one of
    /// them.
    fn pair(&self, node: usize, from: usize, to: usize) -> Pair {
        let Distribution { held, fair, .. } = self.placement.distribution(self.measure);
        let excess = held[from] - fair[from];
        let lack = fair[to] - held[to];
        let slope = self.deviation(from) - self.deviation(to);
        let curve = 1.0 / fair[from] + 1.0 / fair[to];
        let room = match self.measure {
            Measure::Bytes => self.placement.room(to),
            Measure::Count => f64::MAX,
        };
        // Past twice the best amount, a transfer makes things worse.
        let mut helpful = (1.98 * slope / curve).min(room);
        // The share of a node with no room is capped at what it holds. If it gave more than its
        // excess, its share would sink with each transfer.
        if self.placement.room(from) == 0.0 {
            helpful = helpful.min(excess);
        }
        let most = helpful
            .min(excess + self.slack[from])
            .min(lack + self.slack[to]);
        let wanted = if node == from {
            excess.min(lack + self.slack[to] / 2.0)
        } else {
            lack.min(excess + self.slack[from] / 2.0)
        };
        let min_split = MIN_SPLIT * fair[node];
        Pair {
            slope,
            curve,
            close: Window {
                wanted: wanted.min(most),
                most,
                min_split,
            },
            wide: Window {
                wanted: (slope / curve).min(helpful),
                most: helpful,
                min_split,
            },
        }
    }

    /// Offers every transfer between two nodes that helps `node`, which is one of them.
    fn offer_transfers(
        &self,
        node: usize,
        from: usize,
        to: usize,
        mut offer: impl FnMut(Transfer),
    ) {
        let placement = &*self.placement;
        let giver_share = placement.distribution(self.measure).fair[from];
        let distance = self.distance(node);
        let room = placement.room(to);
        let Pair {
            slope,
            curve,
            close,
            wide,
        } = self.pair(node, from, to);
        let must_stay_close = distance <= COPY_THRESHOLD || slope < OVERSHOOT_GAP;
        for &id in &placement.holdings[from] {
            let piece = &placement.pieces[id];
            let tally = &piece.tallies[self.measure as usize];
            let copies_more =
                piece.nodes_before.contains(&from) && !piece.nodes_before.contains(&to);
            let is_allowed = (self.may_copy[node] || !copies_more)
                && tally.separable > 0.0
                && placement.may_hold(id, to)
                && placement.is_available(id)
                && placement.in_zone(id, to, Some(from)) < placement.zones.limit
                && (self.measure == Measure::Bytes || piece.bytes as f64 <= room);
            if !is_allowed {
                continue;
            }
            for (overshoots, window) in [(false, close), (true, wide)] {
                let fits_whole = tally.moves_whole && tally.total <= window.most;
                let fits_split = distance > SPLIT_THRESHOLD
                    && tally.smallest <= window.most
                    && window.wanted >= window.min_split;
                if overshoots && must_stay_close || !fits_whole && !fits_split {
                    continue;
                }
                let amount = if fits_whole {
                    tally.total
                } else {
                    window.wanted.min(tally.separable).max(tally.smallest)
                };
                // Of equal splits, the one from the largest piece leaves the most useful sizes.
                let tie_break = 1.0 + 1e-6 * tally.total / giver_share;
                offer(Transfer {
                    rank: Rank {
                        overshoots,
                        copies_more,
                        splits: !fits_whole,
                    },
                    gain: amount * (2.0 * slope - amount * curve) * tie_break,
                    piece: id,
                    from,
                    to,
                    window,
                });
                break;
            }
        }
    }

    /// Makes a transfer, and keeps `order` sorted. Returns false if it needs a split and no part
    /// fits its window.
    fn apply(&mut self, transfer: &Transfer) -> bool {
        let &Transfer {
            mut piece,
            from,
            to,
            ..
        } = transfer;
        if transfer.rank.splits {
            let Some(part) = self.split_off(piece, transfer.window) else {
                return false;
            };
            piece = part;
        }
        self.placement.move_replica(piece, Some(from), Some(to));
        self.order.retain(|&node| node != from && node != to);
        for node in [from, to] {
            let index = self
                .order
                .partition_point(|&other| self.deviation(other) < self.deviation(node));
            self.order.insert(index, node);
        }
        true
    }

    /// Splits about `window.wanted` off a piece, and returns the piece that has it.
    ///
    /// It takes partitions from the end, so that hash partitions stay in runs, and makes up the
    /// rest by splitting a range. If that gives nothing, it takes the smallest partition that fits.
    fn split_off(&mut self, piece: usize, window: Window) -> Option<usize> {
        let parts = &self.placement.pieces[piece].parts;
        // The index and the weight of each partition that may be taken.
        let mut separable: Vec<(usize, f64)> = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            if let Some(weight) = self.placement.separable_weight(self.measure, part) {
                separable.push((index, weight));
            }
        }
        let mut chosen = vec![false; parts.len()];
        let mut sum: f64 = 0.0;
        for &(index, weight) in separable.iter().rev() {
            if sum + weight <= window.most && sum + weight / 2.0 < window.wanted {
                chosen[index] = true;
                sum += weight;
            }
        }
        let rest = window.wanted - sum;
        // To top up what was chosen, a range is split only for a larger amount.
        let min_rest = window.min_split * if sum > 0.0 { 3.0 } else { 1.0 };
        // Each side of a split range keeps about two rows at least.
        let margin = |index: usize| 2.0 * parts[index].bytes as f64 / parts[index].rows as f64;
        let splittable = separable
            .iter()
            .map(|&(index, _)| index)
            .filter(|&index| !chosen[index] && can_split(&parts[index]) && rest >= margin(index));
        let largest_range = splittable.max_by_key(|&index| parts[index].bytes);
        if self.measure == Measure::Bytes
            && rest >= min_rest
            && let Some(index) = largest_range
        {
            let upper_bytes = rest.min(parts[index].bytes as f64 - margin(index)) as u64;
            self.placement.split_range(piece, index, upper_bytes);
            chosen.push(true);
        } else if sum == 0.0 {
            let fitting = separable
                .iter()
                .filter(|&&(_, weight)| weight <= window.most);
            let &(smallest, _) = fitting.min_by(|a, b| a.1.total_cmp(&b.1))?;
            chosen[smallest] = true;
        }
        Some(self.placement.split_piece(piece, &chosen))
    }
}
