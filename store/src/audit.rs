//! Checksums of a replica's rows at one entry of the log, so that replicas can be compared.

use std::collections::VecDeque;
use std::io;

use tokio::sync::watch;
use withy_model::KeyRange;
use withy_proto::peer::{Sums, sums};
use withy_proto::store::Audit;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Group;
use crate::engine::View;
use crate::usage::Slot;

const KEPT_AUDITS: usize = 4;

/// The last few by id. A sum is `None` while it is worked out.
pub(crate) type Audits = VecDeque<(u64, watch::Receiver<Option<Sums>>)>;

/// A partition that cannot be read has a sum that no other replica has.
fn add_up(view: &dyn View, slots: Vec<(Slot, KeyRange)>, replica: u64) -> Sums {
    let sum = |((table, partition), span): (Slot, KeyRange)| {
        let total = view.range(&span, false).try_fold((0, 0u64), |(rows, hash), pair| {
            pair.map(|(key, row)| (rows + 1, hash.wrapping_add(xxh3_64_with_seed(&row, xxh3_64(&key)))))
        });
        let (rows, hash) = total.unwrap_or((0, replica));
        (hash != 0).then_some(sums::Sum { table: table.0, partition: partition.0, rows, hash })
    };
    Sums { sums: slots.into_iter().filter_map(sum).collect() }
}

impl Group {
    /// Applying waits for the sums only on an engine whose views are not frozen.
    pub(crate) fn audit(&self, audit: &Audit) -> io::Result<()> {
        let (shape, view, replica) = (self.shape(), self.engine.view(), self.replica.0);
        let is_wanted = |table: &&std::sync::Arc<withy_model::Table>| {
            audit.table == 0 || table.index_of().unwrap_or(table.id()).0 == audit.table
        };
        let slots = shape.tables.values().filter(is_wanted).flat_map(|table| shape.slots_of(table)).collect();
        let ((done, result), mut audits) = (watch::channel(None), self.audits.lock());
        audits.truncate(KEPT_AUDITS - 1);
        audits.push_front((audit.id, result));
        drop(audits);
        let is_frozen = view.is_frozen();
        let work = move || drop(done.send(Some(add_up(&*view, slots, replica))));
        if is_frozen {
            std::thread::Builder::new().name("withy-audit".into()).spawn(work)?;
        } else {
            work();
        }
        Ok(())
    }

    /// `None` if this replica did not apply that audit itself, or long ago.
    pub async fn sums(&self, audit: u64) -> Option<Sums> {
        let mut result = self.audits.lock().iter().find(|(id, _)| *id == audit)?.1.clone();
        result.wait_for(Option::is_some).await.ok()?.clone()
    }
}
