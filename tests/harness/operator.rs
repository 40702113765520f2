//! Operator commands that many tests use to change a cluster. Each panics if its command fails.

use serde_json::Value as Json;

use super::{Cluster, ClusterView, Node};

impl Cluster {
    /// Runs a fresh plan to its end.
    pub async fn rebalance(&self) -> ClusterView {
        self.run("rebalance apply --wait --rate 0").await.exits(0);
        self.quiescent().await
    }

    /// The moves of a fresh plan.
    pub async fn planned_moves(&self) -> Vec<Json> {
        self.report("rebalance plan").await["moves"]
            .as_array()
            .expect("a plan lists its moves")
            .clone()
    }

    pub async fn move_partition(&self, id: u32, from: &str, to: &str) {
        self.run(&format!("partition move {id} --from {from} --to {to}"))
            .await
            .exits(0);
    }

    /// Starts a move, and does not wait for it.
    pub async fn begin_move(&self, id: u32, from: &str, to: &str) {
        self.run(&format!(
            "partition move {id} --from {from} --to {to} --no-wait"
        ))
        .await
        .exits(0);
    }

    /// Removes a running node, checks that it exits with status 0, and stops keeping track of it.
    pub async fn remove_node(&mut self, name: &str) -> Node {
        self.run(&format!("node remove {name} --wait"))
            .await
            .exits(0);
        let index = self.index_of(name);
        let mut node = self.nodes.remove(index);
        node.exited().await.exits(0);
        node
    }

    /// Runs `cluster recover`, and returns its report. `dead` is a comma-separated list of names.
    pub async fn recover(&self, dead: &str) -> Json {
        let recovery = self
            .report(&format!(
                "cluster recover --dead {dead} --yes --timeout 90s"
            ))
            .await;
        assert_eq!(recovery["recovered"], true, "{recovery}");
        recovery
    }

    /// Checks that a command exits with status 1 and `reason`, and that its message holds
    /// `mention`.
    pub async fn refuses(&self, line: &str, reason: &str, mention: &str) {
        let error = self
            .run(&format!("--output json {line}"))
            .await
            .exits(1)
            .error();
        assert_eq!(error["reason"], reason, "{error}");
        assert!(
            error["message"].as_str().unwrap().contains(mention),
            "{error} does not mention {mention:?}"
        );
    }
}
