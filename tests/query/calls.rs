//! Runs queries by plain gRPC, so that the test picks the coordinator and no client retries them,
//! and reads what resources queries hold on each node.

use tokio::task::JoinHandle;
use tokio::time::timeout;
use tonic::Status;
use tonic::transport::Channel;
use withy_client::Value;
use withy_proto::v1::{self, query_client::QueryClient};

use super::answer::line;
use crate::harness::{Cluster, Node, PATIENCE, ensure, eventually};

/// A statement that runs in the background. Dropping it cancels the query.
pub struct Call(JoinHandle<Result<(Vec<String>, v1::QueryStats), Status>>);

impl Call {
    /// Its joins are under the strategy `repartition`, so that the nodes depend on one another.
    pub async fn start(coordinator: &Node, statement: &str) -> Self {
        let request = v1::SqlRequest {
            sql: statement.to_owned(),
            strategy: v1::Strategy::Repartition.into(),
            format: v1::ResultFormat::CompactRows.into(),
            ..Default::default()
        };
        Self(tokio::spawn(read(coordinator.queries().await, request)))
    }

    /// The lines and the stats. It must succeed.
    pub async fn finish(mut self) -> (Vec<String>, v1::QueryStats) {
        timeout(PATIENCE, &mut self.0)
            .await
            .expect("the query ends")
            .unwrap()
            .unwrap()
    }

    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn read(
    mut service: QueryClient<Channel>,
    request: v1::SqlRequest,
) -> Result<(Vec<String>, v1::QueryStats), Status> {
    let mut messages = service.sql(request).await?.into_inner();
    let mut lines = Vec::new();
    let mut stats = None;
    while let Some(message) = messages.message().await? {
        for row in message.rows {
            let values: Vec<Value> = row
                .values
                .into_iter()
                .map(|value| Value::try_from(value).unwrap())
                .collect();
            lines.push(line(&values));
        }
        stats = message.stats;
    }
    Ok((lines, stats.expect("a result that ends well has stats")))
}

impl Node {
    pub async fn queries(&self) -> QueryClient<Channel> {
        QueryClient::new(self.channel().await)
    }

    pub async fn activity(&self) -> v1::Activity {
        self.queries()
            .await
            .get_activity(v1::GetActivityRequest {})
            .await
            .unwrap()
            .into_inner()
    }
}

impl Cluster {
    /// Waits until `holds` is true of what the nodes do, in their order. All must be up.
    pub async fn activity_where(
        &self,
        what: &str,
        holds: impl Fn(&[v1::Activity]) -> bool,
    ) -> Vec<v1::Activity> {
        eventually(what, async || {
            let mut all = Vec::new();
            for node in &self.nodes {
                all.push(node.activity().await);
            }
            ensure(holds(&all), &all)?;
            Ok(all)
        })
        .await
    }

    /// Waits until no node holds anything for a query.
    pub async fn idle(&self) -> Vec<v1::Activity> {
        let is_idle = |it: &v1::Activity| {
            (
                it.queries,
                it.running_tasks,
                it.queued_tasks,
                it.memory_bytes,
                it.spill_bytes,
            ) == (0, 0, 0, 0, 0)
        };
        self.activity_where("no query holds anything", |all| all.iter().all(is_idle))
            .await
    }

    /// The index of the node that coordinates the one query that runs.
    pub async fn coordinator(&self) -> usize {
        let is_one = |all: &[v1::Activity]| all.iter().map(|it| it.queries).sum::<u32>() == 1;
        let all = self.activity_where("one query runs", is_one).await;
        all.iter().position(|it| it.queries == 1).unwrap()
    }
}
