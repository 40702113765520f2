//! The placement that the planner works on: groups in pieces, and what each node holds against its share.
//!
//! Nodes are known by their place in the cluster's list. A piece becomes a group of its own only if it ends on other
//! nodes than the rest of its group.

use std::collections::{BTreeMap, HashMap};

use withy_model::{NodeId, PartitionId};

use super::shares::{self, Zones};
use super::{Cluster, Group, Partition, Step};

/// Below this, sizes say nothing about what is to come, and partitions are counted instead.
const NEARLY_EMPTY_BYTES: u64 = 64 << 10;
/// A partition this many times smaller than the mean is light: it is counted, since moving it costs next to nothing.
const LIGHTNESS: u64 = 32;
/// A range with fewer rows is not cut.
const CUT_ROWS: u64 = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Measure {
    Bytes,
    /// Light partitions.
    Count,
}

#[derive(Default)]
pub(super) struct Piece {
    /// Its group's place in the cluster's list.
    pub origin: usize,
    /// Pieces that were parted on purpose differ in this, and are not joined again.
    pub lineage: usize,
    /// The nodes before the plan, and after it, in order.
    pub home: Vec<usize>,
    pub nodes: Vec<usize>,
    pub leader: Option<usize>,
    pub parts: Vec<Partition>,
    pub bytes: u64,
    /// For each measure.
    pub tallies: [Tally; 2],
}

#[derive(Clone, Copy, Default)]
pub(super) struct Tally {
    pub total: f64,
    /// How much may be split off, and the least that can be.
    pub loose: f64,
    pub least: f64,
    pub moves_whole: bool,
}

/// For each node, in one measure.
#[derive(Default)]
pub(super) struct Scale {
    pub held: Vec<f64>,
    pub fair: Vec<f64>,
    pub matters: bool,
}

pub(super) struct Board<'a> {
    pub cluster: &'a Cluster,
    pub zones: Zones,
    pub pieces: Vec<Piece>,
    /// For each node, its pieces.
    pub holdings: Vec<Vec<usize>>,
    /// For each measure.
    pub scales: [Scale; 2],
    pub bytes_before: Vec<f64>,
    /// The ranges that were cut, in order.
    pub cuts: Vec<Step>,
    /// Counts every shift and every carving.
    pub changes: usize,
    light_bytes: u64,
}

pub(super) fn is_range(part: &Partition) -> bool {
    part.id >= PartitionId::FIRST_RANGE
}

pub(super) fn can_cut(part: &Partition) -> bool {
    is_range(part) && part.rows >= CUT_ROWS
}

