//! An external merge sort of keys with their values, all bytes. Whoever loads blocks of rows sorts them
//! with it: an import, a restore, and a node that copies a table.
//!
//! Sorted runs spill to one temporary file, and a k-way merge reads them back. A record is the
//! lengths of its key and its value (4 bytes each), and then both.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Read, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

const RUN_BYTES: usize = 32 << 20;
const HEADER_BYTES: usize = 8;
const WRITE_BUFFER_BYTES: usize = 256 << 10;
const READ_BUFFER_BYTES: usize = 16 << 10;

pub struct Sorter {
    /// Where its file goes.
    folder: PathBuf,
    /// The memory at which a run is full.
    run_bytes: usize,
    /// The records of the run that is being filled, in the order of their arrival.
    records: Vec<u8>,
    slots: Vec<Slot>,
    spill: Option<File>,
    /// Where each full run lies in `spill`.
    runs: Vec<Range<u64>>,
}

/// Stands for a record while a run is sorted.
struct Slot {
    /// The start of the key, padded with zeros, which decides most comparisons.
    prefix: [u64; 2],
    start: usize,
}

/// The lengths of a record's key and value.
fn lengths(header: &[u8]) -> [usize; 2] {
    let (numbers, _) = header.as_chunks();
    [0, 1].map(|at| u32::from_le_bytes(numbers[at]) as usize)
}

impl Default for Sorter {
    fn default() -> Self {
        Self::new(std::env::temp_dir(), RUN_BYTES)
    }
}

impl Sorter {
    pub fn new(folder: PathBuf, run_bytes: usize) -> Self {
        Self {
            folder,
            run_bytes,
            records: Vec::new(),
            slots: Vec::new(),
            spill: None,
            runs: Vec::new(),
        }
    }

    /// The key is given in two parts, to spare the caller from joining them.
    pub fn push(&mut self, key: [&[u8]; 2], value: &[u8]) -> io::Result<()> {
        let start = self.records.len();
        let key_bytes = key[0].len() + key[1].len();
        for length in [key_bytes, value.len()] {
            self.records.extend((length as u32).to_le_bytes());
        }
        for part in [key[0], key[1], value] {
            self.records.extend_from_slice(part);
        }
        let mut padded = [[0; 8]; 2];
        let head = &self.records[start + HEADER_BYTES..][..key_bytes.min(16)];
        padded.as_flattened_mut()[..head.len()].copy_from_slice(head);
        let prefix = padded.map(u64::from_be_bytes);
        self.slots.push(Slot { prefix, start });
        if self.records.len() + size_of_val(&self.slots[..]) >= self.run_bytes {
            self.spill_run()?;
        }
        Ok(())
    }

    fn spill_run(&mut self) -> io::Result<()> {
        let mut file = self
            .spill
            .take()
            .map_or_else(|| tempfile::tempfile_in(&self.folder), Ok)?;
        let start = file.stream_position()?;
        self.write_run(BufWriter::with_capacity(WRITE_BUFFER_BYTES, &file))?;
        self.runs.push(start..file.stream_position()?);
        self.spill = Some(file);
        Ok(())
    }

    /// Writes the run that is in memory in order, and empties it.
    fn write_run(&mut self, mut out: impl Write) -> io::Result<()> {
        let record = |slot: &Slot| &self.records[slot.start..];
        let key = |slot: &Slot| &record(slot)[HEADER_BYTES..][..lengths(record(slot))[0]];
        self.slots
            .sort_unstable_by(|a, b| a.prefix.cmp(&b.prefix).then_with(|| key(a).cmp(key(b))));
        for slot in self.slots.drain(..) {
            let [key_bytes, value_bytes] = lengths(record(&slot));
            out.write_all(&record(&slot)[..HEADER_BYTES + key_bytes + value_bytes])?;
        }
        self.records.clear();
        out.flush()
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        let mut last = Vec::with_capacity(self.records.len());
        self.write_run(&mut last)?;
        drop((self.records, self.slots));
        let mut runs: Vec<Box<dyn BufRead + Send + Sync>> = vec![Box::new(Cursor::new(last))];
        if let Some(file) = self.spill.map(Arc::new) {
            for left in self.runs {
                let file = file.clone();
                let run = SpilledRun { file, left };
                runs.push(Box::new(BufReader::with_capacity(READ_BUFFER_BYTES, run)));
            }
        }

        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            let mut head = Head {
                run: index,
                ..Head::default()
            };
            if head.advance(run)? {
                heads.push(Reverse(head));
            }
        }
        Ok(Sorted { runs, heads })
    }
}

/// The records that are left, in the order of their keys.
pub struct Sorted {
    runs: Vec<Box<dyn BufRead + Send + Sync>>,
    heads: BinaryHeap<Reverse<Head>>,
}

impl Sorted {
    /// Gives each key and its value to `take`, up to and with the first for which that returns false.
    pub fn merge(&mut self, mut take: impl FnMut(&[u8], &[u8]) -> bool) -> io::Result<()> {
        let Self { runs, heads } = self;
        let mut value = Vec::new();
        let mut wants_more = true;
        while wants_more && let Some(mut least) = heads.peek_mut() {
            let Reverse(head) = &mut *least;
            value.resize(head.value_bytes, 0);
            runs[head.run].read_exact(&mut value)?;
            wants_more = take(&head.key, &value);
            if !head.advance(&mut runs[head.run])? {
                PeekMut::pop(least);
            }
        }
        Ok(())
    }
}

/// The next key of a run. Its value is left in the run, since one for each could fill the memory.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    key: Vec<u8>,
    run: usize,
    value_bytes: usize,
}

impl Head {
    /// Returns false at the end of the run.
    fn advance(&mut self, run: &mut impl BufRead) -> io::Result<bool> {
        if run.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut header = [0; HEADER_BYTES];
        run.read_exact(&mut header)?;
        let [key_bytes, value_bytes] = lengths(&header);
        self.key.resize(key_bytes, 0);
        run.read_exact(&mut self.key)?;
        self.value_bytes = value_bytes;
        Ok(true)
    }
}

struct SpilledRun {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for SpilledRun {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.left.end - self.left.start).min(buffer.len() as u64);
        let read = self
            .file
            .read_at(&mut buffer[..most as usize], self.left.start)?;
        self.left.start += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn records_come_out_sorted_however_many_runs_there_are() {
        let mut rng = StdRng::seed_from_u64(1);
        // Mostly zeros, so that keys share their prefix, and differ from it only in length.
        let mut bytes = |most: usize| -> Vec<u8> {
            let length = rng.random_range(0..most);
            (0..length)
                .map(|_| rng.random_ratio(1, 12).into())
                .collect()
        };
        let mut records: Vec<_> = (0..2_000).map(|_| (bytes(30), bytes(60))).collect();
        let sorted = [1, 1_000, RUN_BYTES].map(|run_bytes| {
            let mut sorter = Sorter::new(std::env::temp_dir(), run_bytes);
            for (key, value) in &records {
                let (head, tail) = key.split_at(key.len() / 3);
                sorter.push([head, tail], value).unwrap();
            }
            let mut sorted = Vec::new();
            let take = |key: &[u8], value: &[u8]| {
                sorted.push((key.to_vec(), value.to_vec()));
                true
            };
            sorter.finish().unwrap().merge(take).unwrap();
            sorted
        });
        records.sort();
        for mut sorted in sorted {
            assert!(sorted.is_sorted_by_key(|(key, _)| key));
            sorted.sort();
            assert_eq!(sorted, records);
        }
    }
}
