//! Finds duplicate keys among any number of rows, by an external merge sort of their hashes.
//!
//! Sorted runs spill to a temporary file, and a k-way merge then brings equal hashes together.
//! Hashes have 128 bits, so the chance that two of a billion keys share one is under 10^-20.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use xxhash_rust::xxh3::xxh3_128;

/// 24 MiB of entries.
const RUN_ENTRIES: usize = 1 << 20;
const HASH_BYTES: usize = 16;
const ENTRY_BYTES: usize = HASH_BYTES + size_of::<u64>();

/// A key's hash, then its line number in big-endian, so that sorting the bytes groups equal keys
/// and orders their lines.
type Entry = [u8; ENTRY_BYTES];

/// The first line whose key is an earlier line's.
#[derive(Debug, PartialEq)]
pub(super) struct Duplicate {
    pub line: u64,
    pub earlier_line: u64,
    /// How many lines repeat a key in all.
    pub count: u64,
}

pub(super) struct DuplicateFinder {
    /// The length of a full run.
    run_entries: usize,
    /// The run that is being filled.
    entries: Vec<Entry>,
    /// Full runs, each sorted, end to end.
    spill: Option<File>,
    /// The number of runs in `spill`.
    runs: u64,
}

/// Reads one run of the spill file. All runs share the file's offset, so each read seeks first.
struct Run<'a> {
    file: &'a File,
    offset: u64,
}

impl Read for Run<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let read = self.file.read(buffer)?;
        self.offset += read as u64;
        Ok(read)
    }
}

fn next_entry(run: &mut dyn Read) -> io::Result<Option<Entry>> {
    let mut entry = [0; ENTRY_BYTES];
    match run.read_exact(&mut entry) {
        Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
        outcome => outcome.map(|()| Some(entry)),
    }
}

fn line_of(entry: &Entry) -> u64 {
    entry[HASH_BYTES..]
        .iter()
        .fold(0, |line, &byte| line << 8 | u64::from(byte))
}

impl Default for DuplicateFinder {
    fn default() -> Self {
        Self {
            run_entries: RUN_ENTRIES,
            entries: Vec::new(),
            spill: None,
            runs: 0,
        }
    }
}

impl DuplicateFinder {
    pub fn add(&mut self, key: &[u8], line: u64) -> io::Result<()> {
        let mut entry = [0; ENTRY_BYTES];
        entry[..HASH_BYTES].copy_from_slice(&xxh3_128(key).to_be_bytes());
        entry[HASH_BYTES..].copy_from_slice(&line.to_be_bytes());
        self.entries.push(entry);
        if self.entries.len() == self.run_entries {
            self.entries.sort_unstable();
            let mut file = self.spill.take().map_or_else(tempfile::tempfile, Ok)?;
            file.write_all(self.entries.as_flattened())?;
            self.spill = Some(file);
            self.entries.clear();
            self.runs += 1;
        }
        Ok(())
    }

    /// Merges the runs, and returns the first duplicate in the order of lines.
    pub fn first(mut self) -> io::Result<Option<Duplicate>> {
        self.entries.sort_unstable();
        let run_bytes = (self.run_entries * ENTRY_BYTES) as u64;
        let mut runs: Vec<Box<dyn Read + '_>> = vec![Box::new(self.entries.as_flattened())];
        if let Some(file) = &self.spill {
            for index in 0..self.runs {
                let offset = index * run_bytes;
                let run = Run { file, offset };
                runs.push(Box::new(BufReader::new(run.take(run_bytes))));
            }
        }
        let mut heads = BinaryHeap::new();
        for (index, run) in runs.iter_mut().enumerate() {
            heads.extend(next_entry(run)?.map(|entry| Reverse((entry, index))));
        }
        let mut previous: Option<Entry> = None;
        let mut earliest: Option<(u64, u64)> = None;
        let mut count = 0;
        while let Some(Reverse((entry, index))) = heads.pop() {
            if let Some(earlier) = previous
                && earlier[..HASH_BYTES] == entry[..HASH_BYTES]
            {
                let lines = (line_of(&entry), line_of(&earlier));
                earliest = Some(earliest.map_or(lines, |known| known.min(lines)));
                count += 1;
            }
            previous = Some(entry);
            heads.extend(next_entry(&mut runs[index])?.map(|entry| Reverse((entry, index))));
        }
        Ok(earliest.map(|(line, earlier_line)| Duplicate {
            line,
            earlier_line,
            count,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn first_among(keys: impl Iterator<Item = u32>) -> Option<Duplicate> {
        let mut finder = DuplicateFinder {
            run_entries: 64,
            ..DuplicateFinder::default()
        };
        for (key, line) in keys.zip(1..) {
            finder.add(&key.to_be_bytes(), line).unwrap();
        }
        finder.first().unwrap()
    }

    #[test]
    fn finds_the_first_repeat_across_spilled_runs() {
        assert_eq!(first_among(0..1_000), None);
        let keys = (0..500).chain([300, 7, 300]).chain(500..1_000).chain([999]);
        assert_eq!(
            first_among(keys),
            Some(Duplicate {
                line: 501,
                earlier_line: 301,
                count: 4
            })
        );
    }
}
