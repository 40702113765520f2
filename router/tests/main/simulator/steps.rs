//! Takes steps one after another, and refuses the first that is not legal where it stands.

use std::collections::{BTreeMap, BTreeSet};

use withy_model::{GroupId, NodeId, PartitionId};
use withy_router::plan::{Cluster, Group, Node, Partition, Role, Step};

use super::shares::{bytes_of, held, is_active};

/// The result of a step, or the reason why it is illegal.
type Checked<T = ()> = Result<T, &'static str>;

#[derive(Debug)]
pub struct Outcome {
    pub cluster: Cluster,
    pub moved_bytes: u64,
}

struct Run<'a> {
    before: &'a Cluster,
    nodes: BTreeMap<NodeId, &'a Node>,
    groups: BTreeMap<GroupId, Group>,
    new_ranges: BTreeSet<PartitionId>,
    moved_bytes: u64,
}

pub fn apply(before: &Cluster, steps: &[Step]) -> Result<Outcome, String> {
    let mut run = Run {
        before,
        nodes: before.nodes.iter().map(|node| (node.id, node)).collect(),
        groups: before
            .groups
            .iter()
            .map(|group| (group.id, group.clone()))
            .collect(),
        new_ranges: BTreeSet::new(),
        moved_bytes: 0,
    };
    for (place, step) in steps.iter().enumerate() {
        run.take(step)
            .map_err(|why| format!("step {place}: {why}: {step:?}"))?;
    }
    run.finish()
}

fn require(holds: bool, otherwise: &'static str) -> Checked {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn open(groups: &mut BTreeMap<GroupId, Group>, id: GroupId) -> Checked<&mut Group> {
    let group = groups.get_mut(&id).ok_or("there is no such group")?;
    require(group.is_available, "the group is unavailable")?;
    Ok(group)
}

/// The group's partitions that are named, and the others.
fn divide(group: &Group, named: &[PartitionId]) -> Checked<(Vec<Partition>, Vec<Partition>)> {
    let ids: BTreeSet<PartitionId> = named.iter().copied().collect();
    let (found, others): (Vec<Partition>, Vec<Partition>) = group
        .partitions
        .iter()
        .copied()
        .partition(|partition| ids.contains(&partition.id));
    require(
        found.len() == named.len(),
        "a partition is not the group's, or is named twice",
    )?;
    Ok((found, others))
}

