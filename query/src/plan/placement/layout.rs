//! Which nodes run a query, and which of them reads each Raft group or slice of one.
//!
//! A node can read any row, from its own replica or from another node's. So a layout that is out of
//! date costs only time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use withy_model::{GroupId, KeyRange, NodeId, PartitionId, Partitioning, Table};
use withy_node::handle::PlanningSnapshot;
use withy_proto::peer::scan_step::Share;
use withy_proto::peer::span::Buckets;
use withy_proto::peer::{ScanStep, Span};
use withy_router::{Lookup, bucket_of_range, uses_buckets};

use crate::exec::span_of;
use crate::plan::scope::Strategy;

/// Spans of hash partitions end at multiples of this. So a node's readers can share a group, and a
/// cached span outlives a split elsewhere in its group.
const RUN_BUCKETS: u32 = 16;
/// Fetching up to this many rows by key is quicker than starting a task on their nodes.
const FEW_KEYS: usize = 100;

/// What one node reads: a whole group, or in a cluster with fewer groups than nodes, one of as many
/// slices as the group has readers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Unit {
    group: GroupId,
    slice: u32,
}

/// Whether some node that holds partitions would have nothing to read if groups were read whole.
fn has_few_groups(lookup: &Lookup) -> bool {
    let groups = || lookup.groups().filter(|it| !it.group.is_everywhere());
    let voters = groups().flat_map(|group| group.voters());
    let nodes: BTreeSet<_> = voters.map(|voter| voter.node).collect();
    groups().count() < nodes.len()
}

pub(super) struct Layout<'a> {
    lookup: &'a Lookup,
    strategy: Strategy,
    /// The coordinator and the readers, in order of id.
    pub slots: Vec<NodeId>,
    /// How many slices each group has. Empty if groups are read whole.
    slices: BTreeMap<GroupId, u32>,
    file_readers: Vec<NodeId>,
    /// The node that reads each unit.
    readers: BTreeMap<Unit, NodeId>,
    /// The slot of each hash partition. Every table and every exchange of the query uses this one
    /// mapping, which is what makes equal keys meet.
    pub bucket_slots: Vec<u32>,
}

impl<'a> Layout<'a> {
    /// Gives each unit that the scans need to the least loaded of the nodes that should read its group.
    /// The units with the fewest of those choose first.
    pub fn new(
        snapshot: &'a PlanningSnapshot,
        own: NodeId,
        strategy: Strategy,
        scans: &[(&Arc<Table>, &ScanStep)],
        divides_files: bool,
    ) -> Self {
        let is_sliced = has_few_groups(snapshot.lookup());
        let sliced = snapshot.lookup().groups().filter(|_| is_sliced);
        let slices = sliced.map(|it| (it.group, snapshot.readers(it.group, own).len() as u32));
        let mut file_readers = snapshot.file_readers(own);
        if !divides_files || file_readers.is_empty() {
            file_readers = vec![own];
        }
        let mut layout = Self {
            lookup: snapshot.lookup(),
            strategy,
            slots: Vec::new(),
            slices: slices.collect(),
            file_readers,
            readers: BTreeMap::new(),
            bucket_slots: Vec::new(),
        };
        let divided = scans
            .iter()
            .filter(|(table, scan)| layout.is_divided(table, scan));
        let units: BTreeSet<_> = divided
            .flat_map(|(table, scan)| layout.pieces(table, scan))
            .map(|it| it.0)
            .collect();
        let mut choices: Vec<_> = units
            .into_iter()
            .flatten()
            .map(|unit| (unit, snapshot.readers(unit.group, own)))
            .collect();
        choices.sort_by_key(|(_, nodes)| nodes.len());
        // Ties go to the coordinator, unless every node will read something anyway. Then each reads
        // the same units whoever coordinates, and so caches only those.
        let candidates: BTreeSet<_> = choices
            .iter()
            .flat_map(|(_, nodes)| nodes)
            .copied()
            .collect();
        let is_wide = choices.len() >= candidates.len();
        let mut loads = BTreeMap::from([(own, 0)]);
        for (unit, nodes) in choices {
            let rank = |node: &NodeId| {
                (
                    loads.get(node).copied().unwrap_or(0),
                    !is_wide && *node != own,
                )
            };
            let reader = nodes.into_iter().min_by_key(rank).unwrap_or(own);
            *loads.entry(reader).or_default() += 1;
            layout.readers.insert(unit, reader);
        }
        loads.extend(layout.file_readers.iter().map(|&node| (node, 0)));
        layout.slots = loads.into_keys().collect();
        let slot = |bucket| {
            layout
                .slot_of(layout.owner(bucket))
                .unwrap_or(bucket % layout.slots.len() as u32)
        };
        layout.bucket_slots = (0..layout.lookup.hash_partitions()).map(slot).collect();
        layout
    }

