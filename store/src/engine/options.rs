//! Choosing an engine, and opening it.

use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;
use std::{fmt, io};

use withy_model::Error;

use super::lsm::Lsm;
use super::sled::Sled;
use super::{Engine, faulty};
use crate::disk::Disk;

/// How a store keeps its rows.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub engine: EngineKind,
    /// For the caches and write buffers of the engine.
    pub memory_bytes: u64,
}

/// Which library keeps the rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum EngineKind {
    #[default]
    Fjall,
    Sled,
}

/// Opens the engine at `path`, to use about `memory_bytes`.
pub(crate) fn open(
    kind: EngineKind,
    path: &Path,
    memory_bytes: u64,
    disk: &Arc<Disk>,
) -> io::Result<Arc<dyn Engine>> {
    let with_path =
        |cause: io::Error| io::Error::new(cause.kind(), format!("{}: {cause}", path.display()));
    let engine: Arc<dyn Engine> = match kind {
        EngineKind::Fjall => {
            Arc::new(Lsm::open(path, memory_bytes, disk.clone()).map_err(with_path)?)
        }
        EngineKind::Sled => {
            Arc::new(Sled::open(path, memory_bytes, disk.clone()).map_err(with_path)?)
        }
    };
    Ok(faulty::wrap(engine, &disk.folder))
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fjall => "fjall",
            Self::Sled => "sled",
        })
    }
}

impl FromStr for EngineKind {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        [Self::Fjall, Self::Sled]
            .into_iter()
            .find(|kind| kind.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::invalid(format!("{text:?} is not an engine; use fjall or sled")))
    }
}
