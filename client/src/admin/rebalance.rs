//! Rebalancing: plans that even out the nodes, and the job that runs one. A cluster runs one job at
//! a time.

use withy_model::Result;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::optional::unless_empty;
use crate::connection::{Connection, method, new_request_id};

/// The steps that would give each node its fair share. Sizes leave replicated tables out.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Plan {
    /// Names the plan to [`Client::apply_rebalance`](crate::Client::apply_rebalance).
    pub id: String,
    /// The bytes of all replicas now.
    pub total_bytes: u64,
    /// The bytes that the steps copy.
    pub moved_bytes: u64,
    /// The sum of the nodes' shortfalls from their fair shares.
    pub minimum_bytes: u64,
    /// What the steps copy, as a share of all replica bytes. If the cluster is nearly empty, it is
    /// a share of all replicas of partitions.
    pub moved_fraction: f64,
    /// The least that would have to be copied, as a share of the same.
    pub minimum_fraction: f64,
    /// What the plan cannot fix, and why, for people.
    pub notes: Vec<String>,
    /// One for each node, in order of joining.
    pub shares: Vec<Share>,
    /// Empty if nothing is to be done.
    pub steps: Vec<Step>,
}

/// What one node holds before and after a plan.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Share {
    pub node: String,
    pub bytes_before: u64,
    pub bytes_after: u64,
    /// Its part of all bytes by weight, capped at one copy of everything, by the zones and by its
    /// disk.
    pub fair_bytes: u64,
    pub partitions_before: u32,
    pub partitions_after: u32,
}

/// One step of a plan or of a job.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Step {
    /// `split_range`, `split_group`, `move` or `lead`. Later releases may add kinds.
    pub kind: String,
    pub group: u64,
    /// The range that is cut, the partitions that go to a new group, or those that move.
    pub partitions: Vec<u32>,
    /// The node that loses a replica.
    pub from: Option<String>,
    /// The node that gets a replica or the lead.
    pub to: Option<String>,
    /// What a move copies.
    pub bytes: u64,
    /// `waiting`, `running` or `done`.
    pub state: String,
    /// The step in one line, for people.
    pub summary: String,
}

/// The rebalance job that runs, or else the last one.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Rebalance {
    /// `idle`, `running`, `paused` or `failed`.
    pub state: String,
    pub moves_done: u32,
    /// It changes if the job has to plan again.
    pub moves_total: u32,
    pub bytes_left: u64,
    pub bytes_total: u64,
    /// What all moves together may copy in a second; 0 means no limit.
    pub rate_bytes: u64,
    /// Whether the cluster starts jobs by itself.
    pub auto: bool,
    /// Why the job failed, or what it waits for, for people.
    pub problem: Option<String>,
    pub steps: Vec<Step>,
}

pub(crate) async fn plan(connection: &Connection) -> Result<Plan> {
    let request = v1::PlanRebalanceRequest {};
    let it = connection
        .read(request, method!(ClusterClient::plan_rebalance))
        .await?;
    Ok(Plan {
        id: it.id,
        total_bytes: it.total_bytes,
        moved_bytes: it.moved_bytes,
        minimum_bytes: it.minimum_bytes,
        moved_fraction: it.moved_fraction,
        minimum_fraction: it.minimum_fraction,
        notes: it.notes,
        shares: it.shares.into_iter().map(share_from).collect(),
        steps: it.steps.into_iter().map(step_from).collect(),
    })
}

pub(crate) async fn apply(
    connection: &Connection,
    plan_id: Option<&str>,
    rate_bytes: Option<u64>,
) -> Result<Rebalance> {
    let plan_id = plan_id.unwrap_or_default().to_owned();
    let request = v1::ApplyRebalanceRequest {
        plan_id,
        rate_bytes,
        request_id: new_request_id(),
    };
    let job = connection
        .write(request, method!(ClusterClient::apply_rebalance))
        .await?;
    Ok(job_from(job))
}

pub(crate) async fn status(connection: &Connection) -> Result<Rebalance> {
    let request = v1::GetRebalanceRequest {};
    let job = connection
        .read(request, method!(ClusterClient::get_rebalance))
        .await?;
    Ok(job_from(job))
}

pub(crate) async fn pause(connection: &Connection) -> Result<Rebalance> {
    let request = v1::PauseRebalanceRequest {
        request_id: new_request_id(),
    };
    let job = connection
        .write(request, method!(ClusterClient::pause_rebalance))
        .await?;
    Ok(job_from(job))
}

pub(crate) async fn resume(connection: &Connection, rate_bytes: Option<u64>) -> Result<Rebalance> {
    let request = v1::ResumeRebalanceRequest {
        rate_bytes,
        request_id: new_request_id(),
    };
    let job = connection
        .write(request, method!(ClusterClient::resume_rebalance))
        .await?;
    Ok(job_from(job))
}

pub(crate) async fn cancel(connection: &Connection) -> Result<Rebalance> {
    let request = v1::CancelRebalanceRequest {
        request_id: new_request_id(),
    };
    let job = connection
        .write(request, method!(ClusterClient::cancel_rebalance))
        .await?;
    Ok(job_from(job))
}

fn share_from(it: v1::Share) -> Share {
    Share {
        node: it.node,
        bytes_before: it.bytes_before,
        bytes_after: it.bytes_after,
        fair_bytes: it.fair_bytes,
        partitions_before: it.partitions_before,
        partitions_after: it.partitions_after,
    }
}

fn step_from(it: v1::Step) -> Step {
    Step {
        kind: it.kind,
        group: it.group,
        partitions: it.partitions,
        from: unless_empty(it.from),
        to: unless_empty(it.to),
        bytes: it.bytes,
        state: it.state,
        summary: it.summary,
    }
}

pub(super) fn job_from(it: v1::Rebalance) -> Rebalance {
    Rebalance {
        state: it.state,
        moves_done: it.moves_done,
        moves_total: it.moves_total,
        bytes_left: it.bytes_left,
        bytes_total: it.bytes_total,
        rate_bytes: it.rate_bytes,
        auto: it.auto,
        problem: unless_empty(it.problem),
        steps: it.steps.into_iter().map(step_from).collect(),
    }
}
