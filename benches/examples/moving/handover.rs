//! One node hands everything to another, with no rate limit: a cluster with one replica drains its
//! first node.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use withy_client::{Client, NodeStatus, open_channel};
use withy_model::GroupId;
use withy_proto::v1::cluster_client::ClusterClient;
use withy_proto::v1::{GetLayoutRequest, Layout};

use crate::cluster::memory::{Usage, watch};
use crate::cluster::rest;
use crate::cluster::{Result, Withy, wait_for};
use crate::rows;

pub struct Handover {
    /// From the request to drain until every new replica votes.
    pub time: Duration,
    pub largest_group_bytes: u64,
    pub sender: Usage,
    pub receiver: Usage,
}

/// `flags` are those of `withy start`.
pub async fn measure(binary: &Path, count: u64, flags: &[&str]) -> Result<Handover> {
    let mut all_flags = vec!["--replicas", "1"];
    all_flags.extend_from_slice(flags);
    let mut withy = Withy::start_with(binary, 1, &all_flags).await?;
    rows::load(&withy.client().await?, count).await?;
    withy.add_node().await?;
    let client = withy.client().await?;
    rest::wait(&mut withy).await?;
    let largest_group_bytes = largest_group_bytes(&client).await?;

    eprintln!("moving them");
    let [from, to] = both_nodes(&client).await?;
    let moving = watch(&withy.nodes[0].process, drain(&client, &from, &to));
    let ((time, sender), receiver) = watch(&withy.nodes[1].process, moving).await?;

    let drained = wait_for("the first node to be empty", async || {
        let [first, second] = both_nodes(&client).await?;
        Ok(first.drained.then_some(second))
    });
    let received = drained.await?.bytes_received - to.bytes_received;
    if received < from.bytes {
        return Err(format!(
            "the first node held {} bytes, but the second received {received}",
            from.bytes
        )
        .into());
    }
    rows::check(&client, count).await?;
    Ok(Handover {
        time,
        largest_group_bytes,
        sender,
        receiver,
    })
}

async fn both_nodes(client: &Client) -> Result<[NodeStatus; 2]> {
    let nodes = client.status().await?.nodes;
    <[NodeStatus; 2]>::try_from(nodes).map_err(|_| "the cluster does not have two nodes".into())
}

async fn largest_group_bytes(client: &Client) -> Result<u64> {
    let mut groups: BTreeMap<u64, u64> = BTreeMap::new();
    for partition in client.partitions().await? {
        *groups.entry(partition.group).or_default() += partition.bytes;
    }
    Ok(groups.into_values().max().unwrap_or(0))
}

/// A drain starts at the default rate, so the limit is lifted as soon as its job runs. The time
/// includes that.
async fn drain(client: &Client, from: &NodeStatus, to: &NodeStatus) -> Result<Duration> {
    let mut service = ClusterClient::new(open_channel(&to.address, None)?);
    let began = Instant::now();
    client.drain_node(&from.name).await?;
    wait_for("every new replica to vote", async || {
        let layout = service.get_layout(GetLayoutRequest {}).await?.into_inner();
        if votes_in_every_group(&layout, to.id) {
            return Ok(Some(began.elapsed()));
        }
        let job = client.rebalance_status().await?;
        if job.state == "failed" {
            return Err(format!("the drain failed: {}", job.problem.unwrap_or_default()).into());
        }
        if job.state == "running" && job.rate_bytes != 0 {
            client.resume_rebalance(Some(0)).await?;
        }
        Ok(None)
    })
    .await
}

fn votes_in_every_group(layout: &Layout, node: u64) -> bool {
    let mut groups = layout
        .groups
        .iter()
        .filter(|it| !GroupId(it.group).is_everywhere());
    groups.all(|group| {
        group
            .members
            .iter()
            .any(|member| member.node == node && member.voter)
    })
}
