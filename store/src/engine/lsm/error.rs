//! The errors of `lsm-tree` as I/O errors.

use std::io;

use crate::error::damaged;

/// Takes every error that is not one of I/O for damage.
pub(crate) fn from_lsm_error(error: lsm_tree::Error) -> io::Error {
    match error {
        lsm_tree::Error::Io(cause) => cause,
        other => damaged(format_args!("the stored data is damaged ({other})")),
    }
}
