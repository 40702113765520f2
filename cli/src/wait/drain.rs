//! Waiting until a node is empty, or gone, and the job that emptied it is idle.

use std::time::{Duration, Instant};

use withy_client::{Client, NodeStatus, Rebalance};

use super::job::{JobProgress, unfinished};
use super::poll::poll;
use crate::exit::Failure;
use crate::flags::Context;
use crate::output::progress;

/// How long the job must look failed, or the drain cancelled, before that is believed. The node
/// that answers may not have heard of the drain yet.
const GRACE: Duration = Duration::from_secs(2);

/// The drain of one node, to be waited for.
pub struct Drain<'a> {
    name: &'a str,
    /// The node is followed by its id, since another may take its name once it is gone. `None` if
    /// it joined too recently to be listed.
    id: Option<u64>,
    /// Whether the wait goes on until the node has left the cluster.
    remove: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    Done,
    Cancelled,
}

impl<'a> Drain<'a> {
    /// Finds the node. This comes before the drain starts, since an empty node may be gone at once.
    pub async fn of(client: &Client, name: &'a str, remove: bool) -> Result<Self, Failure> {
        let nodes = client.status().await?.nodes;
        let found = nodes.iter().find(|node| node.name == name);
        let id = found.map(|node| node.id);
        Ok(Self { name, id, remove })
    }

    pub async fn wait(&self, client: &Client, context: &Context) -> Result<(), Failure> {
        let bar = progress::bytes(&format!("draining {}", self.name), 0);
        let mut shown = JobProgress::new(&bar, context.output);
        let mut bad_since: Option<Instant> = None;
        let is_over = |(job, stage): &(Rebalance, Stage)| {
            shown.show(job);
            if job.state == "failed" || *stage == Stage::Cancelled {
                return bad_since.get_or_insert_with(Instant::now).elapsed() >= GRACE;
            }
            bad_since = None;
            *stage == Stage::Done
        };
        let (job, stage) = poll(
            context,
            &bar,
            async || self.fetch_stage(client).await,
            is_over,
        )
        .await?;
        match stage {
            Stage::Done => Ok(()),
            Stage::Running => Err(unfinished(&job)),
            Stage::Cancelled => {
                let message = format!("the drain of {} was cancelled", self.name);
                Err(Failure::Unfinished {
                    reason: "DRAIN_CANCELLED",
                    message,
                })
            }
        }
    }

    async fn fetch_stage(&self, client: &Client) -> Result<(Rebalance, Stage), Failure> {
        let job = client.rebalance_status().await?;
        // The cluster's status costs a call to every node, so it is fetched only once the job is
        // idle.
        if job.state != "idle" {
            return Ok((job, Stage::Running));
        }
        let nodes = client.status().await?.nodes;
        let stage = match nodes.iter().find(|node| self.is_this_node(node)) {
            None => Stage::Done,
            Some(node) if node.drained && !self.remove => Stage::Done,
            Some(node) if matches!(node.state.as_str(), "up" | "standby") => Stage::Cancelled,
            Some(_) => Stage::Running,
        };
        Ok((job, stage))
    }

    fn is_this_node(&self, node: &NodeStatus) -> bool {
        self.id.map_or(node.name == self.name, |id| node.id == id)
    }
}
