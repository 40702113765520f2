//! Evening out one measure, always at the node that is furthest from its share.
//!
//! Every transfer lowers the sum of the squared distances from the shares, so the search ends. Among transfers it
//! prefers those that copy nothing more, and then those that split nothing, since groups never merge.

use super::board::{Board, Measure, can_cut};

/// A node further than this from its share is worth copying data for. It leaves room below the promised tenth.
const TROUBLE: f64 = 0.07;
/// A node further than this is worth a split.
const SPLIT: f64 = 0.06;
/// A node within this is left alone.
const AIM: f64 = 0.04;
/// Two nodes that cannot both reach their shares are brought no closer to each other than this.
const GAP: f64 = 0.1;
/// Nothing smaller than this part of a share is split off.
const CRUMB: f64 = 0.01;
/// How many nodes are tried as the other end, once one of them will do.
const PARTNERS: usize = 12;

struct Search<'a, 'b> {
    board: &'a mut Board<'b>,
    measure: Measure,
    /// The nodes with a share, emptiest first.
    order: Vec<usize>,
    /// How far past its share a transfer may take each node.
    slack: Vec<f64>,
    /// Nodes that were in trouble, and are now brought all the way to the aim.
    is_worked: Vec<bool>,
}

/// How much should pass between two nodes, and how much may.
#[derive(Clone, Copy)]
struct Window {
    wanted: f64,
    most: f64,
    crumb: f64,
}

struct Transfer {
    /// Lower is better: whether it overshoots, whether it copies more, and whether it splits.
    rank: (bool, bool, bool),
    gain: f64,
    piece: usize,
    from: usize,
    to: usize,
    window: Window,
}

pub(super) fn out(board: &mut Board, measure: Measure) {
    let (scale, size) = (board.scale(measure), board.cluster.nodes.len());
    if !scale.matters {
        return;
    }
    let mut order: Vec<_> = (0..size).filter(|&node| scale.fair[node] > 0.0).collect();
    order.sort_by(|&a, &b| board.deviation(measure, a).total_cmp(&board.deviation(measure, b)));
    // Overshooting copies more than the minimum, so for the nodes that cause the plan it is kept to a tenth.
    let slack = |node| match board.deviation(measure, node).abs() {
        far if far > TROUBLE => scale.fair[node] * AIM.min(far / 10.0),
        _ => scale.fair[node] * AIM,
    };
    let slack = (0..size).map(slack).collect();
    let mut search = Search { board, measure, order, slack, is_worked: vec![false; size] };
    while search.round() {}
}

impl Search<'_, '_> {
    fn deviation(&self, node: usize) -> f64 {
        self.board.deviation(self.measure, node)
    }

    /// Returns whether anything moved.
    fn round(&mut self) -> bool {
        let (mut is_stuck, mut moved) = (vec![false; self.slack.len()], false);
        loop {
            let mut open = self.order.iter().copied().filter(|&node| !is_stuck[node]);
            let ends = [open.next(), open.next_back()].into_iter().flatten();
            let worst = ends.max_by(|&a, &b| self.deviation(a).abs().total_cmp(&self.deviation(b).abs()));
            let Some(node) = worst.filter(|&node| self.deviation(node).abs() > AIM) else { return moved };
            self.is_worked[node] |= self.deviation(node).abs() > TROUBLE;
            match self.best(node).is_some_and(|transfer| self.make(&transfer)) {
                true => moved = true,
                false => is_stuck[node] = true,
            }
        }
    }

    fn best(&self, node: usize) -> Option<Transfer> {
        let (gives, last) = (self.deviation(node) > 0.0, self.order.len() - 1);
        let mut best: Option<Transfer> = None;
        for tried in 0..last {
            let other = self.order[if gives { tried } else { last - tried }];
            let is_enough = best.is_some() || self.deviation(node).abs() <= TROUBLE;
            if other == node || tried >= PARTNERS && is_enough {
                break;
            }
            let (from, to) = if gives { (node, other) } else { (other, node) };
            self.consider(node, from, to, |found| {
                if best.as_ref().is_none_or(|it| (found.rank, -found.gain) < (it.rank, -it.gain)) {
                    best = Some(found);
                }
            });
        }
        best
    }

