//! Stopping a node that founded a cluster by mistake.
//!
//! A member whose disk is replaced or not mounted, and which has no `--join`, finds an empty folder and founds a second
//! cluster at its old address. Plain gRPC clients would read nothing there, and write where the others never look. The
//! node learns of the mistake when an old member calls it as one of their own.
//!
//! The same call also reaches any node that merely has a dead member's address. So only a founder stops that is still
//! alone, is at the address where it founded its cluster, and did so lately. `founding.json` holds what that takes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use withy_model::{ClusterId, Error, Reason, Result};

use crate::folder::local_fault;
use crate::host::{Host, now_micros};

const FILE: &str = "founding.json";
/// A cluster that is older counts as established. The old members may be down for a while too, as after a power cut.
const PROBATION: Duration = Duration::from_secs(24 * 60 * 60);

/// What `founding.json` holds.
#[derive(Serialize, Deserialize)]
struct Founding {
    /// The advertised one.
    address: String,
    /// Since 1970.
    time_micros: u64,
    /// The cluster that has called the node as one of its members.
    claimed_by: Option<String>,
}

impl Founding {
    fn read(folder: &Path) -> io::Result<Option<Self>> {
        match fs::read(folder.join(FILE)) {
            Ok(text) => Ok(Some(serde_json::from_slice(&text)?)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(cause),
        }
    }

    /// Replaces the file in one step.
    fn save(&self, folder: &Path) -> io::Result<()> {
        let draft = folder.join(FILE).with_extension("new");
        let mut file = File::create(&draft)?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.sync_all()?;
        fs::rename(draft, folder.join(FILE))?;
        File::open(folder)?.sync_all()
    }

    fn is_on_probation(&self, address: &str, now_micros: u64) -> bool {
        self.address == address && Duration::from_micros(now_micros.saturating_sub(self.time_micros)) < PROBATION
    }
}

fn refusal(folder: &Path, address: &str, claimant: &str) -> Error {
    let folder = folder.display();
    let message = format!(
        "cluster {claimant} has a member at {address}, but the folder {folder} was empty, so this node founded another \
         cluster there. If the member's disk is not mounted, mount it and start again. If it is lost, move the folder \
         away and start with --join and the address of another member. To read what was written here meanwhile, start \
         this folder at another address, with --listen. If the new cluster is meant to be here, delete {folder}/{FILE}"
    );
    Error::new(Reason::WrongCluster, message)
}

pub(crate) fn note_founding(folder: &Path, address: &str) -> io::Result<()> {
    Founding { address: address.to_owned(), time_micros: now_micros(), claimed_by: None }.save(folder)
}

/// Refuses to serve a folder again at the address where it was found to be a mistake.
pub(crate) fn check_start(folder: &Path, address: &str) -> Result<()> {
    let founding = Founding::read(folder).map_err(|cause| local_fault(&folder.join(FILE), cause))?;
    match founding.filter(|founding| founding.address == address).and_then(|founding| founding.claimed_by) {
        Some(claimant) => Err(refusal(folder, address, &claimant)),
        None => Ok(()),
    }
}

/// For when `claimant`, which is another cluster, has called this node as one of its members.
pub(crate) fn stop_if_mistaken(host: &Host, claimant: ClusterId) {
    let was_always_alone = host.view().settings.last_node == 1;
    if !was_always_alone || host.stop.is_cancelled() {
        return;
    }
    let address = &host.tuning.address;
    let founding = Founding::read(&host.folder).ok().flatten();
    let Some(founding) = founding.filter(|founding| founding.is_on_probation(address, now_micros())) else { return };
    let claimant = claimant.to_string();
    // The mark comes first, since the process may exit as soon as the node has failed.
    let marked = Founding { claimed_by: Some(claimant.clone()), ..founding };
    if let Err(cause) = marked.save(&host.folder) {
        tracing::error!("cannot write {FILE}, so a restart would serve this folder again: {cause}");
    }
    host.fail(refusal(&host.folder, address, &claimant));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probation_ends_with_time_or_at_another_address() {
        let hour_micros = 3_600_000_000;
        let founding = Founding { address: "a:1".to_owned(), time_micros: 100 * hour_micros, claimed_by: None };
        assert!(founding.is_on_probation("a:1", 123 * hour_micros));
        assert!(!founding.is_on_probation("a:1", 124 * hour_micros));
        assert!(!founding.is_on_probation("a:2", 100 * hour_micros));
    }
}
