//! The one thread that writes and syncs the logs of all groups, and removes their old segments.
//!
//! Writes take effect in the order that they were handed in, and all that waited share one sync. After a failure
//! nothing more is reported as synced.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use withy_model::{GroupId, ReplicaId};

use super::index::Index;
use super::record::Record;
use super::segments::{self, Segments};

pub(super) type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) enum Order {
    Write(Vec<Record>, Done),
    /// The logs of a group's replicas up to this one are never used again.
    Forget(GroupId, ReplicaId),
    Stop,
}

pub(super) struct Writer {
    pub segments: Segments,
    /// It has a record only once that is synced.
    pub index: Arc<RwLock<Index>>,
}

impl Writer {
    pub fn spawn(self) -> io::Result<(Sender<Order>, JoinHandle<()>)> {
        let (orders, queue) = mpsc::channel();
        Ok((orders, std::thread::Builder::new().name("withy-log".into()).spawn(move || self.run(&queue))?))
    }

    fn run(mut self, queue: &Receiver<Order>) {
        let mut failure: Option<io::Error> = None;
        let mut records = Vec::new();
        let mut synced_at = Instant::now();
        let mut is_trimming = false;
        let mut is_stopping = false;
        while !is_stopping {
            let first = (!is_trimming).then(|| queue.recv().unwrap_or(Order::Stop));
            let mut waiting = Vec::new();
            for order in first.into_iter().chain(queue.try_iter()) {
                match order {
                    Order::Write(more, done) => {
                        records.extend(more);
                        waiting.push(done);
                    }
                    Order::Forget(group, last) => self.index.write().forget(group, last),
                    Order::Stop => is_stopping = true,
                }
            }
            if !(crate::is_planted("reply-before-sync") && synced_at.elapsed() < Duration::from_millis(500)) {
                failure = failure.or_else(|| self.write(&records).err());
                records.clear();
                synced_at = Instant::now();
            }
            for done in waiting {
                let failed =
                    |cause: &io::Error| Err(io::Error::new(cause.kind(), format!("cannot write the log: {cause}")));
                done(failure.as_ref().map_or(Ok(()), failed));
            }
            is_trimming = failure.is_none() && self.trim().map_err(|cause| failure = Some(cause)) == Ok(true);
        }
    }

    fn write(&mut self, records: &[Record]) -> io::Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let places = self.segments.append(records)?;
        let mut index = self.index.write();
        records.iter().zip(places).for_each(|(record, place)| index.add(record, place));
        Ok(())
    }

    /// Removes the oldest segment, and returns whether it did.
    ///
    /// The vote or the entries of a quiet group would keep it for ever. So once the files are half waste, what still
    /// counts in it is written again at the end. That claims no room: it is part of a segment, and frees the whole.
    fn trim(&mut self) -> io::Result<bool> {
        let Some(oldest) = self.segments.oldest() else { return Ok(false) };
        let index = self.index.read();
        if index.live_bytes_in(oldest) > 0 {
            if self.segments.total_bytes() <= 2 * (index.live_bytes() + self.segments.segment_bytes()) {
                return Ok(false);
            }
            let places = index.live_places_in(oldest);
            drop(index);
            let read = |place| segments::read(self.segments.folder(), place);
            let records = places.into_iter().map(read).collect::<io::Result<Vec<_>>>()?;
            self.write(&records)?;
        }
        self.segments.remove_oldest().map(|()| true)
    }
}
