//! The test harness: clusters of real processes on loopback addresses, fault injection, and
//! background load.

mod access;
mod binary;
mod cluster;
mod command;
mod counter;
mod damage;
mod hold;
mod indexes;
mod items;
mod log_segment;
mod node;
mod operator;
mod relay;
mod rows;
mod sample;
mod scanners;
mod seed;
mod shapes;
mod view;
mod volume;
mod wait;
mod worker_pool;
mod workload;

pub use binary::{binary, program_in, takes_groups};
pub use cluster::{Cluster, LEVEL, Setup, unused_host};
pub use command::{Output, isolated, withy};
pub use counter::{add_one, create_counter, request_id, send_until_answered, total_of};
pub use damage::Damage;
pub use hold::Hold;
pub use indexes::{
    INDEX_KINDS, build_index, check_lookups, count_found, find_values, finish_build, index_sizes,
    locate_term,
};
pub use items::{SIZES, create_items, int_in, item, key, stored_size};
pub use log_segment::LogSegment;
pub use node::{Fault, Node};
pub use relay::Relay;
pub use rows::{
    assert_refused, check_filled, create_table, fill, filler, partition_of, put_all, scan_values,
};
pub use sample::{contents, create_sample};
pub use scanners::Scanners;
pub use seed::seeded_rng;
pub use shapes::{alter, finish_job, new_key, retype, start_job};
pub use view::ClusterView;
pub use volume::{Volume, used_bytes};
pub use wait::{PATIENCE, WORK_PATIENCE, ensure, eventually};
pub use worker_pool::WorkerPool;
pub use workload::Workload;

/// Makes a test for each storage engine out of each `async fn(engine: &str)`.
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

/// Makes two tests out of each `async fn(setup: impl Fn(usize) -> Setup)`, which takes a number of
/// nodes: one in which all partitions lie in one group, and one in which they lie in several.
macro_rules! in_one_group_and_several {
    ($($test:ident),* $(,)?) => {
        mod one_group {
            $(#[tokio::test]
            async fn $test() {
                super::$test(|nodes| crate::harness::Setup::nodes(nodes).one_group()).await;
            })*
        }

        mod several_groups {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::harness::Setup::nodes).await;
            })*
        }
    };
}
pub(crate) use in_one_group_and_several;
