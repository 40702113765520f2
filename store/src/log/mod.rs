//! The Raft logs of a node's replicas, in one database apart from the rows.
//!
//! | Key | Value |
//! |---|---|
//! | group(8) replica(8) `e` index(8), after `l` | `Entry` |
//! | group(8) replica(8) `p`, after `l` | `LogId`: the last entry that was cut |
//! | group(8) replica(8) `v`, after `l` | `Vote` |
//!
//! An entry can be read as soon as it is appended: it stays in memory at least until it is synced.

mod writer;

use std::collections::VecDeque;
use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::JoinHandle;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use prost::Message;
use withy_model::{GroupId, KeyRange, ReplicaId};

use self::writer::Order;
use crate::engine::{Engine, Slice};
use crate::raft::{self, Entry, LogId, Types, Vote};
use crate::{damaged, decode, keys};

/// How much of a log's synced end stays in memory.
const TAIL_BYTES: usize = 256 << 10;
/// How much is sent to a follower at once, unless one entry is larger.
const READ_BYTES: usize = 1 << 20;

/// All logs of a node.
pub(crate) struct Logs {
    engine: Arc<dyn Engine>,
    orders: Sender<Order>,
    writer: Option<JoinHandle<()>>,
}

/// The log of one replica. Clones share it.
#[derive(Clone)]
pub struct Log {
    logs: Arc<Logs>,
    prefix: Arc<[u8]>,
    memory: Arc<Mutex<Memory>>,
}

#[derive(Default)]
struct Memory {
    vote: Option<Vote>,
    cut: Option<LogId>,
    /// The index of the first entry, or of the next if there is none.
    first: u64,
    /// The size of each entry.
    sizes: VecDeque<u32>,
    bytes: u64,
    /// The last entries.
    tail: VecDeque<Entry>,
    tail_bytes: usize,
    /// Entries below this index are synced.
    synced: u64,
    /// The index of the last entry that was appended and holds no writes.
    last_reshaping: u64,
}

fn prefix(group: GroupId, replica: ReplicaId) -> Vec<u8> {
    [b"l", &group.0.to_be_bytes()[..], &replica.0.to_be_bytes()].concat()
}

impl Logs {
    pub fn new(engine: Arc<dyn Engine>) -> io::Result<Arc<Self>> {
        let (orders, writer) = writer::spawn(engine.clone())?;
        Ok(Arc::new(Self { engine, orders, writer: Some(writer) }))
    }

    /// Reads a replica's log, which is empty if it is new. No other handle to it may be in use.
    pub fn open(self: &Arc<Self>, group: GroupId, replica: ReplicaId) -> io::Result<Log> {
        let log = Log { logs: self.clone(), prefix: prefix(group, replica).into(), memory: Arc::default() };
        let vote = self.engine.get(&log.key(b"v"))?.map(|it| decode(&*it)).transpose()?.map(raft::decode_vote);
        let cut = self.engine.get(&log.key(b"p"))?.map(|it| decode(&*it)).transpose()?.map(raft::decode_id);
        let mut memory = Memory { vote, cut, first: cut.next_index(), ..Memory::default() };
        let mut leftover = None;
        for pair in self.engine.view().range(&KeyRange::prefix(&log.key(b"e")), false) {
            let (key, value) = pair?;
            let index = keys::last_number(&key);
            if index < cut.next_index() {
                leftover = Some(leftover.map_or(index, |it: Range<u64>| it.start)..index + 1);
            } else if index == memory.end() || memory.sizes.is_empty() && cut.is_none() {
                memory.push(raft::decode_entry(decode(&*value)?)?);
                memory.mark_synced(index + 1);
            } else {
                return Err(damaged(format_args!(
                    "the log of group {group} is damaged: it lacks entry {}",
                    memory.end()
                )));
            }
        }
        log.erase(leftover.unwrap_or_default());
        *log.memory.lock() = memory;
        Ok(log)
    }

