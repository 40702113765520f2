//! Roles for access control: what the holder of a token may do.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Reason, Result};

/// Each role may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Role {
    /// Reads rows, definitions and the state of the cluster.
    Read,
    /// Also writes and deletes rows.
    Write,
    /// Also changes tables, indexes, nodes, placement and tokens.
    Admin,
}

impl Role {
    /// Refuses unless this role includes `needed`. `what` names the action in the message.
    pub fn require(self, needed: Self, what: &str) -> Result<()> {
        if self >= needed {
            return Ok(());
        }
        Err(Error::new(
            Reason::PermissionDenied,
            format!("{what} needs the role {needed}, and the token has {self}"),
        ))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let named = [Self::Read, Self::Write, Self::Admin]
            .into_iter()
            .find(|role| role.to_string() == text.to_lowercase());
        named.ok_or_else(|| Error::invalid("a role is read, write or admin"))
    }
}
