//! Growing and shrinking leaves each node near its fair share, moves little more than it must, and
//! makes few groups.

use withy_model::NodeId;
use withy_router::plan::{Cluster, Role, plan};

use super::{MIB, add_range};
use crate::simulator::growth::{add_nodes, draw, founded, founded_with};
use crate::simulator::placement;
use crate::simulator::shares::{
    bytes_of, fair, held, is_active, minimum, most_groups, worst_distance,
};
use crate::simulator::steps::apply;

/// A cluster that is checked after each change.
struct History {
    cluster: Cluster,
    /// For failures to show.
    story: String,
    /// Whether a plan may move more where [`detour_bytes`] shows that it has to.
    allows_detours: bool,
    detours: usize,
}

impl History {
    fn new(seed: u64, has_ranges: bool) -> Self {
        let mut cluster = founded(256, MIB, seed);
        if has_ranges {
            for (place, mib) in [(0, 200), (1, 0), (3, 30), (3, 3), (4, 60)] {
                add_range(&mut cluster, place, mib * MIB);
            }
        }
        Self {
            cluster,
            story: format!("seed {seed}, ranges {has_ranges}"),
            allows_detours: true,
            detours: 0,
        }
    }

    fn add(&mut self, weight: f64) {
        add_nodes(&mut self.cluster, 1);
        self.cluster.nodes.last_mut().unwrap().weight = weight;
        self.story.push_str(&format!(", add weight {weight}"));
        self.rebalance();
    }

    /// Drains the nodes at `places` together, and removes them.
    fn drain(&mut self, places: &[usize]) {
        for &place in places {
            self.cluster.nodes[place].role = Role::Draining;
        }
        self.story.push_str(&format!(", drain {places:?}"));
        self.rebalance();
        self.cluster.nodes.retain(is_active);
    }

    fn rebalance(&mut self) {
        let story = &self.story;
        let outcome = apply(&self.cluster, &plan(&self.cluster).steps)
            .unwrap_or_else(|why| panic!("{story}: {why}"));
        assert_eq!(placement::check(&outcome.cluster), Ok(()), "{story}");
        let distance = worst_distance(&outcome.cluster, bytes_of);
        assert!(
            distance <= 0.1,
            "{story}: a node is {distance:.3} from its share"
        );
        let least = minimum(&self.cluster, bytes_of);
        if self.allows_detours && detour_bytes(&self.cluster) > 0.05 * least {
            self.detours += 1;
        } else {
            let ratio = outcome.moved_bytes as f64 / least;
            assert!(
                ratio <= 1.15,
                "{story}: it moved {ratio:.3} times the minimum"
            );
        }
        assert_eq!(plan(&outcome.cluster).steps, Vec::new(), "{story}");
        self.cluster = outcome.cluster;
    }
}

/// What the nodes that stay lack and cannot take from those that drain, since they hold the same
/// groups already. It has to go by way of a third node, which the minimum does not allow for.
///
/// By Hall's theorem it is the most that any set of nodes lacks beyond all that is on offer to that
/// set.
fn detour_bytes(cluster: &Cluster) -> f64 {
    let bit = |id: NodeId| 1_u32 << cluster.nodes.iter().position(|node| node.id == id).unwrap();
    let draining: u32 = cluster
        .nodes
        .iter()
        .filter(|node| !is_active(node))
        .map(|node| bit(node.id))
        .sum();
    if draining == 0 {
        return 0.0;
    }
    let held = held(cluster, bytes_of);
    let fair = fair(cluster, bytes_of);
    let lacks: Vec<(u32, f64)> = fair
        .iter()
        .map(|(&id, &fair)| (bit(id), fair - held[&id] as f64))
        .collect();
    let mut groups: Vec<(u32, f64)> = cluster
        .groups
        .iter()
        .map(|it| {
            (
                it.nodes.iter().map(|&id| bit(id)).sum::<u32>(),
                bytes_of(it) as f64,
            )
        })
        .collect();
    groups.retain(|&(members, _)| members & draining != 0);
    let unmet = |set: u32| {
        let lacking: f64 = lacks
            .iter()
            .filter(|&&(node, _)| set & node != 0)
            .map(|&(_, bytes)| bytes)
            .sum();
        let takers = |members: u32| {
            (members & draining)
                .count_ones()
                .min((set & !members).count_ones())
        };
        lacking
            - groups
                .iter()
                .map(|&(members, bytes)| f64::from(takers(members)) * bytes)
                .sum::<f64>()
    };
    (0..1_u32 << cluster.nodes.len())
        .filter(|&set| set & draining == 0)
        .map(unmet)
        .fold(0.0, f64::max)
}

#[test]
fn a_cluster_of_one_group_grows_to_five_nodes_within_a_twentieth_of_even() {
    for seed in 0..200 {
        let mut history = History::new(seed, false);
        history.cluster = founded_with(1, 256, MIB, seed);
        for _ in 4..=5 {
            history.add(1.0);
            let distance = worst_distance(&history.cluster, bytes_of);
            assert!(distance <= 0.05, "{}: {distance:.3}", history.story);
        }
    }
}

/// From 3 nodes to 12 and back, one at a time.
fn grow_and_shrink(weight: fn(u64, u64) -> f64) {
    let mut drains = 0;
    let mut detours = 0;
    for seed in 0..6_u64 {
        let mut history = History::new(seed, seed >= 3);
        for node in &mut history.cluster.nodes {
            node.weight = weight(seed, node.id.0);
        }
        for id in 4..=12 {
            history.add(weight(seed, id));
        }
        for nodes in (4..=12_u64).rev() {
            history.drain(&[(draw(seed, 100 + nodes) % nodes) as usize]);
            drains += 1;
        }
        detours += history.detours;
    }
    assert!(
        2 * detours <= drains,
        "{detours} of {drains} drains could not come near the minimum"
    );
}

/// Twenty times from 3 nodes to 4, 5 and 3. `choose` gives a place among so many nodes, which are
/// oldest first.
fn cycle(choose: fn(u64, usize) -> usize) {
    for (has_ranges, together) in [(false, false), (false, true), (true, false), (true, true)] {
        let mut history = History::new(1, has_ranges);
        for round in 0..20 {
            history.allows_detours = round > 0;
            history.add(1.0);
            history.add(1.0);
            let first = choose(round, 5);
            let second = choose(round, 4);
            if together {
                history.drain(&[first, second + usize::from(second >= first)]);
            } else {
                history.drain(&[first]);
                history.drain(&[second]);
            }
        }
        let groups = most_groups(&history.cluster);
        assert!(
            groups <= 46,
            "ranges {has_ranges}, together {together}: {groups} groups on a node"
        );
    }
}

#[test]
fn equal_nodes_come_and_go() {
    grow_and_shrink(|_, _| 1.0);
}

#[test]
fn nodes_with_weights_from_a_half_to_two_come_and_go() {
    grow_and_shrink(|seed, id| 0.5 + (draw(seed, id) % 7) as f64 / 4.0);
}

#[test]
fn cycles_that_drain_the_newest_nodes_leave_few_groups() {
    cycle(|_, nodes| nodes - 1);
}

#[test]
fn cycles_that_drain_the_oldest_nodes_leave_few_groups() {
    cycle(|_, _| 0);
}

#[test]
fn cycles_that_drain_any_nodes_leave_few_groups() {
    cycle(|round, nodes| (draw(round, nodes as u64) % nodes as u64) as usize);
}
