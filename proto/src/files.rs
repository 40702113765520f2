//! Conversions of the files behind external tables.

use withy_model::{Error, FilePart, FileSet, FileVersion, Result};

use crate::peer::file_step::Part;
use crate::v1::{self, file_set};

impl From<FileVersion> for file_set::File {
    fn from(FileVersion { name, bytes, stamp }: FileVersion) -> Self {
        Self { name, bytes, stamp }
    }
}

impl From<file_set::File> for FileVersion {
    fn from(file_set::File { name, bytes, stamp }: file_set::File) -> Self {
        Self { name, bytes, stamp }
    }
}

impl From<FileSet> for v1::FileSet {
    fn from(files: FileSet) -> Self {
        let option = |(name, value)| file_set::Option { name, value };
        Self {
            location: files.location,
            format: files.format.to_string(),
            options: files.options.into_iter().map(option).collect(),
            pinned: files.pinned.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::FileSet> for FileSet {
    type Error = Error;

    fn try_from(message: v1::FileSet) -> Result<Self> {
        let options = message.options.into_iter();
        Ok(Self {
            location: message.location,
            format: message.format.parse()?,
            options: options.map(|it| (it.name, it.value)).collect(),
            pinned: message.pinned.into_iter().map(Into::into).collect(),
        })
    }
}

impl From<FilePart> for Part {
    fn from(part: FilePart) -> Self {
        Self {
            file: Some(part.file.into()),
            row_group: part.row_group,
            rows: part.rows,
            bytes: part.bytes,
        }
    }
}

impl From<Part> for FilePart {
    fn from(message: Part) -> Self {
        Self {
            file: message.file.unwrap_or_default().into(),
            row_group: message.row_group,
            rows: message.rows,
            bytes: message.bytes,
        }
    }
}