impl Run<'_> {
    fn take(&mut self, step: &Step) -> Checked {
        match *step {
            Step::SplitRange {
                group,
                range,
                lower_bytes,
                new,
            } => self.split_range(group, range, lower_bytes, new),
            Step::SplitGroup {
                group,
                child,
                ref partitions,
            } => self.split_group(group, child, partitions),
            Step::Move {
                group,
                from,
                to,
                ref partitions,
                bytes,
            } => {
                let moved = open(&mut self.groups, group)?;
                require(
                    divide(moved, partitions)?.1.is_empty(),
                    "the move leaves out a partition",
                )?;
                require(
                    bytes == to.map_or(0, |_| bytes_of(moved)),
                    "the bytes are not those that are copied",
                )?;
                require(from.is_some() || to.is_some(), "the move has no end")?;
                self.moved_bytes += bytes;
                if let Some(to) = to {
                    self.add_replica(group, to)?;
                }
                from.map_or(Ok(()), |from| self.drop_replica(group, from, to))
            }
            Step::Lead { group, node } => self.lead(group, node),
        }
    }

    fn split_range(
        &mut self,
        group: GroupId,
        range: PartitionId,
        lower_bytes: u64,
        new: PartitionId,
    ) -> Checked {
        require(
            new > self.before.last_range && self.new_ranges.insert(new),
            "the id is not fresh",
        )?;
        require(
            range.min(new) >= PartitionId::FIRST_RANGE,
            "a hash partition is no range",
        )?;
        let partitions = &mut open(&mut self.groups, group)?.partitions;
        let lower = partitions
            .iter_mut()
            .find(|it| it.id == range)
            .ok_or("the range is not the group's")?;
        let whole = *lower;
        require(
            whole.rows >= 2 && (1..whole.bytes).contains(&lower_bytes),
            "a side of the cut is empty",
        )?;
        let part = lower_bytes as f64 / whole.bytes as f64;
        let rows = ((whole.rows as f64 * part) as u64).clamp(1, whole.rows - 1);
        let load = whole.load * part;
        *lower = Partition {
            rows,
            bytes: lower_bytes,
            load,
            ..whole
        };
        let rows = whole.rows - rows;
        let bytes = whole.bytes - lower_bytes;
        let load = whole.load - load;
        partitions.push(Partition {
            id: new,
            rows,
            bytes,
            load,
            pin: whole.pin,
        });
        Ok(())
    }

    fn split_group(&mut self, group: GroupId, child: GroupId, named: &[PartitionId]) -> Checked {
        require(
            child > self.before.last_group && !self.groups.contains_key(&child),
            "the id is not fresh",
        )?;
        let parent = open(&mut self.groups, group)?;
        let (partitions, kept) = divide(parent, named)?;
        require(
            !partitions.is_empty() && !kept.is_empty(),
            "a side of the split is empty",
        )?;
        parent.partitions = kept;
        let nodes = parent.nodes.clone();
        let leader = parent.leader;
        self.groups.insert(
            child,
            Group {
                id: child,
                nodes,
                leader,
                is_available: true,
                partitions,
            },
        );
        Ok(())
    }

    fn add_replica(&mut self, group: GroupId, to: NodeId) -> Checked {
        let node = *self.nodes.get(&to).ok_or("there is no such node")?;
        require(is_active(node), "the node is not active")?;
        require(node.spare_bytes > 0, "the node has no room")?;
        let group = open(&mut self.groups, group)?;
        require(!group.nodes.contains(&to), "the node has a replica already")?;
        group.nodes.push(to);
        Ok(())
    }

    /// A lead that was not handed over follows its replica, or else falls to the first member.
    fn drop_replica(&mut self, group: GroupId, from: NodeId, to: Option<NodeId>) -> Checked {
        let group = open(&mut self.groups, group)?;
        require(group.nodes.contains(&from), "the node has no replica")?;
        // Where a group has too many replicas, one must go even if it holds a pinned partition.
        let is_held = group
            .partitions
            .iter()
            .filter_map(|it| it.pin)
            .any(|pin| to.is_some() || pin == from);
        require(
            !is_held || !is_active(self.nodes[&from]),
            "a partition is pinned",
        )?;
        group.nodes.retain(|&node| node != from);
        require(
            group
                .nodes
                .iter()
                .any(|node| self.nodes[node].role != Role::Lost),
            "the last copy is dropped",
        )?;
        if group.leader == from {
            group.leader = to.unwrap_or(group.nodes[0]);
        }
        Ok(())
    }

    fn lead(&mut self, group: GroupId, node: NodeId) -> Checked {
        let group = open(&mut self.groups, group)?;
        require(group.nodes.contains(&node), "the node has no replica")?;
        require(self.nodes[&node].spare_bytes > 0, "the node has no room")?;
        group.leader = node;
        Ok(())
    }

    /// What a node gives away makes room for what it gets, but one with no room at all may be down,
    /// and stays so.
    fn finish(self) -> Result<Outcome, String> {
        let before = self.before;
        let mut cluster = Cluster {
            replicas: before.replicas,
            nodes: before.nodes.clone(),
            last_group: self
                .groups
                .keys()
                .copied()
                .fold(before.last_group, GroupId::max),
            last_range: self.new_ranges.last().copied().unwrap_or(before.last_range),
            groups: self.groups.into_values().collect(),
        };
        let had = held(before, bytes_of);
        let has = held(&cluster, bytes_of);
        for node in cluster.nodes.iter_mut().filter(|node| node.spare_bytes > 0) {
            let left = (node.spare_bytes + had[&node.id]).checked_sub(has[&node.id]);
            node.spare_bytes =
                left.ok_or_else(|| format!("node {} gets more than it has room for", node.id))?;
        }
        Ok(Outcome {
            cluster,
            moved_bytes: self.moved_bytes,
        })
    }
}
