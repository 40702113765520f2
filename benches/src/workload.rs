//! The mixes of operations. Those named after YCSB have its proportions and its choice of keys, on
//! rows of one field.

use std::fmt;
use std::str::FromStr;

use rand::Rng;
use withy_model::{Error, Result};

/// The most rows of one scan.
const SCAN_ROWS: usize = 100;

/// A mix of operations, with a distribution of keys. [`Workload::summary`] describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Workload {
    Put,
    Get,
    Scan,
    YcsbA,
    YcsbB,
    YcsbC,
    YcsbD,
    YcsbE,
    YcsbF,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Get,
    Put,
    /// A put of a key that is new.
    Insert,
    Scan,
    /// A get and a put on condition of its version, repeated until the condition holds.
    ReadModifyWrite,
}

/// Which keys are asked for most.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Popularity {
    Uniform,
    Zipfian,
    /// Zipfian, from the newest key back.
    Latest,
}

impl Workload {
    pub const ALL: [Self; 9] = [
        Self::Put,
        Self::Get,
        Self::Scan,
        Self::YcsbA,
        Self::YcsbB,
        Self::YcsbC,
        Self::YcsbD,
        Self::YcsbE,
        Self::YcsbF,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Put => "put",
            Self::Get => "get",
            Self::Scan => "scan",
            Self::YcsbA => "ycsb-a",
            Self::YcsbB => "ycsb-b",
            Self::YcsbC => "ycsb-c",
            Self::YcsbD => "ycsb-d",
            Self::YcsbE => "ycsb-e",
            Self::YcsbF => "ycsb-f",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Put => "Puts, of any key",
            Self::Get => "Gets, of any key",
            Self::Scan => "Scans of 100 rows of a range table, from any key",
            Self::YcsbA => "50% gets, 50% puts; zipfian",
            Self::YcsbB => "95% gets, 5% puts; zipfian",
            Self::YcsbC => "Gets; zipfian",
            Self::YcsbD => "95% gets, mostly of the newest keys, 5% inserts",
            Self::YcsbE => "95% scans of 1 to 100 rows of a range table, 5% inserts; zipfian",
            Self::YcsbF => "50% gets, 50% conditional read-modify-writes; zipfian",
        }
    }

    /// Whether the keys must be loaded first.
    pub fn needs_rows(self) -> bool {
        self != Self::Put
    }

    pub(crate) fn scans(self) -> bool {
        matches!(self, Self::Scan | Self::YcsbE)
    }

    pub(crate) fn popularity(self) -> Popularity {
        match self {
            Self::Put | Self::Get | Self::Scan => Popularity::Uniform,
            Self::YcsbD => Popularity::Latest,
            _ => Popularity::Zipfian,
        }
    }

    /// Draws the next operation, in the proportions of the mix.
    pub(crate) fn operation(self, random: &mut impl Rng) -> Operation {
        match (self, random.random_range(0..100u32)) {
            (Self::Put, _) | (Self::YcsbA, 50..) | (Self::YcsbB, 95..) => Operation::Put,
            (Self::YcsbD | Self::YcsbE, 95..) => Operation::Insert,
            (Self::Scan | Self::YcsbE, _) => Operation::Scan,
            (Self::YcsbF, 50..) => Operation::ReadModifyWrite,
            _ => Operation::Get,
        }
    }

    pub(crate) fn scan_rows(self, random: &mut impl Rng) -> usize {
        if self == Self::YcsbE {
            random.random_range(1..=SCAN_ROWS)
        } else {
            SCAN_ROWS
        }
    }
}

impl Operation {
    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Put => "put",
            Self::Insert => "insert",
            Self::Scan => "scan",
            Self::ReadModifyWrite => "read-modify-write",
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Workload {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::ALL
            .into_iter()
            .find(|known| known.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::invalid(format!("{text:?} is not a workload; use {names}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::SmallRng;

    use super::*;

    #[test]
    fn mixes_have_the_proportions_of_ycsb() {
        use Operation::*;
        let mut random = SmallRng::seed_from_u64(1);
        for (workload, main, other, other_percent) in [
            (Workload::YcsbA, Get, Put, 50),
            (Workload::YcsbB, Get, Put, 5),
            (Workload::YcsbC, Get, Put, 0),
            (Workload::YcsbD, Get, Insert, 5),
            (Workload::YcsbE, Scan, Insert, 5),
            (Workload::YcsbF, Get, ReadModifyWrite, 50),
        ] {
            let drawn: Vec<_> = (0..100_000)
                .map(|_| workload.operation(&mut random))
                .collect();
            let count = |operation| drawn.iter().filter(|&&it| it == operation).count();
            assert_eq!(count(main) + count(other), drawn.len(), "{workload}");
            assert!(
                count(other).abs_diff(other_percent * 1_000) < 800,
                "{workload}"
            );
        }
    }
}
