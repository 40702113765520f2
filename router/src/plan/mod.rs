//! The rebalance planner: from nodes, sizes and load to the steps that give each node its fair
//! share.
//!
//! It is a greedy local search. It tries its moves on a placement in memory, where they cost
//! nothing to take back, and then writes down only the difference from the cluster. The same
//! cluster always gives the same plan, and the cluster that a plan leaves gives an empty one. No
//! group ever has two replicas on one node.

mod balance;
mod constraints;
mod diff;
mod input;
mod large_groups;
mod leaders;
mod output;
mod piece;
mod placement;
mod relief;
mod shares;

use self::constraints::Scope;
pub use self::input::{Cluster, Group, Node, Partition, Role};
pub use self::output::{Note, Plan, Share, Step};
use self::piece::Measure;
use self::placement::Placement;
pub use self::relief::{MOST_GROUP_BYTES, NodePressure, Pressure, relieve};

/// The most times that [`plan`] repeats its passes.
const MAX_ROUNDS: usize = 12;

/// Empties draining and lost nodes, spreads copies over zones, and evens out bytes, partitions and
/// leaders.
pub fn plan(cluster: &Cluster) -> Plan {
    let mut placement = Placement::new(cluster);
    // Each pass can upset the others a little, so they repeat up to a fixed point. A round that
    // changes nothing shows that the next plan would be empty.
    for _ in 0..MAX_ROUNDS {
        let changes = placement.changes;
        constraints::enforce(&mut placement, Scope::Everything);
        balance::even_out(&mut placement, Measure::Bytes);
        balance::even_out(&mut placement, Measure::Count);
        placement.join_equal_pieces();
        large_groups::halve(&mut placement);
        if placement.changes == changes {
            break;
        }
    }
    leaders::choose(&mut placement);
    diff::into_plan(placement)
}

/// Only replaces the replicas on lost nodes, and brings groups to the number of replicas. It splits
/// nothing.
pub fn repair(cluster: &Cluster) -> Plan {
    let mut placement = Placement::new(cluster);
    constraints::enforce(&mut placement, Scope::Copies);
    if placement
        .pieces
        .iter()
        .any(|piece| piece.nodes != piece.nodes_before)
    {
        leaders::choose(&mut placement);
    }
    diff::into_plan(placement)
}
