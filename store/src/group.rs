//! One group's state on this node.
//!
//! Applying holds the ledger's lock from start to end. Reads take no part of it: they check the [`Shape`] before and
//! after, and a new shape is published before any row that the old one owned is cleared or handed on.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::watch;
use withy_model::{GroupId, KeyRange, ReplicaId};
use withy_proto::store::{Progress, Record, Usage};

use crate::audit::Audits;
use crate::engine::Engine;
use crate::keys::{self, Part};
use crate::locks::Locks;
use crate::raft::{self, LogId};
use crate::requests::Requests;
use crate::usage::{Slot, Usages, slot_of};
use crate::{Shape, decode};

pub struct Group {
    pub id: GroupId,
    pub replica: ReplicaId,
    pub(crate) engine: Arc<dyn Engine>,
    pub(crate) ledger: Mutex<Ledger>,
    /// Changes together with the shape, under this lock.
    pub(crate) usage: Mutex<Usages>,
    pub(crate) shape: watch::Sender<Arc<Shape>>,
    pub(crate) progress: watch::Sender<Progress>,
    pub(crate) locks: Mutex<Locks>,
    pub(crate) audits: Mutex<Audits>,
    /// Only a machine that was made in the present generation may apply entries.
    pub(crate) generation: AtomicU64,
}

/// What only applying needs.
#[derive(Default)]
pub(crate) struct Ledger {
    pub progress: Progress,
    pub requests: Requests,
    /// The totals that only records hold so far.
    pub uncounted: std::collections::BTreeSet<Slot>,
}

impl Group {
    pub(crate) fn open(engine: Arc<dyn Engine>, id: GroupId, replica: ReplicaId) -> io::Result<Arc<Self>> {
        let (ledger, usage, shape, progress, locks, audits, generation) = Default::default();
        let group = Self { id, replica, engine, ledger, usage, shape, progress, locks, audits, generation };
        group.load(&mut group.ledger.lock())?;
        Ok(Arc::new(group))
    }

    /// Reads the state from the engine. With no `GroupState` it is blank, whatever else is still to be cleared.
    pub(crate) fn load(&self, ledger: &mut Ledger) -> io::Result<()> {
        *ledger = Ledger::default();
        let Some(state) = self.read_part(Part::State).next().transpose()? else {
            self.publish(ledger, Shape::default(), Usages::new());
            return Ok(());
        };
        let mut shape = Shape::decode(state, self.read_part(Part::Tables).collect::<io::Result<_>>()?)?;
        shape.cluster = self.read_part(Part::Cluster).next().transpose()?.map(Arc::new);
        ledger.progress = self.read_part(Part::Progress).next().transpose()?.unwrap_or_default();
        let totals = self.read_part::<Usage>(Part::Usage).map(|total| total.map(|total| (slot_of(&total), total)));
        let mut usage = totals.collect::<io::Result<Usages>>()?;
        for pair in self.engine.view().range(&KeyRange::prefix(&keys::part(self.id, Part::Records)), false) {
            let (key, value) = pair?;
            let (number, record) = (keys::last_number(&key), decode::<Record>(&*value)?);
            ledger.requests.remember(number, &record);
            if number >= ledger.progress.first_uncounted_record {
                ledger.uncounted.extend(record.usage.iter().map(slot_of));
                usage.extend(record.usage.into_iter().map(|total| (slot_of(&total), total)));
            }
        }
        self.load_locks()?;
        self.publish(ledger, shape, usage);
        Ok(())
    }

    pub(crate) fn read_part<M: prost::Message + Default>(&self, part: Part) -> impl Iterator<Item = io::Result<M>> {
        let view = self.engine.view();
        let pairs = view.range(&KeyRange::prefix(&keys::part(self.id, part)), false);
        pairs.map(|pair| decode(&*pair?.1)).collect::<Vec<_>>().into_iter()
    }

    pub(crate) fn publish(&self, ledger: &Ledger, shape: Shape, usage: Usages) {
        let mut totals = self.usage.lock();
        *totals = usage;
        self.shape.send_replace(Arc::new(shape));
        self.progress.send_replace(ledger.progress);
    }

    /// Waits for the entry that is being applied, and lets no machine that exists apply another.
    pub fn retire_machines(&self) {
        self.generation.fetch_add(1, Ordering::SeqCst);
        drop(self.ledger.lock());
    }

    pub fn shape(&self) -> Arc<Shape> {
        self.shape.borrow().clone()
    }

    pub fn watch_shape(&self) -> watch::Receiver<Arc<Shape>> {
        self.shape.subscribe()
    }

    pub fn applied(&self) -> Option<LogId> {
        self.progress.borrow().applied.map(raft::decode_id)
    }

    /// Returns once reads see the entry at `index`.
    pub async fn wait_applied(&self, index: u64) {
        let is_there = |progress: &Progress| progress.applied.is_some_and(|id| id.index >= index);
        self.progress.subscribe().wait_for(is_there).await.ok();
    }

    /// The last tick.
    pub fn clock(&self) -> u64 {
        self.progress.borrow().clock
    }

    /// Whether the group holds request ids, which only new entries can age.
    pub fn remembers_requests(&self) -> bool {
        let progress = self.progress.borrow();
        progress.first_record < progress.next_record
    }

    /// What each partition holds of each table.
    pub fn usage(&self) -> Vec<Usage> {
        self.usage.lock().values().filter(|total| total.rows > 0).copied().collect()
    }

    /// What the whole group holds of each table.
    pub fn table_sizes(&self) -> Vec<Usage> {
        let mut sizes: Vec<Usage> = Vec::new();
        for &Usage { table, rows, bytes, .. } in self.usage.lock().values() {
            match sizes.last_mut().filter(|size| size.table == table) {
                Some(size) => (size.rows, size.bytes) = (size.rows + rows, size.bytes + bytes),
                None => sizes.push(Usage { table, rows, bytes, ..Usage::default() }),
            }
        }
        sizes
    }

    pub fn bytes(&self) -> u64 {
        self.usage.lock().values().map(|total| total.bytes).sum()
    }
}
