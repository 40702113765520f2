//! User-defined SQL functions that run on every node: `cargo run --release --example pi`.
//!
//! A Monte Carlo estimate of pi. Three embedded nodes throw darts at a square, each for the rows
//! that it holds. The share that lands within a quarter circle is a quarter of pi. Only each node's
//! totals cross the network.

use std::sync::Arc;
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use withy_client::{Condition, Row, Sql, TableSpec, Value, Write, parse_columns};
use withy_node::{Config, Node};
use withy_query::Engine;
use withy_query::datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use withy_query::datafusion::arrow::datatypes::{DataType, Int64Type};
use withy_query::datafusion::common::{Result, ScalarValue};
use withy_query::datafusion::logical_expr::{
    Accumulator, AggregateUDF, ColumnarValue, ScalarUDF, Volatility, create_udaf, create_udf,
};

const NODES: usize = 3;
const ROUNDS: i64 = 1_000;
const DARTS_A_ROUND: i64 = 20_000;

/// `hits(seed, darts)`: how many of that many darts land within the circle.
fn hits() -> ScalarUDF {
    let body = |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
        let arrays = ColumnarValue::values_to_arrays(arguments)?;
        let seeds = arrays[0].as_primitive::<Int64Type>();
        let darts = arrays[1].as_primitive::<Int64Type>();
        let rounds = seeds.iter().zip(darts);
        let hits: Int64Array = rounds
            .map(|(seed, darts)| Some(throw(seed?, darts?)))
            .collect();
        Ok(ColumnarValue::Array(Arc::new(hits)))
    };
    create_udf(
        "hits",
        vec![DataType::Int64; 2],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(body),
    )
}

fn throw(seed: i64, darts: i64) -> i64 {
    let mut rng = StdRng::seed_from_u64(seed as u64);
    (0..darts)
        .filter(|_| rng.random::<f64>().hypot(rng.random()) < 1.0)
        .count() as i64
}

/// `estimate_pi(hits, darts)`. Each node keeps a [`Tally`] of its rows, and one merges them.
fn estimate_pi() -> AggregateUDF {
    create_udaf(
        "estimate_pi",
        vec![DataType::Int64; 2],
        Arc::new(DataType::Float64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Tally::default()))),
        Arc::new(vec![DataType::Int64; 2]),
    )
}

#[derive(Debug, Default)]
struct Tally {
    hits: i64,
    darts: i64,
}

impl Accumulator for Tally {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let total = |array: &ArrayRef| {
            array
                .as_primitive::<Int64Type>()
                .iter()
                .flatten()
                .sum::<i64>()
        };
        self.hits += total(&values[0]);
        self.darts += total(&values[1]);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.hits.into(), self.darts.into()])
    }

    /// A state has the same two columns as the input.
    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(
            (self.darts > 0).then(|| 4.0 * self.hits as f64 / self.darts as f64),
        ))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = tempfile::tempdir()?;
    let mut nodes: Vec<Node> = Vec::new();
    for number in 0..NODES {
        let mut config = Config::new(folder.path().join(format!("n{number}")));
        config.listen = Some("127.0.0.1:0".to_owned());
        config.name = Some(format!("n{number}"));
        config.join = nodes.iter().map(|node| node.address().to_owned()).collect();
        // Any node may run any part of a query, so each needs the same functions.
        let engine = Engine::new()
            .scalar_function(hits())
            .aggregate_function(estimate_pi());
        nodes.push(engine.start(config).await?);
    }
    let client = nodes[0].client().await?;
    while !client.status().await?.healthy {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }

    let columns = parse_columns("seed int, darts int not null")?;
    let rounds = client
        .create_table(TableSpec::new("rounds", columns, &["seed"]))
        .await?;
    let round = |seed| {
        Row::from([
            ("seed", Value::Int(seed)),
            ("darts", Value::Int(DARTS_A_ROUND)),
        ])
    };
    let writes = (0..ROUNDS)
        .map(|seed| Write::Put(round(seed), Condition::default()))
        .collect();
    for written in rounds.batch_write(writes).await {
        written?;
    }

    let query = Sql::new("select estimate_pi(hits(seed, darts), darts) from rounds");
    let mut result = client.sql(query).await?;
    while let Some(row) = result.next().await? {
        println!(
            "After {} darts, pi is about {}",
            ROUNDS * DARTS_A_ROUND,
            row.values()[0]
        );
    }
    if let Some(stats) = result.stats() {
        println!(
            "{} nodes took part, and {} rows crossed between them",
            stats.nodes_contacted, stats.rows_transferred
        );
    }

    for node in nodes {
        node.stop().await;
    }
    Ok(())
}