    /// Offers every transfer between two nodes that helps `node`, which is one of them.
    fn consider(&self, node: usize, from: usize, to: usize, mut offer: impl FnMut(Transfer)) {
        let (board, scale, distance) = (&*self.board, self.board.scale(self.measure), self.deviation(node).abs());
        let (excess, lack) = (scale.held[from] - scale.fair[from], scale.fair[to] - scale.held[to]);
        let (slope, curve) = (self.deviation(from) - self.deviation(to), 1.0 / scale.fair[from] + 1.0 / scale.fair[to]);
        let room = board.room(to);
        // Past twice the best amount, a transfer makes things worse.
        let helpful = (1.98 * slope / curve).min(if self.measure == Measure::Bytes { room } else { f64::MAX });
        // The share of a node with no room is capped at what it holds, so it would sink with every gift.
        let helpful = if board.room(from) == 0.0 { helpful.min(excess) } else { helpful };
        let most = helpful.min(excess + self.slack[from]).min(lack + self.slack[to]);
        let wanted = match node == from {
            true => excess.min(lack + self.slack[to] / 2.0),
            false => lack.min(excess + self.slack[from] / 2.0),
        };
        let crumb = CRUMB * scale.fair[node];
        let close = Window { wanted: wanted.min(most), most, crumb };
        let loose = Window { wanted: (slope / curve).min(helpful), most: helpful, crumb };
        for &id in &board.holdings[from] {
            let (piece, tally) = (&board.pieces[id], &board.pieces[id].tallies[self.measure as usize]);
            let copies_more = piece.home.contains(&from) && !piece.home.contains(&to);
            let is_allowed = (self.is_worked[node] || !copies_more)
                && tally.loose > 0.0
                && board.may_hold(id, to)
                && board.is_available(id)
                && board.in_zone(id, to, Some(from)) < board.zones.limit
                && (self.measure == Measure::Bytes || piece.bytes as f64 <= room);
            if !is_allowed {
                continue;
            }
            for (overshoots, window) in [(false, close), (true, loose)] {
                let is_whole = tally.moves_whole && tally.total <= window.most;
                let is_carved = distance > SPLIT && tally.least <= window.most && window.wanted >= crumb;
                if overshoots && (distance <= TROUBLE || slope < GAP) || !is_whole && !is_carved {
                    continue;
                }
                let amount = if is_whole { tally.total } else { window.wanted.min(tally.loose).max(tally.least) };
                // Of equal cuts, the one from the largest piece leaves the most useful sizes.
                let gain = amount * (2.0 * slope - amount * curve) * (1.0 + 1e-6 * tally.total / scale.fair[from]);
                offer(Transfer { rank: (overshoots, copies_more, !is_whole), gain, piece: id, from, to, window });
                break;
            }
        }
    }

    fn make(&mut self, transfer: &Transfer) -> bool {
        let &Transfer { rank: (.., splits), piece, from, to, window, .. } = transfer;
        let Some(piece) = (if splits { self.carve(piece, window) } else { Some(piece) }) else { return false };
        self.board.shift(piece, Some(from), Some(to));
        self.order.retain(|&node| node != from && node != to);
        for node in [from, to] {
            let place = self.order.partition_point(|&other| self.deviation(other) < self.deviation(node));
            self.order.insert(place, node);
        }
        true
    }

    /// Takes partitions from the end, so that hash partitions stay in runs, and makes up the rest by cutting a range.
    fn carve(&mut self, piece: usize, Window { wanted, most, crumb }: Window) -> Option<usize> {
        let parts = &self.board.pieces[piece].parts;
        let weights: Vec<_> = parts.iter().map(|part| self.board.loose_weight(self.measure, part)).collect();
        let (mut chosen, mut sum) = (vec![false; parts.len()], 0.0);
        for (place, weight) in weights.iter().enumerate().rev().filter_map(|(place, it)| Some((place, (*it)?))) {
            if sum + weight <= most && sum + weight / 2.0 < wanted {
                (chosen[place], sum) = (true, sum + weight);
            }
        }
        let rest = wanted - sum;
        // Each side of a cut keeps a few rows.
        let margin = |place: usize| 2.0 * parts[place].bytes as f64 / parts[place].rows as f64;
        let is_cut = |&place: &usize| {
            !chosen[place] && weights[place].is_some() && can_cut(&parts[place]) && rest >= margin(place)
        };
        if self.measure == Measure::Bytes
            && rest >= crumb * if sum > 0.0 { 3.0 } else { 1.0 }
            && let Some(place) = (0..parts.len()).filter(is_cut).max_by_key(|&place| parts[place].bytes)
        {
            self.board.cut(piece, place, rest.min(parts[place].bytes as f64 - margin(place)) as u64);
            chosen.push(true);
        } else if sum == 0.0 {
            let fitting =
                weights.iter().enumerate().filter_map(|(place, it)| Some((place, it.filter(|&it| it <= most)?)));
            chosen[fitting.min_by(|a, b| a.1.total_cmp(&b.1))?.0] = true;
        }
        Some(self.board.carve(piece, &chosen))
    }
}
