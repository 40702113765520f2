//! Where keys lie: their hash partitions, the lookup table, and the plans that move them.

mod buckets;
mod lookup;
mod planner;
mod relief;
mod simulator;

use proptest::test_runner::{Config, RngSeed};
use withy_model::{Table, TableId, TableSpec, parse_columns};

const TABLE: TableId = TableId(7);

fn seeded() -> Config {
    Config {
        cases: 1_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}

fn define(columns: &str, key: &[&str], partitioning: &str) -> Table {
    let spec = TableSpec::new("t", parse_columns(columns).unwrap(), key)
        .partitioned(partitioning.parse().unwrap());
    Table::new(TABLE, 1, spec).unwrap()
}
