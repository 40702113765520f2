//! The commands that many tests give to change a cluster, where a failure ends the test.

use serde_json::Value as Json;

use super::{Cluster, Node, Survey};

impl Cluster {
    /// Runs a fresh plan to its end.
    pub async fn rebalance(&self) -> Survey {
        self.run("rebalance apply --wait --rate 0").await.exits(0);
        self.settled().await
    }

    /// The moves of a fresh plan.
    pub async fn planned_moves(&self) -> Vec<Json> {
        self.report("rebalance plan").await["moves"].as_array().expect("a plan lists its moves").clone()
    }

    pub async fn move_partition(&self, id: u32, from: &str, to: &str) {
        self.run(&format!("partition move {id} --from {from} --to {to}")).await.exits(0);
    }

    /// Does not wait for the move.
    pub async fn begin_move(&self, id: u32, from: &str, to: &str) {
        self.run(&format!("partition move {id} --from {from} --to {to} --no-wait")).await.exits(0);
    }

    /// Removes a running node, checks that it ends well, and stops keeping track of it.
    pub async fn remove_node(&mut self, name: &str) -> Node {
        self.run(&format!("node remove {name} --wait")).await.exits(0);
        let index = self.index_of(name);
        let mut node = self.nodes.remove(index);
        node.exited().await.exits(0);
        node
    }

    /// `dead` is a list of names with commas between them.
    pub async fn recover(&self, dead: &str) -> Json {
        let recovery = self.report(&format!("cluster recover --dead {dead} --yes --timeout 90s")).await;
        assert_eq!(recovery["recovered"], true, "{recovery}");
        recovery
    }

    /// Checks that the answer to a command is no, for `reason`, and that its message holds `mention`.
    pub async fn refuses(&self, line: &str, reason: &str, mention: &str) {
        let error = self.run(&format!("--output json {line}")).await.exits(1).error();
        assert_eq!(error["reason"], reason, "{error}");
        assert!(error["message"].as_str().unwrap().contains(mention), "{error} does not mention {mention:?}");
    }
}
