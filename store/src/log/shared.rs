//! All Raft logs of a node: writes go to the writer's thread, and reads straight to the segments.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use bytes::Bytes;
use parking_lot::RwLock;
use withy_model::{GroupId, ReplicaId};

use super::index::{Index, Location, Locations};
use super::record::{LogKey, Record};
use super::segments::{self, Segments};
use super::writer::{Message, OnSynced, Writer};
use crate::disk::Disk;

pub(crate) struct Logs {
    folder: PathBuf,
    index: Arc<RwLock<Index>>,
    messages: Sender<Message>,
    writer: Option<JoinHandle<()>>,
}

impl Logs {
    /// Opens the logs in `folder`, or makes empty ones if there is no such folder.
    pub fn open(folder: &Path, disk: &Arc<Disk>) -> io::Result<Arc<Self>> {
        if !folder.try_exists()? {
            Segments::create(folder)?;
        }
        let (segments, index) = Segments::open(folder, disk.clone())?;
        let index = Arc::new(RwLock::new(index));
        let (messages, writer) = Writer::spawn(segments, index.clone())?;
        Ok(Arc::new(Self {
            folder: folder.to_owned(),
            index,
            messages,
            writer: Some(writer),
        }))
    }

    /// Calls `done` once the records, and all that were handed in before, are synced.
    pub fn write(&self, records: Vec<Record>, done: OnSynced) -> io::Result<()> {
        self.messages
            .send(Message::Write(records, done))
            .map_err(|_| io::Error::other("the log is closed"))
    }

    /// Returns once no file holds a record that had stopped being live before the call.
    pub fn rewrite(&self) -> io::Result<()> {
        let (done, outcome) = std::sync::mpsc::channel();
        self.messages
            .send(Message::Rewrite(Box::new(move |it| drop(done.send(it)))))
            .ok();
        outcome
            .recv()
            .map_err(|_| io::Error::other("the log is closed"))?
    }

    /// Removes the logs of a group's replicas up to `last`, none of which is in use.
    ///
    /// The removal is not stored, so the caller repeats it at each start.
    pub fn remove(&self, group: GroupId, last: ReplicaId) {
        self.messages.send(Message::Forget(group, last)).ok();
    }

    /// The data of the synced record that `pick` finds among those of `log`.
    pub(super) fn read(
        &self,
        log: LogKey,
        pick: impl FnOnce(&Locations) -> Option<Location>,
    ) -> io::Result<Option<Bytes>> {
        // The lock stays held, so that the segment is not removed meanwhile.
        let index = self.index.read();
        let location = index.logs.get(&log).and_then(pick);
        location
            .map(|location| Ok(segments::read(&self.folder, location)?.data))
            .transpose()
    }

    /// The indexes of a log's synced entries, in order.
    pub(super) fn indexes(&self, log: LogKey) -> Vec<u64> {
        self.index
            .read()
            .logs
            .get(&log)
            .map(|locations| locations.entries.keys().copied().collect())
            .unwrap_or_default()
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.messages.send(Message::Stop).ok();
        if let Some(writer) = self.writer.take() {
            writer.join().ok();
        }
    }
}
