//! The placement that the planner works on: groups in pieces, and what each node holds against its
//! fair share.
//!
//! A node is an index into the cluster's list, and a piece an index into `pieces`. The methods that
//! change a piece keep `holdings` and `distributions` in step with it. A piece that was split off
//! for a move becomes a group of its own only if it ends on other nodes than the rest of its group.

use std::collections::{BTreeMap, HashMap};

use withy_model::{NodeId, PartitionId};

use super::piece::{Measure, Piece, Tally, separable_weight};
use super::shares::{self, Zones};
use super::{Cluster, Partition, Step};

/// Below this, sizes say nothing about what is to come, and partitions are counted instead.
const NEARLY_EMPTY_BYTES: u64 = 64 << 10;
/// A partition this many times smaller than the mean is light: it is counted, since moving it costs
/// next to nothing.
const LIGHTNESS: u64 = 32;

/// What each node holds, and what it should hold, in one measure.
#[derive(Default)]
pub(super) struct Distribution {
    pub held: Vec<f64>,
    pub fair: Vec<f64>,
    /// Whether the measure is worth balancing. Bytes are unless the cluster is nearly empty, and
    /// the count is if at least a quarter of the partitions are light.
    pub matters: bool,
}

pub(super) struct Placement<'a> {
    pub cluster: &'a Cluster,
    pub zones: Zones,
    /// First one for each of the cluster's groups, in their order, and then those split off.
    pub pieces: Vec<Piece>,
    /// For each node, its pieces.
    pub holdings: Vec<Vec<usize>>,
    /// For each node, the bytes that it held before the plan.
    pub bytes_before: Vec<f64>,
    /// The splits of ranges so far, in order.
    pub range_splits: Vec<Step>,
    /// Counts the moves of replicas and the splits of pieces.
    pub changes: usize,
    /// One for each [`Measure`].
    distributions: [Distribution; 2],
    /// The size up to which a partition is light.
    light_bytes: u64,
}

