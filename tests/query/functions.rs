//! User-defined functions of a program that embeds nodes run on each node, where the data is.

use std::sync::Arc;

use withy_node::{Config, Node};
use withy_query::Engine;
use withy_query::datafusion::arrow::array::{ArrayRef, AsArray, Int64Array};
use withy_query::datafusion::arrow::datatypes::{DataType, Int64Type};
use withy_query::datafusion::common::{Result, ScalarValue};
use withy_query::datafusion::logical_expr::{
    Accumulator, AggregateUDF, ColumnarValue, ScalarUDF, Volatility, create_udaf, create_udf,
};

use super::answer::{ask, lines_of};
use super::layouts::hashed;
use crate::harness::{create_items, ensure, eventually};

const ROWS: i64 = 3_000;

/// `node_number(x)` tells which node worked it out.
fn node_number(number: i64) -> ScalarUDF {
    let body = move |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
        let rows = ColumnarValue::values_to_arrays(arguments)?[0].len();
        Ok(ColumnarValue::Array(Arc::new(Int64Array::from(vec![
            number;
            rows
        ]))))
    };
    create_udf(
        "node_number",
        vec![DataType::Int64],
        DataType::Int64,
        Volatility::Immutable,
        Arc::new(body),
    )
}

#[derive(Debug, Default)]
struct Squares(i64);

impl Accumulator for Squares {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.0 += values[0]
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .map(|int| int * int)
            .sum::<i64>();
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.0 += states[0]
            .as_primitive::<Int64Type>()
            .iter()
            .flatten()
            .sum::<i64>();
        Ok(())
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Int64(Some(self.0)))
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

fn sum_of_squares() -> AggregateUDF {
    create_udaf(
        "sum_of_squares",
        vec![DataType::Int64],
        Arc::new(DataType::Int64),
        Volatility::Immutable,
        Arc::new(|_| Ok(Box::new(Squares::default()))),
        Arc::new(vec![DataType::Int64]),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn scalar_and_aggregate_functions_run_on_every_node() {
    let folder = tempfile::tempdir().unwrap();
    let mut nodes: Vec<Node> = Vec::new();
    for number in 0..3 {
        let mut config = Config::new(folder.path().join(format!("n{number}")));
        config.listen = Some("127.0.0.1:0".to_owned());
        config.name = Some(format!("n{number}"));
        config.replicas = Some(1);
        config.join = nodes.iter().map(|node| node.address().to_owned()).collect();
        let engine = Engine::new()
            .max_tasks(2)
            .scalar_function(node_number(number));
        nodes.push(
            engine
                .aggregate_function(sum_of_squares())
                .start(config)
                .await
                .unwrap(),
        );
    }
    let client = nodes[0].client().await.unwrap();
    create_items(&client, "items", hashed(&[]), ROWS).await;
    eventually("a rebalance starts", async || {
        let status = client.status().await?;
        ensure(
            status.healthy
                && status
                    .nodes
                    .iter()
                    .filter(|node| node.state == "up")
                    .count()
                    == 3,
            &status,
        )?;
        Ok(client.apply_rebalance(None, Some(0)).await?)
    })
    .await;
    eventually("every node has its share", async || {
        let job = client.rebalance_status().await?;
        let status = client.status().await?;
        ensure(
            job.state != "running" && status.healthy && status.balanced,
            &status,
        )
    })
    .await;

    assert_eq!(
        lines_of(&client, "select distinct node_number(id) from items").await,
        ["0", "1", "2"]
    );
    let total = ask(&client, "select sum_of_squares(id) from items")
        .await
        .unwrap();
    assert_eq!(
        total.lines,
        [(0..ROWS).map(|id| id * id).sum::<i64>().to_string()]
    );
    assert!(
        total.stats.rows_transferred < ROWS as u64 / 10,
        "{:?}",
        total.stats
    );
    let grouped = "select size, sum_of_squares(size) from items where size in (2, 3) group by size";
    assert_eq!(lines_of(&client, grouped).await, ["2|1200", "3|2700"]);

    for node in nodes {
        node.stop().await;
    }
}
