//! Plans and rebalances, as operators are shown them.

use withy_model::{GroupId, NodeId};
use withy_proto::store::step::{self, Kind, Move};
use withy_proto::store::{ClusterState, Step, job::State};
use withy_proto::v1;
use withy_router::plan::{Plan, Share};

use crate::cluster::{ClusterReport, moves, node_name};
use crate::control::placement::{plans, rebalance};

/// All but the plan's id, which it gets when it is stored.
pub(crate) fn describe_plan(state: &ClusterState, report: &ClusterReport, plan: &Plan) -> v1::Plan {
    let describe_share = |share: &Share| v1::Share {
        node: node_name(state, share.node),
        bytes_before: share.bytes_before,
        bytes_after: share.bytes_after,
        fair_bytes: share.fair_bytes,
        partitions_before: share.partitions_before as u32,
        partitions_after: share.partitions_after as u32,
    };
    let mut notes = Vec::new();
    for &note in &plan.notes {
        notes.push(plans::explain(state, report, note));
    }
    if rebalance::is_open(state) {
        notes.push("a rebalance is under way; its running moves count as done".to_owned());
    }
    v1::Plan {
        id: String::new(),
        steps: describe_steps(state, &plans::steps_of(plan)),
        shares: plan.shares.iter().map(describe_share).collect(),
        total_bytes: plan.total_bytes,
        moved_bytes: plan.moved_bytes,
        minimum_bytes: plan.minimum_bytes,
        moved_fraction: plan.moved_fraction,
        minimum_fraction: plan.minimum_fraction,
        notes,
    }
}

/// The rebalance that is open, or else the last one, with its progress.
pub(crate) fn describe_job(state: &ClusterState, report: &ClusterReport) -> v1::Rebalance {
    let job = state.job.clone().unwrap_or_default();
    let mut described = v1::Rebalance {
        state: job.state().as_str_name().to_lowercase(),
        rate_bytes: job.rate_bytes,
        auto: state.settings.as_ref().is_some_and(|it| it.auto_rebalance),
        problem: job.failure.clone(),
        steps: describe_steps(state, &job.steps),
        ..v1::Rebalance::default()
    };
    for step in &job.steps {
        let is_done = step.state() == step::State::Done;
        if !is_done
            && job.state() == State::Running
            && let Some(what) = waits_for(state, report, step)
        {
            described.problem = format!("waiting for {what}");
        }
        if let Some(Kind::Move(copy)) = &step.kind {
            described.moves_total += 1;
            described.moves_done += u32::from(is_done);
            described.bytes_total += copy.bytes;
            described.bytes_left += bytes_left(report, step, copy);
        }
    }
    described
}

/// What is down that a step needs.
fn waits_for(state: &ClusterState, report: &ClusterReport, step: &Step) -> Option<String> {
    if let Some(Kind::Move(copy)) = &step.kind
        && let Some(target) = moves::target(copy).map(NodeId)
        && !report.is_up(target)
    {
        return Some(format!("{}, which is down", node_name(state, target)));
    }
    let group = state.groups.get(&step.group)?;
    (!report.has_majority(group)).then(|| format!("a majority of group {}", step.group))
}

/// What a move has yet to copy.
fn bytes_left(report: &ClusterReport, step: &Step, copy: &Move) -> u64 {
    match step.state() {
        step::State::Waiting => copy.bytes,
        step::State::Running => {
            let mut replicas = report.replicas(GroupId(step.group));
            let new = replicas.find(|(node, _)| Some(node.0) == moves::target(copy));
            let arrived_bytes = new.map_or(0, |(_, replica)| replica.arrived_bytes);
            copy.bytes.saturating_sub(arrived_bytes)
        }
        step::State::Done => 0,
    }
}

fn describe_steps(state: &ClusterState, steps: &[Step]) -> Vec<v1::Step> {
    steps
        .iter()
        .map(|step| describe_step(state, step))
        .collect()
}

fn describe_step(state: &ClusterState, step: &Step) -> v1::Step {
    let name = |node: u64| node_name(state, NodeId(node));
    let group = step.group;
    let base = v1::Step {
        group,
        state: step.state().as_str_name().to_lowercase(),
        ..v1::Step::default()
    };
    match step.kind.clone() {
        Some(Kind::Cut(cut)) => {
            let new_range = cut.split.unwrap_or_default().id;
            v1::Step {
                kind: "split_range".to_owned(),
                summary: format!("cut range {new_range} off range {}", cut.range),
                partitions: vec![cut.range],
                ..base
            }
        }
        Some(Kind::Split(split)) => {
            let what = name_partitions(&split.partitions);
            v1::Step {
                kind: "split_group".to_owned(),
                summary: format!("split {what} off group {group} as group {}", split.child),
                partitions: split.partitions,
                ..base
            }
        }
        Some(Kind::Move(copy)) => {
            let what = format!("group {group} ({})", name_partitions(&copy.partitions));
            let source = moves::source(&copy);
            let target = moves::target(&copy);
            let from = source.map(name).unwrap_or_default();
            let to = target.map(name).unwrap_or_default();
            let summary = match (source, target) {
                (None, _) => format!("copy {what} to {to}"),
                (_, None) => format!("drop {what} from {from}"),
                _ => format!("move {what} from {from} to {to}"),
            };
            v1::Step {
                kind: "move".to_owned(),
                summary,
                partitions: copy.partitions,
                from,
                to,
                bytes: copy.bytes,
                ..base
            }
        }
        Some(Kind::Lead(node)) => v1::Step {
            kind: "lead".to_owned(),
            summary: format!("let {} lead group {group}", name(node)),
            to: name(node),
            ..base
        },
        None => v1::Step {
            kind: "unknown".to_owned(),
            summary: "a step of a newer release".to_owned(),
            ..base
        },
    }
}

fn name_partitions(ids: &[u32]) -> String {
    match ids {
        [id] => format!("partition {id}"),
        _ => format!("{} partitions", ids.len()),
    }
}
