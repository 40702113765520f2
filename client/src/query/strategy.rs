//! The strategies for a distributed join, which a user may force.

use std::str::FromStr;

use withy_model::{Error, Result};
use withy_proto::v1;

/// How the rows of a join's two sides meet. A forced strategy that cannot give the right answer is
/// refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Chosen from the tables' layouts and sizes.
    #[default]
    Auto,
    /// Both sides are partitioned on the join key, and nothing moves.
    Colocated,
    /// A side that is not partitioned on the join key is sent to the other's partitions. If neither
    /// is, both move.
    Repartition,
    /// One side is sent to every node. A replicated table is there already.
    Broadcast,
    /// One side's keys are looked up in the other's key or global index.
    Lookup,
}

impl Strategy {
    /// Its value in a protobuf message.
    pub(super) fn number(self) -> i32 {
        i32::from(match self {
            Self::Auto => v1::Strategy::Auto,
            Self::Colocated => v1::Strategy::Colocated,
            Self::Repartition => v1::Strategy::Repartition,
            Self::Broadcast => v1::Strategy::Broadcast,
            Self::Lookup => v1::Strategy::Lookup,
        })
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "auto" => Self::Auto,
            "colocated" => Self::Colocated,
            "repartition" => Self::Repartition,
            "broadcast" => Self::Broadcast,
            "lookup" => Self::Lookup,
            _ => {
                return Err(Error::invalid(
                    "a strategy is auto, colocated, repartition, broadcast or lookup",
                ));
            }
        })
    }
}
