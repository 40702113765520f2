//! A cluster of real processes in a temporary folder.
//!
//! Each cluster has a loopback address of its own, so no other test can take the port of a node
//! that is down.

use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use rustix::process::Signal;
use serde_json::Value as Json;
use tempfile::TempDir;
use tokio::process::Command;
use withy_client::{Client, Options, Status, TableClient, Value};

use super::binary::takes_groups;
use super::command::command_of;
use super::wait::PATIENCE;
use super::{Node, Output, binary, ensure, eventually};

/// The level (protocol version) that a cluster reaches once all its nodes run this release.
pub const LEVEL: u32 = 2;

/// The groups that a test's cluster is founded with, so that its requests cross groups.
const GROUPS: u32 = 6;

/// How a cluster is to be started.
pub struct Setup {
    nodes: usize,
    /// `None` leaves it to the founder's default.
    groups: Option<u32>,
    program: PathBuf,
    flags: Vec<String>,
    environment: Vec<(&'static str, String)>,
    is_secure: bool,
}

pub struct Cluster {
    /// Named `n0`, `n1` and so on. This field comes before `folder`, so that the nodes are killed
    /// before their files are removed.
    pub nodes: Vec<Node>,
    /// How many nodes ever joined, so that no name is used twice.
    joined: usize,
    setup: Setup,
    pub host: String,
    folder: TempDir,
}

impl Setup {
    pub fn nodes(nodes: usize) -> Self {
        Self {
            nodes,
            groups: takes_groups().then_some(GROUPS),
            program: binary().to_owned(),
            flags: Vec::new(),
            environment: Vec::new(),
            is_secure: false,
        }
    }

    /// A flag for the first start of every node. `HOST` in its value stands for the cluster's
    /// address.
    pub fn flag(mut self, name: &str, value: &str) -> Self {
        if name == "--partitions" {
            self.groups = self.groups.min(value.parse().ok());
        }
        self.flags.extend([name.to_owned(), value.to_owned()]);
        self
    }

    /// Gives every node a variable of the environment.
    pub fn variable(mut self, name: &'static str, value: &str) -> Self {
        self.environment.push((name, value.to_owned()));
        self
    }

    /// Founds the cluster as a user would, with one group for all partitions.
    pub fn one_group(self) -> Self {
        Self {
            groups: None,
            ..self
        }
    }

    pub fn engine(self, engine: &str) -> Self {
        self.flag("--engine", engine)
    }

    /// Sets the `withy` that the nodes run, with its own default of groups. Commands still use the
    /// one under test.
    pub fn program(self, program: &Path) -> Self {
        Self {
            program: program.to_owned(),
            groups: None,
            ..self
        }
    }

    /// Turns on TLS and tokens. Clients and commands then use the first admin token.
    pub fn secure(self) -> Self {
        Self {
            is_secure: true,
            ..self
        }
    }

    /// Turns on the fault hooks: a kill then loses whatever was not synced, and [`Node::begin`]
    /// works.
    pub fn faults(mut self) -> Self {
        self.environment.push(("WITHY_FAULTS", "1".to_owned()));
        self
    }

    /// As [`faults`](Self::faults), with a bug planted in every node.
    pub fn planted(mut self, bug: &str) -> Self {
        self.environment.push(("WITHY_FAULT_BUG", bug.to_owned()));
        self.faults()
    }

    /// As [`faults`](Self::faults), and each group's Raft log is compacted once it is past
    /// `limit_bytes`.
    pub fn small_log(mut self, limit_bytes: usize) -> Self {
        self.environment
            .push(("WITHY_FAULT_LOG_BYTES", limit_bytes.to_string()));
        self.faults()
    }

