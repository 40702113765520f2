//! Reading where groups are placed and what nodes hold, and waiting until the cluster is quiescent:
//! healthy, with no job running and nothing left over from a move.

use std::fs;

use tonic::transport::Channel;
use withy_client::open_channel;
use withy_model::GroupId;
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::wait::Probe;
use super::{Cluster, ensure, eventually};

/// The status and the lookup table, both from one node.
#[derive(Debug)]
pub struct ClusterView {
    pub status: v1::Status,
    pub layout: v1::Layout,
}

impl ClusterView {
    #[track_caller]
    pub fn node(&self, name: &str) -> &v1::NodeStatus {
        self.status
            .nodes
            .iter()
            .find(|node| node.name == name)
            .expect("the status names the node")
    }

    pub fn names(&self) -> Vec<&str> {
        self.status
            .nodes
            .iter()
            .map(|node| node.name.as_str())
            .collect()
    }

    /// The bytes of all replicas.
    pub fn bytes(&self) -> u64 {
        self.status.nodes.iter().map(|node| node.bytes).sum()
    }

    /// The groups that own partitions.
    pub fn data_groups(&self) -> Vec<u64> {
        self.layout
            .groups
            .iter()
            .map(|it| it.group)
            .filter(|&id| !GroupId(id).is_everywhere())
            .collect()
    }

    pub fn group_of(&self, partition: u32) -> u64 {
        let owners = self.layout.groups.iter().filter(|group| {
            group.buckets.contains(&partition)
                || group.ranges.iter().any(|range| range.id == partition)
        });
        owners
            .max_by_key(|group| group.epoch)
            .expect("a group owns the partition")
            .group
    }

