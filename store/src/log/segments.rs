//! The log's files: numbered segments that only grow at the end of the newest, and go from the oldest on.
//!
//! A torn write and a damaged record look alike. So the file `synced` notes, after each sync, how far the segments
//! reach: first segment(8) last segment(8) its length(8) and the XXH3 of those (8). It may be behind, and is never ahead.
//! A bad record before that point is damage, and the log is refused as it is. One after it was never acknowledged.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use super::index::{Index, Place};
use super::record::Record;
use crate::{Disk, damaged};

const MARK: &str = "synced";

pub(super) struct Segments {
    folder: PathBuf,
    disk: Arc<Disk>,
    /// The number of the oldest, and the length of each.
    first: u64,
    lengths: VecDeque<u64>,
    newest: File,
    mark: File,
}

fn path_of(folder: &Path, segment: u64) -> PathBuf {
    folder.join(format!("{segment:010}.log"))
}

pub(super) fn read(folder: &Path, place: Place) -> io::Result<Record> {
    let path = path_of(folder, place.segment);
    let mut bytes = vec![0; place.bytes as usize];
    File::open(&path)?.read_exact_at(&mut bytes, place.offset.into())?;
    Record::decode(bytes.into()).ok_or_else(|| damaged(format_args!("the log {} is damaged", path.display())))
}

fn encode_mark(numbers: [u64; 3]) -> Vec<u8> {
    let mut bytes = numbers.map(u64::to_be_bytes).concat();
    bytes.extend(xxh3_64(&bytes).to_be_bytes());
    bytes
}

fn decode_mark(bytes: &[u8]) -> Option<[u64; 3]> {
    let mut rest = bytes.get(..24)?;
    Some([rest.get_u64(), rest.get_u64(), rest.get_u64()]).filter(|&numbers| encode_mark(numbers) == bytes)
}

impl Segments {
    /// Makes an empty log, in one step.
    pub fn create(folder: &Path) -> io::Result<()> {
        let draft = folder.with_extension("empty");
        fs::create_dir_all(&draft)?;
        File::create(path_of(&draft, 1))?;
        fs::write(draft.join(MARK), encode_mark([1, 1, 0]))?;
        File::open(draft.join(MARK))?.sync_all()?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, folder)?;
        File::open(folder.join(".."))?.sync_all()
    }

    /// Reads every record, and cuts off a torn tail.
    pub fn open(folder: &Path, disk: Arc<Disk>) -> io::Result<(Self, Index)> {
        let refusal = |path: &Path| damaged(format_args!("the log {} is damaged or missing", path.display()));
        let mark_path = folder.join(MARK);
        let mark = fs::read(&mark_path).ok().and_then(|bytes| decode_mark(&bytes));
        let [first, synced_segment, synced_length] = mark.ok_or_else(|| refusal(&mark_path))?;
        let mut index = Index::default();
        let mut lengths = VecDeque::new();
        let mut segment = first;
        loop {
            let path = path_of(folder, segment);
            let bytes = match fs::read(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Err(refusal(&path)),
                outcome => Bytes::from(outcome?),
            };
            let mut offset = 0;
            while let Some(record) = Record::decode(bytes.slice(offset..)) {
                index.add(&record, Place { segment, offset: offset as u32, bytes: record.encoded_len() as u32 });
                offset += record.encoded_len();
            }
            let is_newest = segment >= synced_segment && !path_of(folder, segment + 1).try_exists()?;
            if !is_newest && offset < bytes.len() || segment == synced_segment && (offset as u64) < synced_length {
                return Err(refusal(&path));
            }
            lengths.push_back(offset as u64);
            if is_newest {
                break;
            }
            segment += 1;
        }
        let open = |path| File::options().write(true).open(path);
        let newest = open(path_of(folder, segment))?;
        let segments = Self { folder: folder.to_owned(), disk, first, lengths, newest, mark: open(mark_path)? };
        segments.newest.set_len(segments.newest_length())?;
        // What a killed process wrote may be in the system's memory only, and Raft takes it for synced.
        segments.sync()?;
        // A crash may have come between noting that a segment is gone and removing it.
        (1..first).rev().try_for_each(|older| fs::remove_file(path_of(folder, older))).ok();
        Ok((segments, index))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A segment takes no more once it is this long.
    pub fn segment_bytes(&self) -> u64 {
        (self.disk.reserve_bytes() / 32).clamp(256 << 10, 8 << 20)
    }

    pub fn total_bytes(&self) -> u64 {
        self.lengths.iter().sum()
    }

    /// `None` if it is the newest too.
    pub fn oldest(&self) -> Option<u64> {
        (self.lengths.len() > 1).then_some(self.first)
    }

    fn newest_number(&self) -> u64 {
        self.first + self.lengths.len() as u64 - 1
    }

    fn newest_length(&self) -> u64 {
        self.lengths.back().copied().unwrap_or(0)
    }

    /// Writes and syncs the records, and returns their places.
    pub fn append(&mut self, records: &[Record]) -> io::Result<Vec<Place>> {
        #[cfg(feature = "faults")]
        crate::faults::before_log_sync(&self.disk.folder)?;
        let mut places = Vec::with_capacity(records.len());
        let mut rest = records;
        while !rest.is_empty() {
            if self.newest_length() >= self.segment_bytes() {
                self.begin_segment()?;
            }
            let start = self.newest_length();
            let mut buffer = Vec::new();
            while start + (buffer.len() as u64) < self.segment_bytes()
                && let Some(record) = rest.split_off_first()
            {
                let offset = start as u32 + buffer.len() as u32;
                places.push(Place { segment: self.newest_number(), offset, bytes: record.encoded_len() as u32 });
                record.encode(&mut buffer);
            }
            self.disk.insist(buffer.len() as u64, || self.newest.write_all_at(&buffer, start))?;
            self.lengths.pop_back();
            self.lengths.push_back(start + buffer.len() as u64);
            self.sync()?;
        }
        Ok(places)
    }

    fn begin_segment(&mut self) -> io::Result<()> {
        let path = path_of(&self.folder, self.newest_number() + 1);
        self.newest = self.disk.insist(0, || File::create(&path))?;
        self.lengths.push_back(0);
        self.disk.measure();
        File::open(&self.folder)?.sync_all()
    }

    fn sync(&self) -> io::Result<()> {
        self.newest.sync_data()?;
        self.write_mark()
    }

    fn write_mark(&self) -> io::Result<()> {
        let mark = encode_mark([self.first, self.newest_number(), self.newest_length()]);
        self.disk.insist(0, || self.mark.write_all_at(&mark, 0))
    }

    /// No record in it may count any more.
    pub fn remove_oldest(&mut self) -> io::Result<()> {
        self.lengths.pop_front();
        self.first += 1;
        self.write_mark()?;
        self.mark.sync_data()?;
        fs::remove_file(path_of(&self.folder, self.first - 1))?;
        self.disk.measure();
        Ok(())
    }
}