    /// Makes the cluster's folder and picks its address, but starts no node.
    pub fn prepare(self) -> Cluster {
        Cluster {
            nodes: Vec::new(),
            joined: 0,
            setup: self,
            host: unused_host(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// Starts the nodes, and returns once the cluster is healthy.
    pub async fn start(self) -> Cluster {
        let mut cluster = self.prepare();
        if cluster.setup.is_secure {
            let certs = cluster.create_certs("certs").await;
            cluster
                .setup
                .flags
                .extend(["--certs-dir".to_owned(), certs]);
        }
        while cluster.nodes.len() < cluster.setup.nodes {
            cluster.add_node(&[]).await;
        }
        cluster.healthy().await;
        cluster
    }
}

/// A loopback address made from the process id and a counter, so that concurrent tests get
/// different ones.
pub fn unused_host() -> String {
    static CLUSTERS: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    let cluster = CLUSTERS.fetch_add(1, Ordering::Relaxed);
    let host = format!(
        "127.{}.{}.{}",
        1 + process / 256 % 254,
        process % 256,
        1 + cluster % 254
    );
    // macOS has only the one loopback address.
    if TcpListener::bind((host.as_str(), 0)).is_ok() {
        host
    } else {
        "127.0.0.1".to_owned()
    }
}

impl Cluster {
    /// A node that is not started, and that the cluster does not keep track of.
    pub fn spare_node(&self, name: &str) -> Node {
        let mut node = Node::new(
            self.folder.path(),
            name,
            &self.host,
            self.setup.environment.clone(),
        );
        node.program.clone_from(&self.setup.program);
        node
    }

    /// Joins one more node, with `extra` flags, and returns its index.
    pub async fn add_node(&mut self, extra: &[&str]) -> usize {
        let mut node = self.spare_node(&format!("n{}", self.joined));
        self.joined += 1;
        let endpoints = self.endpoints().join(",");
        let given: Vec<_> = self
            .setup
            .flags
            .iter()
            .map(|flag| flag.replace("HOST", &self.host))
            .collect();
        let mut flags: Vec<&str> = given.iter().map(String::as_str).collect();
        flags.extend(extra);
        let groups = self.setup.groups.map(|count| count.to_string());
        if !self.nodes.is_empty() {
            flags.extend(["--join", endpoints.as_str()]);
        } else if let Some(count) = &groups {
            flags.extend(["--groups", count]);
        }
        node.start(&flags).await.unwrap();
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn index_of(&self, name: &str) -> usize {
        self.nodes
            .iter()
            .position(|node| node.name == name)
            .unwrap_or_else(|| panic!("no node is named {name}"))
    }

    /// Kills every node at as nearly one instant as can be.
    pub fn kill_all(&mut self) {
        self.nodes
            .iter()
            .filter(|node| node.is_running())
            .for_each(|node| node.signal(Signal::KILL));
        self.nodes.iter_mut().for_each(Node::kill);
    }

    /// Starts these nodes from their folders alone, and waits until they serve.
    pub async fn restart(&mut self, indexes: &[usize]) {
        for &index in indexes {
            self.nodes[index].launch(&[]);
        }
        for &index in indexes {
            self.nodes[index].serving().await.unwrap();
        }
    }

    /// Waits until the cluster is healthy, with every running node up.
    pub async fn healthy(&self) -> Status {
        let client = self.client().await;
        eventually("the cluster is healthy", async || {
            let status = client.status().await?;
            let is_up = |node: &Node| {
                status
                    .nodes
                    .iter()
                    .any(|it| it.address == node.address && it.state == "up")
            };
            ensure(
                status.healthy
                    && self
                        .nodes
                        .iter()
                        .filter(|node| node.is_running())
                        .all(is_up),
                &status,
            )?;
            Ok(status)
        })
        .await
    }

    /// Waits until the cluster has raised its level to `level`.
    pub async fn reaches_level(&self, level: u32) {
        let client = self.client().await;
        eventually(&format!("the cluster is at level {level}"), async || {
            let status = client.status().await?;
            ensure(status.level == level, &status)
        })
        .await;
    }

    /// The index of the node that leads the group of `key`.
    pub async fn leader_of(&self, table: &TableClient, key: Value) -> usize {
        eventually("a running node leads the key", async || {
            let leader = table
                .locate(vec![key.clone()])
                .await?
                .leader
                .ok_or("there is no leader")?;
            let index = self
                .nodes
                .iter()
                .position(|node| node.name == leader && node.is_running());
            Ok(index.ok_or("the leader is down")?)
        })
        .await
    }

    /// The addresses of all nodes, running or not.
    pub fn endpoints(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.address.clone()).collect()
    }

    /// A client whose time-out is long enough to outlast failovers.
    pub async fn client(&self) -> Client {
        self.client_with_timeout(PATIENCE).await
    }

    pub async fn client_with_timeout(&self, timeout: Duration) -> Client {
        let options = self
            .admin_token()
            .map_or_else(Options::default, |token| self.options(&token));
        let options = options.timeout(timeout);
        eventually("a client connects", async || {
            Ok(Client::connect_with(self.endpoints(), options.clone()).await?)
        })
        .await
    }

    /// The path of `name` in the cluster's folder, which is where commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The command `withy LINE`, aimed at this cluster and run in its folder.
    pub fn command(&self, line: &str) -> Command {
        self.command_with(binary(), line)
    }

    /// As [`command`](Self::command), for any program that is a client of the cluster.
    pub fn command_with(&self, program: &Path, line: &str) -> Command {
        println!("$ {} {line}", program.file_name().unwrap().display());
        let mut command = command_of(program, line);
        command
            .env("WITHY_ENDPOINTS", self.endpoints().join(","))
            .current_dir(self.folder.path());
        if let Some(token) = self.admin_token() {
            command
                .env("WITHY_CA_CERT", self.ca_cert())
                .env("WITHY_TOKEN", token);
        }
        command
    }

    pub async fn run(&self, line: &str) -> Output {
        self.run_with_input(line, b"").await
    }

    pub async fn run_with_input(&self, line: &str, input: &[u8]) -> Output {
        Output::of(self.command(line).spawn().unwrap(), input).await
    }

    /// The one JSON object that a command prints. It must succeed.
    pub async fn report(&self, line: &str) -> Json {
        self.run(&format!("--output json {line}"))
            .await
            .exits(0)
            .report()
    }

    /// The JSON rows that a command prints. It must succeed.
    pub async fn rows(&self, line: &str) -> Vec<Json> {
        self.run(&format!("--output json {line}"))
            .await
            .exits(0)
            .rows()
    }
}
