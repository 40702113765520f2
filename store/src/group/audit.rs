//! Consistency checks. An *audit* is a log entry at which every replica works out checksums of its
//! rows, so that the replicas can be compared.

use std::collections::VecDeque;
use std::io;

use parking_lot::Mutex;
use tokio::sync::watch;
use withy_model::{KeyRange, ReplicaId};
use withy_proto::peer::{Sums, sums};
use withy_proto::store::Audit;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::usage::Slot;
use super::{GroupMeta, spans};
use crate::engine::View;

const KEPT_AUDITS: usize = 4;

/// An audit's checksums, which are `None` while they are worked out.
type PendingSums = watch::Receiver<Option<Sums>>;

/// The last few audits by id, newest first.
#[derive(Default)]
pub(crate) struct Audits(Mutex<VecDeque<(u64, PendingSums)>>);

impl Audits {
    /// Works out the checksums of `view`: in the background if it is frozen, and otherwise at once,
    /// which holds up applying.
    pub fn start(
        &self,
        audit: &Audit,
        meta: &GroupMeta,
        view: Box<dyn View>,
        replica: ReplicaId,
    ) -> io::Result<()> {
        let mut slots = Vec::new();
        for table in meta.tables.values() {
            // A global index is audited with the table that it belongs to.
            let owner = table.index_of().unwrap_or(table.id());
            if audit.table == 0 || owner.0 == audit.table {
                slots.extend(spans::of_table(meta, table));
            }
        }
        let (done, result) = watch::channel(None);
        self.insert(audit.id, result);
        let is_frozen = view.is_frozen();
        let work = move || {
            done.send(Some(checksums(&*view, slots, replica))).ok();
        };
        if is_frozen {
            std::thread::Builder::new()
                .name("withy-audit".into())
                .spawn(work)?;
        } else {
            work();
        }
        Ok(())
    }

    fn insert(&self, id: u64, result: PendingSums) {
        let mut audits = self.0.lock();
        audits.truncate(KEPT_AUDITS - 1);
        audits.push_front((id, result));
    }

    fn find(&self, id: u64) -> Option<PendingSums> {
        let audits = self.0.lock();
        let (_, result) = audits.iter().find(|(known, _)| *known == id)?;
        Some(result.clone())
    }

    /// Waits for an audit's checksums. `None` if it is not among the last few.
    pub async fn sums(&self, id: u64) -> Option<Sums> {
        let mut result = self.find(id)?;
        result.wait_for(Option::is_some).await.ok()?.clone()
    }
}

/// The checksum of each slot that is not empty.
fn checksums(view: &dyn View, slots: Vec<(Slot, KeyRange)>, replica: ReplicaId) -> Sums {
    let mut sums = Vec::new();
    for ((table, partition), span) in slots {
        // A partition that cannot be read gets a hash that no other replica has.
        let (rows, hash) = count_and_hash(view, &span).unwrap_or((0, replica.0));
        if hash != 0 {
            sums.push(sums::Sum {
                table: table.0,
                partition: partition.0,
                rows,
                hash,
            });
        }
    }
    Sums { sums }
}

/// The number of rows in a span, and the sum of their hashes.
fn count_and_hash(view: &dyn View, span: &KeyRange) -> io::Result<(u64, u64)> {
    let mut rows = 0;
    let mut hash = 0u64;
    for pair in view.range(span, false) {
        let (key, row) = pair?;
        rows += 1;
        hash = hash.wrapping_add(xxh3_64_with_seed(&row, xxh3_64(&key)));
    }
    Ok((rows, hash))
}
