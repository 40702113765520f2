//! A withy cluster with default settings, unless flags are given.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use tempfile::TempDir;
use withy_client::{Client, open_channel};
use withy_proto::v1::BatchGetRequest;
use withy_proto::v1::kv_client::KvClient;

use super::{Process, Result, wait_for};

pub struct Node {
    pub name: String,
    pub address: String,
    http: String,
    pub process: Process,
}

pub struct Withy {
    pub nodes: Vec<Node>,
    binary: PathBuf,
    flags: Vec<String>,
    folder: TempDir,
}

impl Withy {
    /// Returns once the cluster is healthy and its leaders are spread.
    pub async fn start(binary: &Path, nodes: usize) -> Result<Self> {
        Self::start_with(binary, nodes, &[]).await
    }

    /// Every node gets these flags of `withy start`, those added later too.
    pub async fn start_with(binary: &Path, nodes: usize, flags: &[&str]) -> Result<Self> {
        let flags = flags.iter().map(|&flag| flag.to_owned()).collect();
        let folder = TempDir::with_prefix("withy-bench-")?;
        let mut cluster = Self {
            nodes: Vec::new(),
            binary: binary.to_owned(),
            flags,
            folder,
        };
        for _ in 0..nodes {
            cluster.add_node().await?;
        }
        cluster.wait_for_leaders().await?;
        Ok(cluster)
    }

    pub async fn add_node(&mut self) -> Result<()> {
        let node = self.launch(self.nodes.len(), "127.0.0.1:0").await?;
        self.nodes.push(node);
        Ok(())
    }

    /// Kills a node, and returns once it has started again and has answered a get.
    pub async fn restart(&mut self, index: usize) -> Result<()> {
        self.nodes[index].process.kill();
        self.nodes[index] = self.launch(index, &self.nodes[index].address).await?;
        let kv = KvClient::new(open_channel(&self.nodes[index].address, None)?);
        let get = BatchGetRequest {
            keys: vec![b"any".into()],
            ..BatchGetRequest::default()
        };
        wait_for("a node to answer", async || {
            Ok(kv.clone().batch_get(get.clone()).await.ok().map(drop))
        })
        .await
    }

    async fn launch(&self, index: usize, address: &str) -> Result<Node> {
        let label = format!("node-{}", index + 1);
        let mut command = Command::new(&self.binary);
        command.args([
            "start",
            "--listen",
            address,
            "--http",
            "127.0.0.1:0",
            "--output",
            "json",
            "--data-dir",
        ]);
        command.arg(self.folder().join(&label)).args(&self.flags);
        if let Some(founder) = self.nodes.first() {
            command.arg("--join").arg(&founder.address);
        }
        let mut process = Process::spawn(&mut command, self.folder(), &label)?;
        let report = process.report().await?;
        let text = |field: &str| {
            report[field]
                .as_str()
                .map(str::to_owned)
                .ok_or(format!("{label} gave no {field}"))
        };
        Ok(Node {
            name: text("name")?,
            address: text("address")?,
            http: text("http")?,
            process,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// What all nodes have on disk, their logs included.
    pub fn disk_bytes(&self) -> u64 {
        disk_bytes(self.folder())
    }

    pub fn processes(&self) -> Vec<&Process> {
        self.nodes.iter().map(|node| &node.process).collect()
    }

    pub fn cpu_times(&self) -> Result<Vec<Duration>> {
        self.nodes
            .iter()
            .map(|node| node.process.cpu_time())
            .collect()
    }

    /// The sum of a metric over all nodes and labels.
    pub async fn total_of(&self, metric: &str) -> Result<f64> {
        let web = reqwest::Client::builder().no_proxy().build()?;
        let mut samples = Vec::new();
        for node in &self.nodes {
            let url = format!("http://{}/metrics", node.http);
            let response = web.get(url).send().await?.error_for_status()?;
            let page = response.text().await?;
            let lines = page.lines().filter(|it| it.starts_with(metric));
            for (_, value) in lines.filter_map(|it| it.rsplit_once(' ')) {
                samples.push(value.parse::<f64>()?);
            }
        }
        samples
            .into_iter()
            .reduce(|a, b| a + b)
            .ok_or_else(|| format!("no node has the metric {metric}").into())
    }

    /// Waits until the cluster is healthy, and every node leads a group if there are enough.
    pub async fn wait_for_leaders(&mut self) -> Result<()> {
        let client = self.client().await?;
        wait_for("withy to be healthy with its leaders spread", async || {
            for node in &mut self.nodes {
                node.process.has_ended()?;
            }
            let Ok(status) = client.status().await else {
                return Ok(None);
            };
            let leading = status.nodes.iter().filter(|node| node.leaders > 0).count();
            let partitions = client.partitions().await.unwrap_or_default();
            let groups: BTreeSet<_> = partitions.iter().map(|it| it.group).collect();
            let is_spread = !groups.is_empty() && leading >= groups.len().min(self.nodes.len());
            Ok((status.healthy && is_spread).then_some(()))
        })
        .await
    }

    pub async fn client(&self) -> Result<Client> {
        Ok(Client::connect(self.nodes.iter().map(|node| node.address.as_str())).await?)
    }

    /// Runs a command of `withy` against this cluster, and returns its JSON report.
    pub async fn command(&self, arguments: &[&str]) -> Result<serde_json::Value> {
        let endpoints: Vec<_> = self
            .nodes
            .iter()
            .map(|node| node.address.as_str())
            .collect();
        let mut command = Command::new(&self.binary);
        command
            .args(["--output", "json", "--endpoints"])
            .arg(endpoints.join(","))
            .args(arguments);
        Process::spawn(&mut command, self.folder.path(), "command")?
            .finish()
            .await
    }
}

/// The blocks in use, since files may be sparse. A file that compaction removes meanwhile counts as
/// nothing.
fn disk_bytes(path: &Path) -> u64 {
    use std::os::unix::fs::MetadataExt;
    match std::fs::read_dir(path) {
        Ok(entries) => entries
            .flatten()
            .map(|entry| disk_bytes(&entry.path()))
            .sum(),
        Err(_) => path.metadata().map_or(0, |it| it.blocks() * 512),
    }
}