impl<'a> Board<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let places: HashMap<NodeId, usize> = cluster.nodes.iter().map(|node| node.id).zip(0..).collect();
        let piece = |(origin, group): (usize, &Group)| {
            let mut home: Vec<_> = group.nodes.iter().filter_map(|id| places.get(id).copied()).collect();
            home.sort_unstable();
            let (leader, parts) = (places.get(&group.leader).copied(), group.partitions.clone());
            Piece { origin, nodes: home.clone(), home, leader, parts, ..Piece::default() }
        };
        let (zones, (pieces, holdings, scales, bytes_before, cuts)) = (Zones::new(cluster), Default::default());
        let mut board =
            Self { cluster, zones, pieces, holdings, scales, bytes_before, cuts, changes: 0, light_bytes: 0 };
        board.lay_out(cluster.groups.iter().enumerate().map(piece).collect());
        board
    }

    /// Measures everything anew, since cuts change what counts as light.
    fn lay_out(&mut self, pieces: Vec<Piece>) {
        let (cluster, size) = (self.cluster, self.cluster.nodes.len());
        let parts = || pieces.iter().flat_map(|piece| &piece.parts);
        let (count, bytes) = (parts().count() as u64, parts().map(|part| part.bytes).sum::<u64>());
        self.light_bytes = if bytes < NEARLY_EMPTY_BYTES { u64::MAX } else { bytes / (count * LIGHTNESS) };
        let light = parts().filter(|part| part.bytes <= self.light_bytes).count() as u64;
        let scale = |matters| Scale { held: vec![0.0; size], fair: Vec::new(), matters };
        self.scales = [scale(bytes >= NEARLY_EMPTY_BYTES), scale(light * 4 >= count)];
        (self.pieces, self.holdings) = (Vec::new(), vec![Vec::new(); size]);
        for piece in pieces {
            self.add(Piece { tallies: Default::default(), ..piece });
        }
        if self.bytes_before.is_empty() {
            self.bytes_before = self.scale(Measure::Bytes).held.clone();
        }
        for (measure, one_copy) in [(Measure::Bytes, bytes), (Measure::Count, light)] {
            let room = |node| match self.room(node) {
                room if measure == Measure::Count && room > 0.0 => f64::MAX,
                room => room,
            };
            let most: Vec<_> = (0..size).map(|node| self.scale(measure).held[node] + room(node)).collect();
            self.scales[measure as usize].fair = shares::fair(cluster, &self.zones, one_copy as f64, &most);
        }
    }

    pub fn scale(&self, measure: Measure) -> &Scale {
        &self.scales[measure as usize]
    }

    /// How far a node is above its share, as a part of that share.
    pub fn deviation(&self, measure: Measure, node: usize) -> f64 {
        let scale = self.scale(measure);
        (scale.held[node] - scale.fair[node]) / scale.fair[node].max(1e-9)
    }

    pub fn is_active(&self, node: usize) -> bool {
        self.cluster.nodes[node].role.is_active()
    }

    pub fn is_available(&self, piece: usize) -> bool {
        self.cluster.groups[self.pieces[piece].origin].is_available
    }

    /// The bytes that a node can still take. One with none at all may be down, and gains none.
    pub fn room(&self, node: usize) -> f64 {
        match self.cluster.nodes[node].spare_bytes {
            0 => 0.0,
            spare => spare as f64 + self.bytes_before[node] - self.scale(Measure::Bytes).held[node],
        }
    }

    /// Whether a node may get a replica of a piece, its size and its zones aside.
    pub fn may_hold(&self, piece: usize, node: usize) -> bool {
        self.is_active(node) && self.cluster.nodes[node].spare_bytes > 0 && !self.pieces[piece].nodes.contains(&node)
    }

    /// The piece's replicas in the zone of `node`, the one on `leaving` left out.
    pub fn in_zone(&self, piece: usize, node: usize, leaving: Option<usize>) -> usize {
        let others = self.pieces[piece].nodes.iter().filter(|&&other| Some(other) != leaving);
        others.filter(|&&other| self.zones.of[other] == self.zones.of[node]).count()
    }

    /// What a partition adds to a measure if it is split off for that measure's sake.
    pub fn loose_weight(&self, measure: Measure, part: &Partition) -> Option<f64> {
        let is_light = part.bytes <= self.light_bytes;
        let weight = if measure == Measure::Bytes { part.bytes as f64 } else { 1.0 };
        (part.pin.is_none() && is_light == (measure == Measure::Count)).then_some(weight)
    }

    fn tally(&self, measure: Measure, parts: &[Partition]) -> Tally {
        let mut tally = Tally { least: f64::MAX, moves_whole: true, ..Tally::default() };
        for part in parts {
            let is_light = part.bytes <= self.light_bytes;
            tally.total += if measure == Measure::Bytes { part.bytes as f64 } else { f64::from(is_light) };
            tally.moves_whole &= part.pin.is_none() && (is_light || measure == Measure::Bytes);
            if let Some(weight) = self.loose_weight(measure, part) {
                let is_cut = measure == Measure::Bytes && can_cut(part);
                tally.loose += weight;
                tally.least = tally.least.min(if is_cut { 4.0 * weight / part.rows as f64 } else { weight });
            }
        }
        tally
    }

    fn count(&mut self, piece: usize, node: usize, sign: f64) {
        for (scale, tally) in self.scales.iter_mut().zip(&self.pieces[piece].tallies) {
            scale.held[node] += sign * tally.total;
        }
    }

    fn add(&mut self, piece: Piece) -> usize {
        let id = self.pieces.len();
        piece.nodes.iter().for_each(|&node| self.holdings[node].push(id));
        self.pieces.push(piece);
        self.reweigh(id);
        id
    }

    /// After a piece's partitions changed.
    fn reweigh(&mut self, id: usize) {
        let nodes = self.pieces[id].nodes.clone();
        nodes.iter().for_each(|&node| self.count(id, node, -1.0));
        let tallies = [Measure::Bytes, Measure::Count].map(|measure| self.tally(measure, &self.pieces[id].parts));
        let piece = &mut self.pieces[id];
        (piece.tallies, piece.bytes) = (tallies, piece.parts.iter().map(|part| part.bytes).sum());
        nodes.iter().for_each(|&node| self.count(id, node, 1.0));
    }

    pub fn shift(&mut self, piece: usize, from: Option<usize>, to: Option<usize>) {
        self.changes += 1;
        if let Some(from) = from {
            self.count(piece, from, -1.0);
            self.holdings[from].retain(|&held| held != piece);
        }
        if let Some(to) = to {
            self.count(piece, to, 1.0);
            self.holdings[to].push(piece);
        }
        let nodes = &mut self.pieces[piece].nodes;
        nodes.retain(|&node| Some(node) != from);
        nodes.extend(to);
        nodes.sort_unstable();
    }

    /// Returns the piece that has just the chosen partitions.
    pub fn carve(&mut self, id: usize, chosen: &[bool]) -> usize {
        if chosen.iter().all(|&is_chosen| is_chosen) {
            return id;
        }
        self.changes += 1;
        let (piece, mut chosen) = (&mut self.pieces[id], chosen.iter());
        let parts = piece.parts.extract_if(.., |_| chosen.next() == Some(&true)).collect();
        let (home, nodes) = (piece.home.clone(), piece.nodes.clone());
        let carved = Piece { home, nodes, parts, bytes: 0, tallies: Default::default(), ..*piece };
        self.reweigh(id);
        self.add(carved)
    }

    /// Cuts about `upper_bytes` off a range. The upper part becomes the piece's last partition.
    pub fn cut(&mut self, piece: usize, place: usize, upper_bytes: u64) {
        let group = self.cluster.groups[self.pieces[piece].origin].id;
        let new = PartitionId(self.cluster.last_range.0 + 1 + self.cuts.len() as u32);
        let lower = &mut self.pieces[piece].parts[place];
        let part = upper_bytes as f64 / lower.bytes as f64;
        let rows = (lower.rows as f64 * part) as u64;
        let upper = Partition { id: new, rows, bytes: upper_bytes, load: lower.load * part, pin: None };
        (lower.rows, lower.bytes, lower.load) = (lower.rows - rows, lower.bytes - upper_bytes, lower.load - upper.load);
        self.cuts.push(Step::SplitRange { group, range: lower.id, lower_bytes: lower.bytes, new });
        self.pieces[piece].parts.push(upper);
        self.reweigh(piece);
    }

    /// Puts the pieces of a group that ended on the same nodes together again.
    pub fn join_equal_pieces(&mut self) {
        let (mut joined, mut pieces) = (BTreeMap::new(), Vec::<Piece>::new());
        for piece in std::mem::take(&mut self.pieces) {
            let place = *joined.entry((piece.origin, piece.lineage, piece.nodes.clone())).or_insert(pieces.len());
            match pieces.get_mut(place) {
                Some(first) => first.parts.extend(piece.parts),
                None => pieces.push(piece),
            }
        }
        self.lay_out(pieces);
    }
}
