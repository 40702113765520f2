//! All Raft logs of a node, which share one series of append-only files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use bytes::Bytes;
use parking_lot::RwLock;
use withy_model::{GroupId, ReplicaId};

use super::index::{Index, Place, Places};
use super::record::{LogKey, Record};
use super::segments::{self, Segments};
use super::writer::{Done, Order, Writer};
use crate::Disk;

pub(crate) struct Logs {
    folder: PathBuf,
    index: Arc<RwLock<Index>>,
    orders: Sender<Order>,
    writer: Option<JoinHandle<()>>,
}

impl Logs {
    /// Makes them if there is no such folder.
    pub fn open(folder: &Path, disk: &Arc<Disk>) -> io::Result<Arc<Self>> {
        if !folder.try_exists()? {
            Segments::create(folder)?;
        }
        let (segments, index) = Segments::open(folder, disk.clone())?;
        let index = Arc::new(RwLock::new(index));
        let (orders, writer) = Writer { segments, index: index.clone() }.spawn()?;
        Ok(Arc::new(Self { folder: folder.to_owned(), index, orders, writer: Some(writer) }))
    }

    /// Calls `done` once the records, and all that were handed in before, are synced.
    pub fn write(&self, records: Vec<Record>, done: Done) -> io::Result<()> {
        self.orders.send(Order::Write(records, done)).map_err(|_| io::Error::other("the log is closed"))
    }

    /// Removes the logs of a group's replicas up to `last`, none of which is in use. The caller does so at each start.
    pub fn remove(&self, group: GroupId, last: ReplicaId) {
        self.orders.send(Order::Forget(group, last)).ok();
    }

    /// The data of one synced record.
    pub(super) fn read(&self, log: LogKey, pick: impl FnOnce(&Places) -> Option<Place>) -> io::Result<Option<Bytes>> {
        // The lock stays held, so that the segment is not removed meanwhile.
        let index = self.index.read();
        let place = index.logs.get(&log).and_then(pick);
        place.map(|place| Ok(segments::read(&self.folder, place)?.data)).transpose()
    }

    /// The indexes of a log's synced entries, in order.
    pub(super) fn indexes(&self, log: LogKey) -> Vec<u64> {
        self.index.read().logs.get(&log).map(|places| places.entries.keys().copied().collect()).unwrap_or_default()
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.orders.send(Order::Stop).ok();
        self.writer.take().map(JoinHandle::join);
    }
}