    /// The names of the nodes that vote in a group, sorted.
    pub fn voters(&self, group: u64) -> Vec<&str> {
        let members = self
            .layout
            .groups
            .iter()
            .filter(|it| it.group == group)
            .flat_map(|it| &it.members);
        let voters: Vec<u64> = members
            .filter(|member| member.voter)
            .map(|member| member.node)
            .collect();
        let nodes = self
            .status
            .nodes
            .iter()
            .filter(|node| voters.contains(&node.id));
        let mut names: Vec<&str> = nodes.map(|node| node.name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// The voters of a partition's group.
    pub fn holders(&self, partition: u32) -> Vec<&str> {
        self.voters(self.group_of(partition))
    }

    /// The name of the node that runs the controller, and so the jobs: the meta group's leader, if
    /// it is known.
    pub fn controller(&self) -> Option<&str> {
        let id = *self.layout.leaders.get(&GroupId::META.0)?;
        self.status
            .nodes
            .iter()
            .find(|node| node.id == id)
            .map(|node| node.name.as_str())
    }

    /// Checks that each node is within a tenth of its fair share. `weights` are in the order of
    /// joining.
    #[track_caller]
    pub fn assert_shares(&self, weights: &[f64], measure: fn(&v1::NodeStatus) -> u64) {
        let held: Vec<f64> = self
            .status
            .nodes
            .iter()
            .map(|node| measure(node) as f64)
            .collect();
        let unit = held.iter().sum::<f64>() / weights.iter().sum::<f64>();
        assert!(
            unit > 0.0 && held.len() == weights.len(),
            "{:?} hold {held:?}",
            self.names()
        );
        let is_fair = held
            .iter()
            .zip(weights)
            .all(|(held, weight)| (held - weight * unit).abs() <= weight * unit / 10.0);
        assert!(
            is_fair,
            "{:?} hold {held:?}, and their weights are {weights:?}",
            self.names()
        );
    }
}

impl Cluster {
    /// The answer of the first running node that gives one.
    async fn ask<T>(&self, question: impl AsyncFn(ClusterClient<Channel>) -> Probe<T>) -> Probe<T> {
        let mut answer: Probe<T> = Err("no node runs".into());
        for node in self.nodes.iter().filter(|node| node.is_running()) {
            answer = question(ClusterClient::new(open_channel(&node.address, None)?)).await;
            if answer.is_ok() {
                break;
            }
        }
        answer
    }

    async fn try_view(&self) -> Probe<ClusterView> {
        self.ask(
            async |mut service: ClusterClient<Channel>| -> Probe<ClusterView> {
                // The status comes first, since it brings the node's lookup table up to date.
                let status = service
                    .get_status(v1::GetStatusRequest {})
                    .await?
                    .into_inner();
                let layout = service
                    .get_layout(v1::GetLayoutRequest {})
                    .await?
                    .into_inner();
                Ok(ClusterView { status, layout })
            },
        )
        .await
    }

    async fn try_job(&self) -> Probe<v1::Rebalance> {
        self.ask(
            async |mut service: ClusterClient<Channel>| -> Probe<v1::Rebalance> {
                Ok(service
                    .get_rebalance(v1::GetRebalanceRequest {})
                    .await?
                    .into_inner())
            },
        )
        .await
    }

    pub async fn view(&self) -> ClusterView {
        self.view_where("a node answers", |_| true).await
    }

    /// Waits for a view of which `holds` is true.
    pub async fn view_where(
        &self,
        what: &str,
        holds: impl Fn(&ClusterView) -> bool,
    ) -> ClusterView {
        eventually(what, async || {
            let view = self.try_view().await?;
            ensure(holds(&view), &view.status)?;
            Ok(view)
        })
        .await
    }

    /// Waits until the current rebalance job, or else the last one, is in `state`.
    pub async fn job_is(&self, state: &str) -> v1::Rebalance {
        eventually(&format!("the job is {state}"), async || {
            let job = self.try_job().await?;
            ensure(job.state == state, &job)?;
            Ok(job)
        })
        .await
    }

    /// Waits until no job runs, the cluster is healthy, and no move has left anything behind.
    pub async fn quiescent(&self) -> ClusterView {
        self.quiescent_where("the cluster is at rest", |_| true)
            .await
    }

    /// As [`quiescent`](Self::quiescent), and `holds` is true as well.
    pub async fn quiescent_where(
        &self,
        what: &str,
        holds: impl Fn(&ClusterView) -> bool,
    ) -> ClusterView {
        eventually(what, async || {
            let job = self.try_job().await?;
            ensure(job.state != "running", &job)?;
            let view = self.try_view().await?;
            ensure(view.status.healthy && holds(&view), (&view.status, &job))?;
            self.ensure_no_leftovers(&view)?;
            Ok(view)
        })
        .await
    }

    /// Fails if a move has left a learner, a stray replica or a Raft snapshot file.
    fn ensure_no_leftovers(&self, view: &ClusterView) -> Probe<()> {
        let groups = &view.layout.groups;
        for group in groups
            .iter()
            .filter(|it| !GroupId(it.group).is_everywhere())
        {
            ensure(
                group.members.iter().all(|member| member.voter),
                ("a learner", group),
            )?;
        }
        for node in self.nodes.iter().filter(|node| node.is_running()) {
            let status = view
                .status
                .nodes
                .iter()
                .find(|it| it.name == node.name)
                .ok_or("a node is not listed")?;
            let listed = groups
                .iter()
                .filter(|it| it.members.iter().any(|member| member.node == status.id))
                .count();
            ensure(
                status.replicas as usize == listed,
                format!("{listed} groups list {status:?}"),
            )?;
            let leftover = fs::read_dir(node.dir.join("snapshots"))?.next();
            ensure(leftover.is_none(), &leftover)?;
        }
        Ok(())
    }

    /// Waits until the replicas that are up have applied every write, judging by their sizes. Each
    /// node must hold all partitions or none.
    pub async fn copies_agree(&self) {
        self.view_where("all copies have the same size", |view| {
            let holders = view
                .status
                .nodes
                .iter()
                .filter(|node| node.state == "up" && node.partitions > 0);
            let sizes: Vec<u64> = holders.map(|node| node.bytes).collect();
            sizes.len() > 1 && sizes.iter().all(|&size| size > 0 && size == sizes[0])
        })
        .await;
    }
}
