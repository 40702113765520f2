//! Waiting until a node is empty, or gone, and the job that emptied it is idle.

use std::time::{Duration, Instant};

use withy_client::{Client, NodeStatus, Rebalance};

use super::job::{Meter, unfinished};
use super::poll;
use crate::context::Context;
use crate::failure::Failure;
use crate::progress;

/// How long bad news must hold. The node that answers may not have heard of the drain yet.
const LAG: Duration = Duration::from_secs(2);

pub struct Drain<'a> {
    name: &'a str,
    /// Once the node is gone, another may take its name. `None` if it joined too lately to be listed.
    id: Option<u64>,
    remove: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Going,
    Done,
    Cancelled,
}

impl<'a> Drain<'a> {
    /// Finds the node. This comes before the drain starts, since an empty node may be gone at once.
    pub async fn of(client: &Client, name: &'a str, remove: bool) -> Result<Self, Failure> {
        let id = client.status().await?.nodes.iter().find(|node| node.name == name).map(|node| node.id);
        Ok(Self { name, id, remove })
    }

    pub async fn wait(&self, client: &Client, context: &Context) -> Result<(), Failure> {
        let bar = progress::bytes(&format!("draining {}", self.name), 0);
        let mut meter = Meter::new(&bar, context.output);
        let mut bad_since: Option<Instant> = None;
        let is_over = |(job, stage): &(Rebalance, Stage)| {
            meter.show(job);
            if job.state == "failed" || *stage == Stage::Cancelled {
                return bad_since.get_or_insert_with(Instant::now).elapsed() >= LAG;
            }
            bad_since = None;
            *stage == Stage::Done
        };
        let (job, stage) = poll(context, &bar, async || self.look(client).await, is_over).await?;
        match stage {
            Stage::Done => Ok(()),
            Stage::Going => Err(unfinished(&job)),
            Stage::Cancelled => {
                let message = format!("the drain of {} was cancelled", self.name);
                Err(Failure::Unfinished { reason: "DRAIN_CANCELLED", message })
            }
        }
    }

    async fn look(&self, client: &Client) -> Result<(Rebalance, Stage), Failure> {
        let job = client.rebalance_status().await?;
        // A status asks every node, so it is not fetched while it cannot end the wait.
        if job.state != "idle" {
            return Ok((job, Stage::Going));
        }
        let nodes = client.status().await?.nodes;
        let stage = match nodes.iter().find(|node| self.is_of(node)) {
            None => Stage::Done,
            Some(node) if node.drained && !self.remove => Stage::Done,
            Some(node) if matches!(node.state.as_str(), "up" | "standby") => Stage::Cancelled,
            Some(_) => Stage::Going,
        };
        Ok((job, stage))
    }

    fn is_of(&self, node: &NodeStatus) -> bool {
        self.id.map_or(node.name == self.name, |id| node.id == id)
    }
}
