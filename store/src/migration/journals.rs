//! Backups of fjall's journals, kept while it opens.
//!
//! Opening truncates a journal at the first damage. If the database is then refused, the copies go
//! back, so a refused start changes nothing and whatever lay behind the damage is still there.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::error::damaged;

pub(super) struct Journals {
    /// The folder of the copies.
    copies: PathBuf,
    /// Each journal and its copy, oldest first.
    files: Vec<(PathBuf, PathBuf)>,
}

impl Journals {
    pub fn copy(database: &Path) -> io::Result<Self> {
        fs::create_dir_all(database)?;
        let copies = database.with_extension("opening");
        fs::create_dir_all(&copies)?;
        let mut files = Vec::new();
        for entry in fs::read_dir(database)? {
            let entry = entry?;
            if entry
                .path()
                .extension()
                .is_some_and(|extension| extension == "jnl")
            {
                let copy = copies.join(entry.file_name());
                if let Err(cause) = fs::copy(entry.path(), &copy) {
                    // On a full disk, half a copy would take up what little room there is.
                    fs::remove_dir_all(&copies).ok();
                    return Err(cause);
                }
                files.push((entry.path(), copy));
            }
        }
        // Journals are numbered, so a shorter name is an older one.
        files.sort_by_key(|(journal, _)| (journal.as_os_str().len(), journal.clone()));
        Ok(Self { copies, files })
    }

    /// Fails if opening took data off any journal but the newest, which alone can have a torn tail.
    /// The others were synced whole, and end in zeros at most.
    pub fn check_sealed(&self) -> io::Result<()> {
        for (journal, copy) in self.files.iter().rev().skip(1) {
            // fjall deletes a journal once it has flushed all that it read from it.
            let Ok(kept) = fs::metadata(journal) else {
                continue;
            };
            let mut rest = BufReader::new(File::open(copy)?);
            rest.seek(SeekFrom::Start(kept.len()))?;
            let lost = rest.bytes().find(|byte| !matches!(byte, Ok(0)));
            if lost.transpose()?.is_some() {
                return Err(damaged(format_args!(
                    "the journal {} is damaged",
                    journal.display()
                )));
            }
        }
        Ok(())
    }

    pub fn restore(self) -> io::Result<()> {
        for (journal, copy) in &self.files {
            File::open(copy)?.sync_all()?;
            fs::rename(copy, journal)?;
        }
        self.discard()
    }

    pub fn discard(self) -> io::Result<()> {
        fs::remove_dir_all(self.copies)
    }
}
