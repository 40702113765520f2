//! A withy cluster with default settings, unless flags are given.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;
use withy_client::Client;

use super::{Process, Result, wait_for};

pub struct Node {
    pub name: String,
    pub address: String,
    pub process: Process,
}

pub struct Withy {
    pub nodes: Vec<Node>,
    binary: PathBuf,
    flags: Vec<String>,
    folder: TempDir,
}

impl Withy {
    /// Returns once the cluster has settled.
    pub async fn start(binary: &Path, nodes: usize) -> Result<Self> {
        Self::start_with(binary, nodes, &[]).await
    }

    /// Every node gets these flags of `withy start`, those added later too.
    pub async fn start_with(binary: &Path, nodes: usize, flags: &[&str]) -> Result<Self> {
        let flags = flags.iter().map(|&flag| flag.to_owned()).collect();
        let folder = TempDir::with_prefix("withy-bench-")?;
        let mut cluster = Self { nodes: Vec::new(), binary: binary.to_owned(), flags, folder };
        for _ in 0..nodes {
            cluster.add_node().await?;
        }
        cluster.settle().await?;
        Ok(cluster)
    }

    pub async fn add_node(&mut self) -> Result<()> {
        let label = format!("node-{}", self.nodes.len() + 1);
        let mut command = Command::new(&self.binary);
        command.args(["start", "--listen", "127.0.0.1:0", "--output", "json", "--data-dir"]);
        command.arg(self.folder.path().join(&label)).args(&self.flags);
        if let Some(founder) = self.nodes.first() {
            command.arg("--join").arg(&founder.address);
        }
        let mut process = Process::spawn(&mut command, self.folder.path(), &label)?;
        let report = process.report().await?;
        let text = |field: &str| report[field].as_str().map(str::to_owned).ok_or(format!("{label} gave no {field}"));
        self.nodes.push(Node { name: text("name")?, address: text("address")?, process });
        Ok(())
    }

    /// Waits until the cluster is healthy and every node leads a group.
    pub async fn settle(&mut self) -> Result<()> {
        let client = self.client().await?;
        wait_for("withy to be healthy with a leader on each node", async || {
            for node in &mut self.nodes {
                node.process.has_ended()?;
            }
            let Ok(status) = client.status().await else { return Ok(None) };
            let leading = status.nodes.iter().filter(|node| node.leaders > 0).count();
            Ok((status.healthy && leading == self.nodes.len()).then_some(()))
        })
        .await
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(self.nodes.iter().map(|node| node.address.as_str())).await?)
    }

    /// Runs a command of `withy` against this cluster, and returns its JSON report.
    pub async fn command(&self, arguments: &[&str]) -> Result<serde_json::Value> {
        let endpoints: Vec<_> = self.nodes.iter().map(|node| node.address.as_str()).collect();
        let mut command = Command::new(&self.binary);
        command.args(["--output", "json", "--endpoints"]).arg(endpoints.join(",")).args(arguments);
        Process::spawn(&mut command, self.folder.path(), "command")?.report().await
    }
}
