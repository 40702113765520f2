//! Plans for 16,384 partitions on up to 1,100 nodes: how long they take, and how near they come to
//! the minimum.
//!
//! `cargo run --release -p withy-router --example plan_at_scale` prints a Markdown table. The
//! planner itself grows the cluster from three nodes, and the tests' simulator checks every step
//! and works out every figure but the time.

#[path = "../tests/main/simulator/mod.rs"]
mod simulator;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use withy_router::plan::{Cluster, Plan, Role, plan};

use crate::simulator::growth::{add_nodes, founded};
use crate::simulator::placement;
use crate::simulator::shares::{bytes_of, is_active, minimum, most_groups, total, worst_distance};
use crate::simulator::steps::{Outcome, apply};

const PARTITIONS: u32 = 16_384;
const PARTITION_BYTES: u64 = 64 << 20;

fn main() -> ExitCode {
    match print_table() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn print_table() -> Result<(), String> {
    println!(
        "{PARTITIONS} partitions of about equal size, with 3 replicas. Times are medians of 3.\n"
    );
    println!(
        "| nodes | time, ms | moved | minimum | ratio | worst node off its share | most groups | \
         hash mod N |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|--:|");
    let mut cluster = founded(PARTITIONS, PARTITION_BYTES, 1);
    cluster = measure(&cluster, 4)?;
    cluster = measure(&cluster, 5)?;
    cluster = grow(&cluster, 10)?;
    cluster = measure(&cluster, 11)?;
    for nodes in [40, 200, 1_000] {
        cluster = grow(&cluster, nodes)?;
    }
    for nodes in [1_001, 1_100, 999, 900] {
        measure(&cluster, nodes)?;
    }
    Ok(())
}

/// Adds nodes, or drains some that are spaced evenly from the oldest to the newest.
fn resized(cluster: &Cluster, nodes: usize) -> Cluster {
    let had = cluster.nodes.len();
    let mut cluster = cluster.clone();
    add_nodes(&mut cluster, nodes.saturating_sub(had));
    let draining = had.saturating_sub(nodes);
    for number in 0..draining {
        cluster.nodes[(2 * number + 1) * had / (2 * draining)].role = Role::Draining;
    }
    cluster
}

fn carry_out(cluster: &Cluster, plan: &Plan) -> Result<Outcome, String> {
    let nodes = cluster.nodes.iter().filter(|node| is_active(node)).count();
    let illegal = |why: String| format!("the plan for {nodes} nodes is illegal: {why}");
    let outcome = apply(cluster, &plan.steps).map_err(illegal)?;
    placement::check(&outcome.cluster).map_err(illegal)?;
    Ok(outcome)
}

fn grow(cluster: &Cluster, nodes: usize) -> Result<Cluster, String> {
    let before = resized(cluster, nodes);
    Ok(carry_out(&before, &plan(&before))?.cluster)
}

/// Prints a row of the table.
fn measure(cluster: &Cluster, nodes: usize) -> Result<Cluster, String> {
    let had = cluster.nodes.len();
    let before = resized(cluster, nodes);
    let mut runs: [(Duration, Plan); 3] = std::array::from_fn(|_| {
        let began = Instant::now();
        let plan = plan(&before);
        (began.elapsed(), plan)
    });
    runs.sort_by_key(|run| run.0);
    let (time, plan) = &runs[1];
    let Outcome {
        cluster: after,
        moved_bytes,
    } = carry_out(&before, plan)?;
    let all = total(&before, bytes_of) as f64;
    let moved = moved_bytes as f64 / all;
    let least = minimum(&before, bytes_of) / all;
    println!(
        "| {had} → {nodes} | {:.1} | {:.3}% | {:.3}% | {:.2}× | {:.1}% | {} | {:.1}% |",
        1e3 * time.as_secs_f64(),
        100.0 * moved,
        100.0 * least,
        moved / least,
        100.0 * worst_distance(&after, bytes_of),
        most_groups(&after),
        100.0 * moved_by_modulo(had, nodes),
    );
    Ok(after)
}

/// The part of the partitions that would change nodes if each lay on the node of its number modulo
/// their count.
fn moved_by_modulo(before: usize, after: usize) -> f64 {
    let moved = (0..PARTITIONS as usize)
        .filter(|partition| partition % before != partition % after)
        .count();
    moved as f64 / f64::from(PARTITIONS)
}
