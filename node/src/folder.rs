//! The data folder: its lock, and `node.json`, which says whose it is.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use withy_model::{Error, Reason, Result};
use withy_store::{EngineKind, FORMAT, Options, migration};

use crate::host::blocking;

pub(crate) const IDENTITY: &str = "node.json";

/// What `node.json` holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub format: u32,
    /// Drawn before the node asks to join, so that asking twice adds one node.
    pub folder_id: String,
    pub engine: String,
    pub listen: Option<String>,
    pub advertise: Option<String>,
    /// Set before the node first asks to join, so that it never founds a cluster afterwards.
    pub joins: bool,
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
    lock: File,
}

/// A fault of the disk or of stored data.
pub(crate) fn local_fault(folder: &Path, cause: io::Error) -> Error {
    let reason = if cause.kind() == io::ErrorKind::StorageFull { Reason::DiskFull } else { Reason::Internal };
    let remedy = match cause.kind() {
        io::ErrorKind::InvalidData => {
            ". If other nodes hold its data, move the folder away and start again with --join"
        }
        _ => "",
    };
    Error::new(reason, format!("cannot use the folder {}: {cause}{remedy}", folder.display()))
}

impl Folder {
    pub fn open(path: &Path, engine: Option<EngineKind>) -> Result<Self> {
        let (fault, shown) = (|cause| local_fault(path, cause), path.display());
        fs::create_dir_all(path).map_err(fault)?;
        let lock = File::open(path).map_err(fault)?;
        lock.try_lock().map_err(|cause| match cause {
            TryLockError::WouldBlock => Error::invalid(format!(
                "the folder {shown} is in use by another node; give this one its own --data-dir"
            )),
            TryLockError::Error(cause) => fault(cause),
        })?;
        let identity = match fs::read(path.join(IDENTITY)) {
            Ok(text) => parse(&text).map_err(|error| error.context(path.join(IDENTITY).display()))?,
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => return Err(fault(cause)),
            Err(_) if ["log", "rows", "snapshots"].iter().any(|part| path.join(part).exists()) => {
                return Err(Error::invalid(format!(
                    "the folder {shown} holds data but no {IDENTITY}; use an empty one"
                )));
            }
            Err(_) => Identity {
                format: FORMAT,
                folder_id: crate::host::random_uuid().to_string(),
                engine: engine.unwrap_or_default().to_string(),
                ..Identity::default()
            },
        };
        if let Some(engine) = engine.filter(|engine| engine.to_string() != identity.engine) {
            let stored = &identity.engine;
            return Err(Error::invalid(format!(
                "the folder {shown} holds {stored} data, not {engine}; leave --engine out"
            )));
        }
        // A member that lost a part must not start with a blank one: it would vote again as its old self.
        let is_missing = |part: &&str| !path.join(part).exists() && !path.join(part).with_extension("new").exists();
        if let Some(part) = ["log", "rows"].into_iter().find(is_missing).filter(|_| identity.member.is_some()) {
            return Err(fault(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("it is damaged: {part}/ is missing"),
            )));
        }
        Ok(Self { path: path.to_owned(), identity, lock })
    }

    /// Brings a folder of an earlier format to this one. From then on an older binary refuses it.
    pub async fn migrate(&mut self, options: Options) -> Result<()> {
        if self.identity.format == FORMAT {
            return Ok(());
        }
        let path = self.path.clone();
        let prepared = blocking(move || migration::prepare(&path, options)).await;
        let stage = format!("migrating from format {}, which the release before can still run", self.identity.format);
        prepared.map_err(|cause| local_fault(&self.path, cause).context(stage))?;
        self.identity.format = FORMAT;
        self.save()?;
        tracing::info!("migrated the folder to format {FORMAT}");
        Ok(())
    }

    /// Replaces `node.json` in one step.
    pub fn save(&self) -> Result<()> {
        let draft = self.path.join(IDENTITY).with_extension("new");
        let write = || {
            let mut file = File::create(&draft)?;
            writeln!(file, "{}", serde_json::to_string_pretty(&self.identity)?)?;
            file.sync_all()?;
            fs::rename(&draft, self.path.join(IDENTITY))?;
            self.lock.sync_all()
        };
        write().map_err(|cause| local_fault(&self.path, cause))
    }
}

fn parse(text: &[u8]) -> Result<Identity> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let unreadable = |cause| Error::internal(format!("it is damaged: {cause}"));
    match serde_json::from_slice::<Versioned>(text).map_err(unreadable)?.format {
        format if (1..=u64::from(FORMAT)).contains(&format) => serde_json::from_slice(text).map_err(unreadable),
        format => Err(Error::invalid(format!(
            "the folder has format {format}, and this release reads up to format {FORMAT}; run a newer withy"
        ))),
    }
}
