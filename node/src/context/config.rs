//! The settings that a node is started with, and the checks of their values.
//!
//! Commands that change one of them later use the same checks.

use std::path::PathBuf;
use std::time::Duration;

use withy_model::{Error, Result, limits};
use withy_store::EngineKind;

use super::folder::IDENTITY;

/// The settings of `withy start`. `None` means what the folder remembers, or else the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    pub data_dir: PathBuf,
    /// 127.0.0.1:7440 by default. Port 0 takes a free port.
    pub listen: Option<String>,
    /// Where others reach the node, if not at `listen`.
    pub advertise: Option<String>,
    /// Any nodes of the cluster. A node that is given some never founds a cluster.
    pub join: Vec<String>,
    pub name: Option<String>,
    /// The copies of each partition; 3 by default. The founder sets it.
    pub replicas: Option<u32>,
    /// The hash partitions; 256 by default. The founder sets it for good.
    pub partitions: Option<u32>,
    /// The Raft groups that hold partitions at first; 1 by default. The founder sets it, and groups
    /// split later as they need to.
    pub groups: Option<u32>,
    pub engine: Option<EngineKind>,
    /// What caches, write buffers, queries and requests share; 2 GiB by default.
    pub memory_bytes: u64,
    /// Allows an address that other machines can reach, although nothing is encrypted and no caller
    /// is checked.
    pub insecure: bool,
    /// Holds `ca.crt`, `node.crt` and `node.key`. With it the node takes only TLS, and clients need
    /// tokens. `off` makes the folder forget it.
    pub certs_dir: Option<PathBuf>,
    /// A separate address for calls between nodes. `off` makes the folder forget it.
    pub peer_listen: Option<String>,
    /// Where to serve metrics, probes and the status page. `off` makes the folder forget it.
    pub http: Option<String>,
    /// The rack or site. Copies of a partition are spread over zones. It counts when the node first
    /// joins.
    pub zone: Option<String>,
    /// Its share of the data is in proportion to this; 1 by default. It counts when the node first
    /// joins.
    pub weight: Option<f64>,
    /// The node holds no partitions until another is lost. It counts when the node first joins.
    pub standby: bool,
    /// How long another node may be down before its replicas are rebuilt elsewhere; 5 minutes by
    /// default.
    pub repair_after: Option<Duration>,
    /// The size past which a range that this node leads is cut in two; 64 MiB by default.
    pub range_bytes: Option<u64>,
}

pub(crate) const DEFAULT_PARTITIONS: u32 = 256;
const MOST_FIRST_GROUPS: u32 = DEFAULT_PARTITIONS;
const MOST_REPLICAS: u32 = 9;
const LEAST_MEMORY_BYTES: u64 = 64 << 20;
const LEAST_RANGE_BYTES: u64 = 1 << 10;
const LEAST_REPAIR_AFTER: Duration = Duration::from_secs(1);

impl Config {
    pub fn new(data_dir: impl Into<PathBuf>) -> Self {
        Self {
            data_dir: data_dir.into(),
            listen: None,
            advertise: None,
            join: Vec::new(),
            name: None,
            replicas: None,
            partitions: None,
            groups: None,
            engine: None,
            memory_bytes: 2 << 30,
            insecure: false,
            certs_dir: None,
            peer_listen: None,
            http: None,
            zone: None,
            weight: None,
            standby: false,
            repair_after: None,
            range_bytes: None,
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if let Some(count) = self.replicas {
            check_replicas(count)?;
        }
        if let Some(weight) = self.weight {
            check_weight(weight)?;
        }
        if let Some(zone) = &self.zone {
            check_label("a node's zone", zone)?;
        }
        if self.standby && self.join.is_empty() && !self.data_dir.join(IDENTITY).exists() {
            return Err(Error::invalid(
                "a standby cannot found a cluster; give it --join",
            ));
        }
        if self
            .range_bytes
            .is_some_and(|bytes| bytes < LEAST_RANGE_BYTES)
        {
            return Err(Error::invalid("--range-size must be at least 1 KiB"));
        }
        if self
            .repair_after
            .is_some_and(|time| time < LEAST_REPAIR_AFTER)
        {
            return Err(Error::invalid("--repair-after must be at least 1s"));
        }
        if let Some(count) = self.partitions
            && !(1..=limits::HASH_PARTITIONS).contains(&count)
        {
            return Err(Error::invalid(format!(
                "--partitions must be from 1 to {}",
                limits::HASH_PARTITIONS
            )));
        }
        if let Some(count) = self.groups
            && !(1..=MOST_FIRST_GROUPS.min(self.partitions.unwrap_or(u32::MAX))).contains(&count)
        {
            return Err(Error::invalid(format!(
                "--groups must be from 1 to {MOST_FIRST_GROUPS}, and no more than --partitions"
            )));
        }
        if self.memory_bytes < LEAST_MEMORY_BYTES {
            return Err(Error::invalid("--memory must be at least 64 MiB"));
        }
        if let Some(name) = &self.name {
            check_label("a node's name", name)?;
        }
        for address in self.join.iter().chain(&self.advertise) {
            // A channel connects only when it is used, so this checks just the address's form.
            withy_client::open_channel(address, None)?;
        }
        Ok(())
    }
}

/// Returns `count` if it is a valid number of replicas.
pub(crate) fn check_replicas(count: u32) -> Result<u32> {
    if !(1..=MOST_REPLICAS).contains(&count) {
        return Err(Error::invalid(format!(
            "--replicas must be from 1 to {MOST_REPLICAS}"
        )));
    }
    Ok(count)
}

pub(crate) fn check_weight(weight: f64) -> Result<()> {
    if !(0.001..=1000.0).contains(&weight) {
        return Err(Error::invalid("--weight must be from 0.001 to 1000"));
    }
    Ok(())
}

/// Checks the name of a node, a zone or a token. It has no comma, since commands take lists of
/// names with commas between them.
pub(crate) fn check_label(what: &str, label: &str) -> Result<()> {
    let limit = limits::NAME_BYTES;
    let is_forbidden = |c: char| c == ',' || c.is_whitespace() || c.is_control();
    if label.is_empty() || label.len() > limit || label.contains(is_forbidden) {
        return Err(Error::invalid(format!(
            "{what} has 1 to {limit} bytes, with no comma and no space"
        )));
    }
    Ok(())
}