impl<'a> Placement<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let indexes: HashMap<NodeId, usize> =
            cluster.nodes.iter().map(|node| node.id).zip(0..).collect();
        let index_of = |id: &NodeId| indexes.get(id).copied();
        let mut pieces = Vec::with_capacity(cluster.groups.len());
        for (origin, group) in cluster.groups.iter().enumerate() {
            let mut nodes: Vec<usize> = group.nodes.iter().filter_map(index_of).collect();
            nodes.sort_unstable();
            pieces.push(Piece {
                origin,
                nodes_before: nodes.clone(),
                nodes,
                leader: index_of(&group.leader),
                parts: group.partitions.clone(),
                ..Piece::default()
            });
        }
        let mut placement = Self {
            cluster,
            zones: Zones::new(cluster),
            pieces: Vec::new(),
            holdings: Vec::new(),
            bytes_before: Vec::new(),
            range_splits: Vec::new(),
            changes: 0,
            distributions: Default::default(),
            light_bytes: 0,
        };
        placement.rebuild(pieces);
        placement
    }

    /// Replaces the pieces and measures everything anew, since splitting ranges changes what counts
    /// as light.
    fn rebuild(&mut self, pieces: Vec<Piece>) {
        let node_count = self.cluster.nodes.len();
        let parts = || pieces.iter().flat_map(|piece| &piece.parts);
        let count = parts().count() as u64;
        let bytes = parts().map(|part| part.bytes).sum::<u64>();
        self.light_bytes = if bytes < NEARLY_EMPTY_BYTES {
            u64::MAX
        } else {
            bytes / (count * LIGHTNESS)
        };
        let light = parts()
            .filter(|part| part.bytes <= self.light_bytes)
            .count() as u64;
        let empty = |matters| Distribution {
            held: vec![0.0; node_count],
            fair: Vec::new(),
            matters,
        };
        self.distributions = [
            empty(bytes >= NEARLY_EMPTY_BYTES),
            empty(light * 4 >= count),
        ];
        self.pieces = Vec::new();
        self.holdings = vec![Vec::new(); node_count];
        for piece in pieces {
            self.add(Piece {
                tallies: Default::default(),
                ..piece
            });
        }
        if self.bytes_before.is_empty() {
            self.bytes_before = self.distribution(Measure::Bytes).held.clone();
        }
        self.set_fair_shares(Measure::Bytes, bytes);
        self.set_fair_shares(Measure::Count, light);
    }

    /// `one_copy` is the weight of all partitions. No node's share is more than it has room for.
    fn set_fair_shares(&mut self, measure: Measure, one_copy: u64) {
        // Light partitions take next to no room, so a node with any can take them all.
        let room = |node| match self.room(node) {
            room if measure == Measure::Count && room > 0.0 => f64::MAX,
            room => room,
        };
        let most: Vec<_> = (0..self.cluster.nodes.len())
            .map(|node| self.distribution(measure).held[node] + room(node))
            .collect();
        let fair = shares::fair(self.cluster, &self.zones, one_copy as f64, &most);
        self.distributions[measure as usize].fair = fair;
    }

    pub fn distribution(&self, measure: Measure) -> &Distribution {
        &self.distributions[measure as usize]
    }

    /// How far a node is above its share, as a part of that share. It is negative below the share.
    pub fn deviation(&self, measure: Measure, node: usize) -> f64 {
        let Distribution { held, fair, .. } = self.distribution(measure);
        (held[node] - fair[node]) / fair[node].max(1e-9)
    }

    pub fn is_active(&self, node: usize) -> bool {
        self.cluster.nodes[node].role.is_active()
    }

    pub fn is_available(&self, piece: usize) -> bool {
        self.cluster.groups[self.pieces[piece].origin].is_available
    }

    /// The bytes that a node can still take. One that began with none may be down, so it gains none
    /// by giving replicas away.
    pub fn room(&self, node: usize) -> f64 {
        let held = &self.distribution(Measure::Bytes).held;
        match self.cluster.nodes[node].spare_bytes {
            0 => 0.0,
            spare => spare as f64 + self.bytes_before[node] - held[node],
        }
    }

    /// Whether a node may get a replica of a piece. The piece's size and the zones are not checked.
    pub fn may_hold(&self, piece: usize, node: usize) -> bool {
        self.is_active(node)
            && self.cluster.nodes[node].spare_bytes > 0
            && !self.pieces[piece].nodes.contains(&node)
    }

    /// The piece's replicas in the zone of `node`, the one on `leaving` left out.
    pub fn in_zone(&self, piece: usize, node: usize, leaving: Option<usize>) -> usize {
        self.pieces[piece]
            .nodes
            .iter()
            .filter(|&&other| Some(other) != leaving && self.zones.of[other] == self.zones.of[node])
            .count()
    }

    /// See [`separable_weight`].
    pub fn separable_weight(&self, measure: Measure, part: &Partition) -> Option<f64> {
        separable_weight(part, measure, self.light_bytes)
    }

    /// Adds a piece's weight to what a node holds, or with a `sign` of -1 subtracts it.
    fn add_weight(&mut self, piece: usize, node: usize, sign: f64) {
        let tallies = &self.pieces[piece].tallies;
        for (distribution, tally) in self.distributions.iter_mut().zip(tallies) {
            distribution.held[node] += sign * tally.total;
        }
    }

    /// Adds a piece whose tallies are still zero, and returns its index.
    fn add(&mut self, piece: Piece) -> usize {
        let id = self.pieces.len();
        for &node in &piece.nodes {
            self.holdings[node].push(id);
        }
        self.pieces.push(piece);
        self.reweigh(id);
        id
    }

    /// Updates the weights of a piece and of its nodes, after its partitions changed.
    fn reweigh(&mut self, id: usize) {
        let nodes = self.pieces[id].nodes.clone();
        for &node in &nodes {
            self.add_weight(id, node, -1.0);
        }
        let light_bytes = self.light_bytes;
        let piece = &mut self.pieces[id];
        piece.tallies = [
            Tally::of(&piece.parts, Measure::Bytes, light_bytes),
            Tally::of(&piece.parts, Measure::Count, light_bytes),
        ];
        piece.bytes = piece.parts.iter().map(|part| part.bytes).sum();
        for &node in &nodes {
            self.add_weight(id, node, 1.0);
        }
    }

    /// With no `from` the piece gains a replica, and with no `to` it loses one.
    pub fn move_replica(&mut self, piece: usize, from: Option<usize>, to: Option<usize>) {
        self.changes += 1;
        if let Some(from) = from {
            self.add_weight(piece, from, -1.0);
            self.holdings[from].retain(|&held| held != piece);
        }
        if let Some(to) = to {
            self.add_weight(piece, to, 1.0);
            self.holdings[to].push(piece);
        }
        let nodes = &mut self.pieces[piece].nodes;
        nodes.retain(|&node| Some(node) != from);
        nodes.extend(to);
        nodes.sort_unstable();
    }

    /// Splits the `chosen` partitions off a piece, unless they are all of it. Returns the piece
    /// that has just those.
    pub fn split_piece(&mut self, id: usize, chosen: &[bool]) -> usize {
        if chosen.iter().all(|&is_chosen| is_chosen) {
            return id;
        }
        self.changes += 1;
        let piece = &mut self.pieces[id];
        let mut chosen = chosen.iter();
        let parts = piece
            .parts
            .extract_if(.., |_| chosen.next() == Some(&true))
            .collect();
        let split_off = Piece {
            nodes_before: piece.nodes_before.clone(),
            nodes: piece.nodes.clone(),
            parts,
            bytes: 0,
            tallies: Default::default(),
            ..*piece
        };
        self.reweigh(id);
        self.add(split_off)
    }

    /// Splits about `upper_bytes` off the range at `index` in a piece. The upper part becomes the
    /// piece's last partition. Rows and load are taken to be spread as the bytes are.
    pub fn split_range(&mut self, piece: usize, index: usize, upper_bytes: u64) {
        let group = self.cluster.groups[self.pieces[piece].origin].id;
        let new = PartitionId(self.cluster.last_range.0 + 1 + self.range_splits.len() as u32);
        let lower = &mut self.pieces[piece].parts[index];
        let fraction = upper_bytes as f64 / lower.bytes as f64;
        let upper = Partition {
            id: new,
            rows: (lower.rows as f64 * fraction) as u64,
            bytes: upper_bytes,
            load: lower.load * fraction,
            pin: None,
        };
        lower.rows -= upper.rows;
        lower.bytes -= upper.bytes;
        lower.load -= upper.load;
        self.range_splits.push(Step::SplitRange {
            group,
            range: lower.id,
            lower_bytes: lower.bytes,
            new,
        });
        self.pieces[piece].parts.push(upper);
        self.reweigh(piece);
    }

    /// Puts the pieces of a group that ended on the same nodes together again.
    pub fn join_equal_pieces(&mut self) {
        let mut first_of = BTreeMap::new();
        let mut pieces = Vec::<Piece>::new();
        for piece in std::mem::take(&mut self.pieces) {
            let key = (piece.origin, piece.split_id, piece.nodes.clone());
            let index = *first_of.entry(key).or_insert(pieces.len());
            match pieces.get_mut(index) {
                Some(first) => first.parts.extend(piece.parts),
                None => pieces.push(piece),
            }
        }
        self.rebuild(pieces);
    }
}
