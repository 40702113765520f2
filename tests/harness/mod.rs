//! Real clusters on loopback addresses, faults to put them through, and load to keep on them meanwhile.

mod access;
mod binary;
mod cluster;
mod command;
mod crew;
mod damage;
mod hold;
mod indexes;
mod items;
mod journal;
mod node;
mod operator;
mod relay;
mod rows;
mod sample;
mod scanners;
mod seed;
mod survey;
mod volume;
mod wait;
mod workload;

pub use binary::{binary, program_in};
pub use cluster::{Cluster, LEVEL, Setup, unused_host};
pub use command::{Output, isolated, withy};
pub use crew::Crew;
pub use damage::Damage;
pub use hold::Hold;
pub use indexes::{
    INDEX_KINDS, build_index, check_lookups, count_found, find_values, finish_build, index_sizes, locate_term,
};
pub use items::{SIZES, create_items, int_in, item, key, stored_size};
pub use journal::Journal;
pub use node::{Fault, Node};
pub use relay::Relay;
pub use rows::{assert_refused, check_filled, create_table, fill, filler, partition_of, put_all, scan_values};
pub use sample::{contents, create_sample};
pub use scanners::Scanners;
pub use seed::seeded_rng;
pub use survey::Survey;
pub use volume::{Volume, used_bytes};
pub use wait::{PATIENCE, WORK_PATIENCE, ensure, eventually};
pub use workload::Workload;

/// Makes two tests of each `async fn(engine: &str)`.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {
        mod fjall {
            $(#[tokio::test]
            async fn $test() {
                super::$test("fjall").await;
            })*
        }

        mod sled {
            $(#[tokio::test]
            async fn $test() {
                super::$test("sled").await;
            })*
        }
    };
}
pub(crate) use on_both_engines;