    /// Removes the logs of a group's replicas up to `last`, none of which is in use.
    pub fn remove(&self, group: GroupId, last: ReplicaId) -> io::Result<()> {
        let logs = KeyRange { start: prefix(group, ReplicaId(0)), end: Some(prefix(group, ReplicaId(last.0 + 1))) };
        crate::clearing::remove_span(&*self.engine, &logs, || Ok(())).map(drop)
    }
}

impl Drop for Logs {
    fn drop(&mut self) {
        self.orders.send(Order::Stop).ok();
        self.writer.take().map(JoinHandle::join);
    }
}

impl Memory {
    fn end(&self) -> u64 {
        self.first + self.sizes.len() as u64
    }

    fn held(&self, wanted: Range<u64>) -> Range<u64> {
        wanted.start.max(self.first)..wanted.end.min(self.end())
    }

    fn tail_start(&self) -> u64 {
        self.end() - self.tail.len() as u64
    }

    fn push(&mut self, entry: Entry) {
        if self.sizes.is_empty() {
            self.first = entry.log_id.index;
        }
        if !raft::holds_writes(&entry) {
            self.last_reshaping = entry.log_id.index;
        }
        let size = raft::size_of(&entry);
        self.sizes.push_back(size as u32);
        self.bytes += size as u64;
        self.tail_bytes += size;
        self.tail.push_back(entry);
    }

    fn mark_synced(&mut self, end: u64) {
        self.synced = end;
        while self.tail_bytes > TAIL_BYTES && self.tail.len() > 1 && self.tail_start() < self.synced {
            self.tail_bytes -= self.tail.pop_front().as_ref().map_or(0, raft::size_of);
        }
    }

    /// Forgets the entries outside `kept`.
    fn retain(&mut self, kept: Range<u64>) {
        self.tail.retain(|entry| kept.contains(&entry.log_id.index));
        self.sizes.truncate(kept.end.saturating_sub(self.first).try_into().unwrap_or(usize::MAX));
        self.sizes.drain(..(kept.start.saturating_sub(self.first) as usize).min(self.sizes.len()));
        self.first = self.first.max(kept.start);
        self.bytes = self.sizes.iter().copied().map(u64::from).sum();
        self.tail_bytes = self.tail.iter().map(raft::size_of).sum();
    }
}

impl Log {
    /// About how much the entries hold.
    pub fn bytes(&self) -> u64 {
        self.memory.lock().bytes
    }

    /// The last entry to cut so that about `keep_bytes` stay.
    pub fn cut_point(&self, keep_bytes: u64) -> u64 {
        let memory = self.memory.lock();
        let totals =
            memory.sizes.iter().rev().scan(0, |sum, &size| Some(std::mem::replace(sum, *sum + u64::from(size))));
        (memory.end() - totals.take_while(|&after| after < keep_bytes).count() as u64).saturating_sub(1)
    }

    /// The last vote that was synced. No other has been granted or acted on.
    pub fn vote(&self) -> Option<Vote> {
        self.memory.lock().vote
    }

    /// At a leader, the index after which all entries hold writes. It is set before any follower can have the entry.
    pub fn last_reshaping(&self) -> u64 {
        self.memory.lock().last_reshaping
    }

    /// The last entry that was cut.
    pub fn cut(&self) -> Option<LogId> {
        self.memory.lock().cut
    }

    pub fn last(&self) -> io::Result<Option<LogId>> {
        let end = self.memory.lock().end();
        Ok(self.read(end.saturating_sub(1)..end)?.pop().map(|entry| entry.log_id).or(self.cut()))
    }

    fn key(&self, part: &[u8]) -> Vec<u8> {
        [&self.prefix, part].concat()
    }

    fn entry_key(&self, index: u64) -> Slice {
        [&self.prefix[..], b"e", &index.to_be_bytes()].concat().into()
    }

    fn erase(&self, indexes: Range<u64>) {
        self.logs.orders.send(Order::Erase(self.key(b"e"), indexes)).ok();
    }

    /// Returns once `pairs`, and all that was handed in before, are synced.
    async fn write(&self, pairs: Vec<(Slice, Option<Slice>)>) -> io::Result<()> {
        let (done, synced) = tokio::sync::oneshot::channel();
        self.logs.orders.send(Order::Write(pairs, Box::new(|result| drop(done.send(result))))).ok();
        synced.await.map_err(|_| io::Error::other("the log's writer has stopped"))?
    }

