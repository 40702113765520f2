//! The log's files: numbered segments. Only the newest grows, and only the oldest is removed.
//!
//! A torn write and a damaged record look alike. So after each sync the file `synced` gets a
//! watermark of how far the segments reach: first segment(8) last segment(8) its length(8) and the
//! XXH3 of those (8). The watermark may be behind, and is never ahead. A bad record before it is
//! damage, and the log is refused and left as it is. One after it was never acknowledged.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use super::index::{Index, Location};
use super::record::Record;
use crate::disk::Disk;
use crate::error::damaged;
use crate::faults;

const WATERMARK: &str = "synced";

pub(super) struct Segments {
    folder: PathBuf,
    disk: Arc<Disk>,
    /// The number of the oldest segment.
    first: u64,
    /// The length of each segment, oldest first.
    lengths: VecDeque<u64>,
    newest: File,
    watermark: File,
}

fn path_of(folder: &Path, segment: u64) -> PathBuf {
    folder.join(format!("{segment:010}.log"))
}

pub(super) fn read(folder: &Path, location: Location) -> io::Result<Record> {
    let path = path_of(folder, location.segment);
    let mut bytes = vec![0; location.bytes as usize];
    File::open(&path)?.read_exact_at(&mut bytes, location.offset.into())?;
    Record::decode(bytes.into())
        .ok_or_else(|| damaged(format_args!("the log {} is damaged", path.display())))
}

/// How far the segments are known to be synced.
struct Watermark {
    first_segment: u64,
    last_segment: u64,
    last_length: u64,
}

impl Watermark {
    fn encode(&self) -> Vec<u8> {
        let numbers = [self.first_segment, self.last_segment, self.last_length];
        let mut bytes = numbers.map(u64::to_be_bytes).concat();
        bytes.extend(xxh3_64(&bytes).to_be_bytes());
        bytes
    }

    /// `None` if it is damaged.
    fn decode(bytes: &[u8]) -> Option<Self> {
        let mut rest = bytes.get(..24)?;
        let watermark = Self {
            first_segment: rest.get_u64(),
            last_segment: rest.get_u64(),
            last_length: rest.get_u64(),
        };
        (watermark.encode() == bytes).then_some(watermark)
    }
}

/// Adds a segment's records to the index, up to the first that is torn or damaged. Returns their
/// length.
fn index_records(segment: u64, bytes: &Bytes, index: &mut Index) -> usize {
    let mut offset = 0;
    while let Some(record) = Record::decode(bytes.slice(offset..)) {
        let location = Location {
            segment,
            offset: offset as u32,
            bytes: record.encoded_len() as u32,
        };
        index.add(&record, location);
        offset += record.encoded_len();
    }
    offset
}

impl Segments {
    /// Makes an empty log, atomically.
    pub fn create(folder: &Path) -> io::Result<()> {
        let draft = folder.with_extension("empty");
        fs::create_dir_all(&draft)?;
        File::create(path_of(&draft, 1))?;
        let watermark = Watermark {
            first_segment: 1,
            last_segment: 1,
            last_length: 0,
        };
        fs::write(draft.join(WATERMARK), watermark.encode())?;
        File::open(draft.join(WATERMARK))?.sync_all()?;
        File::open(&draft)?.sync_all()?;
        fs::rename(draft, folder)?;
        File::open(folder.join(".."))?.sync_all()
    }

    /// Reads every record, and cuts off a torn tail.
    pub fn open(folder: &Path, disk: Arc<Disk>) -> io::Result<(Self, Index)> {
        let refusal = |path: &Path| {
            damaged(format_args!(
                "the log {} is damaged or missing",
                path.display()
            ))
        };
        let watermark_path = folder.join(WATERMARK);
        let synced = fs::read(&watermark_path)
            .ok()
            .and_then(|bytes| Watermark::decode(&bytes))
            .ok_or_else(|| refusal(&watermark_path))?;
        let first = synced.first_segment;
        let mut index = Index::default();
        let mut lengths = VecDeque::new();
        let mut segment = first;
        loop {
            let path = path_of(folder, segment);
            let bytes = match fs::read(&path) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    return Err(refusal(&path));
                }
                outcome => Bytes::from(outcome?),
            };
            let length = index_records(segment, &bytes, &mut index);
            let is_newest =
                segment >= synced.last_segment && !path_of(folder, segment + 1).try_exists()?;
            let is_damaged = !is_newest && length < bytes.len();
            let lacks_synced =
                segment == synced.last_segment && (length as u64) < synced.last_length;
            if is_damaged || lacks_synced {
                return Err(refusal(&path));
            }
            lengths.push_back(length as u64);
            if is_newest {
                break;
            }
            segment += 1;
        }
        let open = |path| File::options().write(true).open(path);
        let newest = open(path_of(folder, segment))?;
        let segments = Self {
            folder: folder.to_owned(),
            disk,
            first,
            lengths,
            newest,
            watermark: open(watermark_path)?,
        };
        segments.newest.set_len(segments.newest_length())?;
        // What a killed process wrote may be in the page cache only, and Raft takes it for synced.
        segments.sync()?;
        // A crash may have come between noting that a segment is gone and removing it.
        for older in (1..first).rev() {
            if fs::remove_file(path_of(folder, older)).is_err() {
                break;
            }
        }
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

    /// The number of the oldest segment, unless it is the only one.
    pub fn oldest(&self) -> Option<u64> {
        (self.lengths.len() > 1).then_some(self.first)
    }

    pub fn newest_number(&self) -> u64 {
        self.first + self.lengths.len() as u64 - 1
    }

    fn newest_length(&self) -> u64 {
        self.lengths.back().copied().unwrap_or(0)
    }

    /// Writes and syncs the records, and returns their locations.
    pub fn append(&mut self, records: &[Record]) -> io::Result<Vec<Location>> {
        faults::before_log_sync(&self.disk.folder)?;
        let mut locations = Vec::with_capacity(records.len());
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
                locations.push(Location {
                    segment: self.newest_number(),
                    offset,
                    bytes: record.encoded_len() as u32,
                });
                record.encode(&mut buffer);
            }
            self.disk.retry_while_full(buffer.len() as u64, || {
                self.newest.write_all_at(&buffer, start)
            })?;
            self.lengths.pop_back();
            self.lengths.push_back(start + buffer.len() as u64);
            self.sync()?;
        }
        Ok(locations)
    }

    pub fn begin_segment(&mut self) -> io::Result<()> {
        let path = path_of(&self.folder, self.newest_number() + 1);
        self.newest = self.disk.retry_while_full(0, || File::create(&path))?;
        self.lengths.push_back(0);
        self.disk.measure();
        File::open(&self.folder)?.sync_all()
    }

    fn sync(&self) -> io::Result<()> {
        self.newest.sync_data()?;
        self.write_watermark()
    }

    fn write_watermark(&self) -> io::Result<()> {
        let watermark = Watermark {
            first_segment: self.first,
            last_segment: self.newest_number(),
            last_length: self.newest_length(),
        };
        let bytes = watermark.encode();
        self.disk
            .retry_while_full(0, || self.watermark.write_all_at(&bytes, 0))
    }

    /// Removes the oldest segment, which must hold no live record.
    pub fn remove_oldest(&mut self) -> io::Result<()> {
        self.lengths.pop_front();
        self.first += 1;
        self.write_watermark()?;
        self.watermark.sync_data()?;
        fs::remove_file(path_of(&self.folder, self.first - 1))?;
        self.disk.measure();
        Ok(())
    }
}