    /// Whether each slot reads a share of the scan. Otherwise whoever needs its rows reads them
    /// all.
    pub fn is_divided(&self, table: &Table, scan: &ScanStep) -> bool {
        let is_fetched = |span: &Span| span.index != 0 || (1..=FEW_KEYS).contains(&span.keys.len());
        let is_small =
            self.strategy == Strategy::Auto && scan.shares[0].spans.iter().all(is_fetched);
        *table.partitioning() != Partitioning::Replicated && !is_small
    }

    /// The spans of a scan that each slot reads.
    pub fn divide(&self, table: &Table, scan: &ScanStep) -> Vec<Share> {
        let mut shares = vec![Share::default(); self.slots.len()];
        for (unit, span) in self.pieces(table, scan) {
            let slot = span.buckets.map_or(self.slot_of(unit).unwrap_or(0), |run| {
                self.bucket_slots[run.start as usize]
            });
            shares[slot as usize].spans.push(span);
        }
        shares
    }

    /// The slots that read parts of files. There is at least one.
    pub fn file_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&slot| self.file_readers.contains(&self.slots[slot]))
    }

    fn slot_of(&self, unit: Option<Unit>) -> Option<u32> {
        self.slots
            .binary_search(self.readers.get(&unit?)?)
            .ok()
            .map(|slot| slot as u32)
    }

    fn owner(&self, bucket: u32) -> Option<Unit> {
        let partition = PartitionId(bucket);
        Some(self.unit_of(self.lookup.bucket_owner(partition)?, partition))
    }

    /// A group's slices take its ranges, and its runs of hash partitions, in turn.
    fn unit_of(&self, group: GroupId, partition: PartitionId) -> Unit {
        let slices = self.slices.get(&group).map_or(1, |&it| it.max(1));
        let ordinal = if partition < PartitionId::FIRST_RANGE {
            partition.0 / RUN_BUCKETS
        } else {
            partition.0
        };
        Unit {
            group,
            slice: ordinal % slices,
        }
    }

    /// The spans of a scan, cut so that each lies in one unit, if that is known. A span of a
    /// hashed table names its partitions, or the partition of its first key.
    fn pieces(&self, table: &Table, scan: &ScanStep) -> Vec<(Option<Unit>, Span)> {
        let cut = |span: &Span| match (span.keys.is_empty(), uses_buckets(table)) {
            (false, _) => self.cut_keys(table, span),
            (true, true) => self.cut_buckets(table, span),
            (true, false) => self.cut_ranges(table, span),
        };
        scan.shares[0].spans.iter().flat_map(cut).collect()
    }

    fn cut_keys(&self, table: &Table, span: &Span) -> Vec<(Option<Unit>, Span)> {
        let mut pieces = BTreeMap::<_, Span>::new();
        for key in &span.keys {
            let bucket = withy_router::bucket_of(table, key, self.lookup.hash_partitions());
            let buckets = bucket.map(|it| Buckets {
                start: it.0,
                end: it.0 + 1,
            });
            let route = self.lookup.route(table, key);
            let unit = route.map(|route| self.unit_of(route.group, route.partition));
            let piece = pieces.entry((unit, bucket.filter(|_| unit.is_none())));
            piece
                .or_insert_with(|| Span {
                    buckets,
                    ..Span::default()
                })
                .keys
                .push(key.clone());
        }
        pieces
            .into_iter()
            .map(|((unit, _), span)| (unit, span))
            .collect()
    }

    fn cut_buckets(&self, table: &Table, span: &Span) -> Vec<(Option<Unit>, Span)> {
        let count = self.lookup.hash_partitions();
        let buckets = bucket_of_range(table, &span.key_range(), count)
            .map_or(0..count, |only| only.0..only.0 + 1);
        let mut runs: Vec<(Option<Unit>, Buckets)> = Vec::new();
        for bucket in buckets {
            let owner = self.owner(bucket);
            match runs.last_mut() {
                Some((unit @ Some(_), run))
                    if *unit == owner && !bucket.is_multiple_of(RUN_BUCKETS) =>
                {
                    run.end += 1
                }
                _ => runs.push((
                    owner,
                    Buckets {
                        start: bucket,
                        end: bucket + 1,
                    },
                )),
            }
        }
        runs.into_iter()
            .map(|(unit, run)| {
                (
                    unit,
                    Span {
                        buckets: Some(run),
                        ..span.clone()
                    },
                )
            })
            .collect()
    }

    /// Cuts only where a range starts, so that no key is lost if the known ranges leave a gap.
    fn cut_ranges(&self, table: &Table, span: &Span) -> Vec<(Option<Unit>, Span)> {
        let mut rest = span.key_range();
        let mut owner = None;
        let mut pieces = Vec::new();
        for (range, group) in self.lookup.ranges(table.id()) {
            let before = rest.intersect(&KeyRange {
                start: Vec::new(),
                end: Some(range.keys.start.clone()),
            });
            if !before.is_empty() {
                pieces.push((owner, before));
            }
            rest = rest.resumed(&range.keys.start, false);
            owner = Some(self.unit_of(*group, range.id));
        }
        if !rest.is_empty() {
            pieces.push((owner, rest));
        }
        pieces
            .into_iter()
            .map(|(unit, keys)| (unit, span_of(keys)))
            .collect()
    }
}
