//! A cluster with fewer groups than nodes still spreads a query over its nodes.

use withy_client::{Partitioning, Sql, Value};

use super::case::{Case, Mismatches, STRATEGIES};
use super::layouts::hashed;
use crate::harness::{Setup, fill};

const ROWS: i64 = 600;

#[tokio::test]
async fn the_voters_of_one_group_each_read_a_slice() {
    let cluster = Setup::nodes(3).one_group().start().await;
    let client = cluster.client().await;
    let cuts = (1..6).map(|part| Value::Int(part * 100)).collect();
    fill(&client, "ranged", Partitioning::Range(cuts), ROWS).await;
    for name in ["one", "other"] {
        fill(&client, name, hashed(&[]), ROWS).await;
    }

    for from in ["one", "ranged", "one join other using (id)"] {
        let query = format!("select id from {from}");
        let mut result = client.sql(Sql::new(query)).await.unwrap();
        while result.next().await.unwrap().is_some() {}
        let stats = result.stats().unwrap();
        assert_eq!(
            (stats.nodes_contacted, stats.rows_shuffled),
            (3, 0),
            "{from}"
        );
    }

    // So many keys are read where they lie, and must meet the other table's rows there.
    let ids: Vec<_> = (0..ROWS).step_by(3).map(|id| id.to_string()).collect();
    let listed = format!("a.id in ({})", ids.join(", "));
    let mut mismatches = Mismatches::default();
    for table in ["other", "ranged"] {
        let query = format!("select a.id from one a join {table} b on a.id = b.id where {listed}");
        let case = Case::new(query.as_str(), ids.clone()).perhaps_refusing(&STRATEGIES[1..]);
        mismatches.check(&client, &case, &STRATEGIES).await;
    }
}