    /// Returns once every earlier write is synced.
    pub async fn settle(&self) -> io::Result<()> {
        self.write(Vec::new()).await
    }

    fn read(&self, wanted: Range<u64>) -> io::Result<Vec<Entry>> {
        // The lock stays held, so that no entry is cut or replaced on the way.
        let memory = self.memory.lock();
        let read = |index: u64| match index.checked_sub(memory.tail_start()) {
            Some(place) => Ok(memory.tail[place as usize].clone()),
            None => {
                let stored = self.logs.engine.get(&self.entry_key(index))?;
                let stored = stored.ok_or_else(|| damaged(format_args!("the log lacks entry {index}")))?;
                raft::decode_entry(decode(bytes::Bytes::from_owner(stored))?)
            }
        };
        memory.held(wanted).map(read).collect()
    }
}

fn indexes(range: impl RangeBounds<u64>) -> Range<u64> {
    let place = |bound, shift_included: u64, unbounded| match bound {
        Bound::Included(&index) => u64::saturating_add(index, shift_included),
        Bound::Excluded(&index) => u64::saturating_add(index, 1 - shift_included),
        Bound::Unbounded => unbounded,
    };
    place(range.start_bound(), 0, 0)..place(range.end_bound(), 1, u64::MAX)
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        self.read(indexes(range))
    }

    /// One entry at a time, since a replica that starts may have a whole log to apply.
    async fn entries_stream<R>(&mut self, range: R) -> impl futures::Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let (wanted, log) = (indexes(range), self.clone());
        let held = self.memory.lock().held(wanted);
        futures::stream::iter(
            held.map_while(move |index| log.read(index..index + 1).map(|mut it| it.pop()).transpose()),
        )
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        let fitting = {
            let memory = self.memory.lock();
            let sizes = memory.sizes.iter().skip(start.saturating_sub(memory.first) as usize);
            let before = sizes.scan(0, |sum, &size| Some(std::mem::replace(sum, *sum + size as usize)));
            before.take(end.saturating_sub(start) as usize).take_while(|&bytes| bytes < READ_BYTES).count()
        };
        self.read(start..start + fitting as u64)
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.vote())
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(LogState { last_purged_log_id: self.cut(), last_log_id: self.last()? })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(vec![(self.key(b"v").into(), Some(raft::encode_vote(*vote).encode_to_vec().into()))]).await?;
        self.memory.lock().vote = Some(*vote);
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let mut memory = self.memory.lock();
        let mut pairs = Vec::new();
        for entry in entries {
            pairs.push((self.entry_key(entry.log_id.index), Some(raft::encode_entry(&entry).encode_to_vec().into())));
            memory.push(entry);
        }
        let (end, memory) = (memory.end(), self.memory.clone());
        let done = move |result: io::Result<()>| {
            if result.is_ok() {
                memory.lock().mark_synced(end);
            }
            flushed.io_completed(result);
        };
        self.logs.orders.send(Order::Write(pairs, Box::new(done))).map_err(|_| io::Error::other("the log is closed"))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let removed = {
            let mut memory = self.memory.lock();
            let removed = last.next_index().max(memory.first)..memory.end();
            memory.retain(0..removed.start);
            removed
        };
        // Rows may be synced ahead of the log, and must never be found beside entries that they contradict.
        self.write(removed.clone().map(|index| (self.entry_key(index), None)).collect()).await?;
        self.memory.lock().synced = removed.start;
        Ok(())
    }

    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        let (removed, noted) = {
            let mut memory = self.memory.lock();
            let removed = memory.first..memory.end().min(last.index + 1);
            memory.retain(last.index + 1..u64::MAX);
            memory.cut = Some(last);
            (removed, raft::encode_id(last).encode_to_vec())
        };
        self.write(vec![(self.key(b"p").into(), Some(noted.into()))]).await?;
        self.erase(removed);
        Ok(())
    }
}
