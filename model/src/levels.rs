//! Levels: the versions of what nodes log and send, by which a running cluster is upgraded.
//!
//! A binary speaks its own level and the one before. The cluster rises to a level once every member's binary has it,
//! and until then nothing of that level is logged. Each feature that needs a level is named here.

use crate::{Error, Reason};

/// That of the first release.
pub const FIRST: u32 = 1;
/// The lowest and the highest that this binary speaks.
pub const OLDEST: u32 = 1;
pub const OWN: u32 = 2;

/// A request id that comes again with another request is refused.
pub const REQUEST_DIGESTS: u32 = 2;

/// The refusal of a feature while the cluster is below its level. `behind` names the nodes that hold it back.
pub fn not_reached(feature: &str, level: u32, behind: &[&str]) -> Error {
    let remedy = match behind {
        [] => "every node has it, so try again in a moment".to_owned(),
        names => format!("upgrade {} first", names.join(", ")),
    };
    Error::new(Reason::Refused, format!("{feature} needs the cluster at level {level}; {remedy}"))
}
