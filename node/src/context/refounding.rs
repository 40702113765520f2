//! Stopping a node that founded a cluster by mistake.
//!
//! A member whose disk is replaced or not mounted, and which has no `--join`, finds an empty folder
//! and founds a second cluster at its old address. Plain gRPC clients would read nothing there, and
//! write where the others never look. The node learns of the mistake when a member of the old
//! cluster calls it as one of their own.
//!
//! The same call also reaches any node that merely has a dead member's address. So a founder stops
//! only if it is still alone, is at the address where it founded its cluster, and did so lately.
//! `founding.json` records that address and time.

use std::fs;
use std::io;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use withy_model::{ClusterId, Error, Reason, Result};

use super::folder::local_fault;
use super::{Context, atomic_file, now_micros};

const FILE: &str = "founding.json";
/// A cluster that is older counts as established. The old members may be down for a while too, as
/// after a power cut.
const PROBATION: Duration = Duration::from_secs(24 * 60 * 60);

/// What `founding.json` holds.
#[derive(Serialize, Deserialize)]
struct Founding {
    /// The node's advertised address when it founded the cluster.
    address: String,
    /// When it did, since 1970.
    time_micros: u64,
    /// The id of another cluster that has called the node as one of its members.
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

    fn save(&self, folder: &Path) -> io::Result<()> {
        atomic_file::replace_json(folder, FILE, self)
    }

    fn is_on_probation(&self, address: &str, now_micros: u64) -> bool {
        let age = Duration::from_micros(now_micros.saturating_sub(self.time_micros));
        self.address == address && age < PROBATION
    }
}

fn refusal(folder: &Path, address: &str, claimant: &str) -> Error {
    let folder = folder.display();
    let message = format!(
        "cluster {claimant} has a member at {address}, but the folder {folder} was empty, so this \
         node founded another cluster there. If the member's disk is not mounted, mount it and \
         start again. If it is lost, move the folder away and start with --join and the address of \
         another member. To read what was written here meanwhile, start this folder at another \
         address, with --listen. If the new cluster is meant to be here, delete {folder}/{FILE}"
    );
    Error::new(Reason::WrongCluster, message)
}

/// Records that the node is about to found a cluster at `address`.
pub(crate) fn note_founding(folder: &Path, address: &str) -> io::Result<()> {
    let founding = Founding {
        address: address.to_owned(),
        time_micros: now_micros(),
        claimed_by: None,
    };
    founding.save(folder)
}

/// Refuses to serve a folder again at the address where it was found to be a mistake.
pub(crate) fn check_start(folder: &Path, address: &str) -> Result<()> {
    let founding =
        Founding::read(folder).map_err(|cause| local_fault(&folder.join(FILE), cause))?;
    if let Some(founding) = founding
        && founding.address == address
        && let Some(claimant) = founding.claimed_by
    {
        return Err(refusal(folder, address, &claimant));
    }
    Ok(())
}

/// Stops the node if it is on probation. `claimant` is another cluster, which has called it as one
/// of its members. The caller checks that the node has never had a peer.
pub(crate) fn stop_if_mistaken(context: &Context, claimant: ClusterId) {
    if context.stop.is_cancelled() {
        return;
    }
    let address = &context.settings.address;
    let Ok(Some(mut founding)) = Founding::read(&context.folder) else {
        return;
    };
    if !founding.is_on_probation(address, now_micros()) {
        return;
    }
    let claimant = claimant.to_string();
    // The file comes first, since the process may exit as soon as the node has failed.
    founding.claimed_by = Some(claimant.clone());
    if let Err(cause) = founding.save(&context.folder) {
        tracing::error!("cannot write {FILE}, so a restart would serve this folder again: {cause}");
    }
    context.fail(refusal(&context.folder, address, &claimant));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probation_ends_with_time_or_at_another_address() {
        let hour_micros = 3_600_000_000;
        let founding = Founding {
            address: "a:1".to_owned(),
            time_micros: 100 * hour_micros,
            claimed_by: None,
        };
        assert!(founding.is_on_probation("a:1", 123 * hour_micros));
        assert!(!founding.is_on_probation("a:1", 124 * hour_micros));
        assert!(!founding.is_on_probation("a:2", 100 * hour_micros));
    }
}
