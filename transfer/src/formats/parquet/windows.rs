//! Reading a row group's columns through one window each, so that a few large reads serve many pages, and memory
//! does not grow with the row group.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::errors::ParquetError;
use parquet::file::reader::{ChunkReader, Length};
use withy_model::{Error, Result};

/// What all windows take together, unless the columns are very many.
const ALL_BYTES: u64 = 32 << 20;
const LEAST_BYTES: u64 = 64 << 10;
const MOST_BYTES: u64 = 4 << 20;

/// A file that one thread reads at any offset.
pub(crate) trait ReadAt: Send + Sync {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes>;
}

impl ReadAt for File {
    fn read_at(&self, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        let mut file = self;
        let read = file
            .seek(SeekFrom::Start(range.start))
            .and_then(|_| file.read_exact(&mut bytes));
        read.map_err(|cause| Error::invalid(cause.to_string()))?;
        Ok(bytes.into())
    }
}

struct Window {
    column: Range<u64>,
    /// What was last read of the column, and its offset.
    held: Mutex<(u64, Bytes)>,
}

#[derive(Clone)]
pub(super) struct Windows {
    file: Arc<dyn ReadAt>,
    file_bytes: u64,
    windows: Arc<[Window]>,
    /// The reader's own errors keep only the text of the file's.
    pub failure: Arc<Mutex<Option<Error>>>,
}

pub(super) struct Cursor {
    windows: Windows,
    next: u64,
    held: Bytes,
}

impl Windows {
    pub fn new(file: Arc<dyn ReadAt>, file_bytes: u64, columns: Vec<Range<u64>>) -> Self {
        let window = |column| Window {
            column,
            held: Mutex::default(),
        };
        Self {
            file,
            file_bytes,
            windows: columns.into_iter().map(window).collect(),
            failure: Arc::default(),
        }
    }

    fn fetch(&self, range: Range<u64>) -> io::Result<Bytes> {
        let failed = |error: Error| io::Error::other(self.failure.lock().insert(error).clone());
        self.file.read_at(range).map_err(failed)
    }

    /// At least `least` bytes from `start` on.
    fn at(&self, start: u64, least: u64) -> io::Result<Bytes> {
        let end = start
            .checked_add(least)
            .filter(|&end| end <= self.file_bytes);
        let end = end.ok_or(io::ErrorKind::UnexpectedEof)?;
        let Some(window) = self.windows.iter().find(|it| it.column.contains(&start)) else {
            return self.fetch(start..end.max(self.file_bytes.min(start + LEAST_BYTES)));
        };
        let (offset, bytes) = &mut *window.held.lock();
        if start < *offset || end > *offset + bytes.len() as u64 {
            let size = (ALL_BYTES / self.windows.len() as u64).clamp(LEAST_BYTES, MOST_BYTES);
            let last = window.column.end.min(self.file_bytes);
            *bytes = self.fetch(start..end.max(last.min(start + size)))?;
            *offset = start;
        }
        Ok(bytes.slice((start - *offset) as usize..))
    }
}

impl Length for Windows {
    fn len(&self) -> u64 {
        self.file_bytes
    }
}

impl ChunkReader for Windows {
    type T = Cursor;

    fn get_read(&self, start: u64) -> Result<Cursor, ParquetError> {
        Ok(Cursor {
            windows: self.clone(),
            next: start,
            held: Bytes::new(),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.at(start, length as u64)?.slice(..length))
    }
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.held.is_empty() && self.next < self.windows.file_bytes {
            self.held = self.windows.at(self.next, 1)?;
            self.next += self.held.len() as u64;
        }
        let count = out.len().min(self.held.len());
        self.held.copy_to_slice(&mut out[..count]);
        Ok(count)
    }
}
