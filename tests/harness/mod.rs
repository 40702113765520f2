//! Real clusters on loopback addresses, faults to put them through, and load to keep on them meanwhile.

mod cluster;
mod command;
mod node;
mod rows;
mod seed;
mod wait;
mod workload;

pub use cluster::{Cluster, Setup};
pub use command::{Output, withy};
pub use node::{Fault, Node};
pub use rows::{assert_refused, create_table, put_all, scan_values};
pub use seed::seeded_rng;
pub use wait::{ensure, eventually};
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
