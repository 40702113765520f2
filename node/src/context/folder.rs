//! The data folder: its lock, and `node.json`, which says which node of which cluster it belongs
//! to.
//!
//! One process at a time uses a folder. A folder that has lost a part is refused, never filled up
//! with a blank one.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use withy_model::{Error, Reason, Result};
use withy_store::{EngineKind, FORMAT, Options, migration};

use super::{atomic_file, blocking, random_uuid};

pub(crate) const IDENTITY: &str = "node.json";

/// What `node.json` holds: who the node is, and the flags that a restart need not repeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    /// The version of the folder's layout.
    pub format: u32,
    /// Drawn before the node asks to join, so that asking twice adds one node.
    pub folder_id: String,
    pub engine: String,
    pub listen: Option<String>,
    pub advertise: Option<String>,
    /// Set before the node first asks to join, so that it never founds a cluster afterwards.
    pub joins: bool,
    /// `None` until the node has founded or joined a cluster.
    pub member: Option<Membership>,
    pub repair_after_ms: Option<u64>,
    pub range_bytes: Option<u64>,
    pub peer_listen: Option<String>,
    pub http: Option<String>,
    pub certs_dir: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Membership {
    pub cluster_id: String,
    pub node_id: u64,
    pub name: String,
}

/// A folder that this process alone uses.
pub(crate) struct Folder {
    pub path: PathBuf,
    pub identity: Identity,
    /// The folder itself, with an exclusive file lock that ends when this is dropped.
    _lock: File,
}

/// The error for a fault of the disk or of stored data.
pub(crate) fn local_fault(folder: &Path, cause: io::Error) -> Error {
    let reason = match cause.kind() {
        io::ErrorKind::StorageFull => Reason::DiskFull,
        _ => Reason::Internal,
    };
    let remedy = match cause.kind() {
        io::ErrorKind::InvalidData => {
            ". If other nodes hold its data, move the folder away and start again with --join"
        }
        _ => "",
    };
    let message = format!(
        "cannot use the folder {}: {cause}{remedy}",
        folder.display()
    );
    Error::new(reason, message)
}

impl Folder {
    /// Creates the folder if need be, and locks it. A new one's identity is not saved yet.
    pub fn open(path: &Path, engine: Option<EngineKind>) -> Result<Self> {
        let lock = create_and_lock(path)?;
        let identity = match read_identity(path)? {
            Some(identity) => identity,
            None => new_identity(path, engine.unwrap_or_default())?,
        };
        if let Some(engine) = engine
            && engine.to_string() != identity.engine
        {
            let shown = path.display();
            let stored = &identity.engine;
            return Err(Error::invalid(format!(
                "the folder {shown} holds {stored} data, not {engine}; leave --engine out"
            )));
        }
        if path.join(REMOVED).exists() {
            remove_rows(path).map_err(|cause| local_fault(path, cause))?;
            let message =
                "this node was removed from its cluster; to join again, start with an empty folder";
            return Err(Error::new(withy_model::Reason::NodeRemoved, message));
        }
        if identity.member.is_some() {
            check_parts(path)?;
        }
        Ok(Self {
            path: path.to_owned(),
            identity,
            _lock: lock,
        })
    }

    /// Brings a folder of an earlier format to this one. From then on older binaries refuse it.
    pub async fn migrate(&mut self, options: Options) -> Result<()> {
        if self.identity.format == FORMAT {
            return Ok(());
        }
        let path = self.path.clone();
        let prepared = blocking(move || migration::prepare(&path, options)).await;
        let stage = format!(
            "migrating from format {}, which the release before can still run",
            self.identity.format
        );
        prepared.map_err(|cause| local_fault(&self.path, cause).context(stage))?;
        self.identity.format = FORMAT;
        self.save()?;
        tracing::info!("migrated the folder to format {FORMAT}");
        Ok(())
    }

    /// Replaces `node.json` atomically.
    pub fn save(&self) -> Result<()> {
        atomic_file::replace_json(&self.path, IDENTITY, &self.identity)
            .map_err(|cause| local_fault(&self.path, cause))
    }

    /// For a node that was removed from its cluster: deletes all that holds rows. A later start finishes that, and fails.
    pub fn empty(self) -> io::Result<()> {
        std::fs::write(
            self.path.join(REMOVED),
            "This node was removed from its cluster.\n",
        )?;
        std::fs::File::open(&self.path)?.sync_all()?;
        remove_rows(&self.path)
    }
}

fn create_and_lock(path: &Path) -> Result<File> {
    let fault = |cause| local_fault(path, cause);
    let shown = path.display();
    fs::create_dir_all(path).map_err(fault)?;
    let folder = File::open(path).map_err(fault)?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => Err(Error::invalid(format!(
            "the folder {shown} is in use by another node; give this one its own --data-dir"
        ))),
        Err(TryLockError::Error(cause)) => Err(fault(cause)),
    }
}

/// `None` if the folder has no `node.json`.
fn read_identity(path: &Path) -> Result<Option<Identity>> {
    let file = path.join(IDENTITY);
    let text = match fs::read(&file) {
        Ok(text) => text,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(cause) => return Err(local_fault(path, cause)),
    };
    let identity = parse(&text).map_err(|error| error.context(file.display()))?;
    Ok(Some(identity))
}

/// Refuses a folder that holds data, since nothing says whose that is.
fn new_identity(path: &Path, engine: EngineKind) -> Result<Identity> {
    let parts = ["log", "rows", "snapshots"];
    if parts.iter().any(|part| path.join(part).exists()) {
        let shown = path.display();
        return Err(Error::invalid(format!(
            "the folder {shown} holds data but no {IDENTITY}; use an empty one"
        )));
    }
    Ok(Identity {
        format: FORMAT,
        folder_id: random_uuid().to_string(),
        engine: engine.to_string(),
        ..Identity::default()
    })
}

/// The file that marks the folder of a node that was removed.
const REMOVED: &str = "removed";

fn remove_rows(path: &Path) -> io::Result<()> {
    let parts = [
        "log",
        "log.new",
        "rows",
        "rows.new",
        "rows.copy",
        "snapshots",
        "columns",
        "spill",
    ];
    for part in parts
        .map(|it| path.join(it))
        .iter()
        .filter(|it| it.exists())
    {
        std::fs::remove_dir_all(part)?;
    }
    std::fs::remove_file(path.join("reserve")).ok();
    Ok(())
}

/// A member that lost its log or its rows must not start with blank ones: it would vote in Raft
/// under its old ids, having forgotten what it promised.
fn check_parts(path: &Path) -> Result<()> {
    for part in ["log", "rows"] {
        let folder = path.join(part);
        if !folder.exists() && !folder.with_extension("new").exists() {
            let message = format!("it is damaged: {part}/ is missing");
            let cause = io::Error::new(io::ErrorKind::InvalidData, message);
            return Err(local_fault(path, cause));
        }
    }
    Ok(())
}

/// Reads the format first, so that a newer release's file is not called damaged.
fn parse(text: &[u8]) -> Result<Identity> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let unreadable = |cause: serde_json::Error| Error::internal(format!("it is damaged: {cause}"));
    let Versioned { format } = serde_json::from_slice(text).map_err(unreadable)?;
    if !(1..=u64::from(FORMAT)).contains(&format) {
        return Err(Error::invalid(format!(
            "the folder has format {format}, and this release reads up to format {FORMAT}; run a \
             newer withy"
        )));
    }
    serde_json::from_slice(text).map_err(unreadable)
}
