//! A table that is hashed on the join key stays where it is, and every node joins its part.

use withy_client::Strategy::{Auto, Colocated, Repartition};
use withy_client::{Client, Join, Row, Value};

use super::answer::ask;
use super::case::{Case, Mismatches, STRATEGIES};
use super::layouts::{hashed, one_copy};
use crate::harness::{create_table, put_all};

/// There are so many more of these that moving them would break the bound on `rows_shuffled`.
const SIZES: i64 = 4_000;
pub const PLACES: i64 = 1_000;

/// University N has 10 N students. Every fourth has a place, in one of 97 towns.
pub async fn create_universities(client: &Client) {
    let name = |number: i64| ("name", Value::Text(format!("uni{number}")));
    let sizes = create_table(
        client,
        "uni_sizes",
        "name text, students int",
        &["name"],
        hashed(&[]),
    )
    .await;
    put_all(
        &sizes,
        (0..SIZES).map(|number| Row::from([name(number), ("students", Value::Int(10 * number))])),
    )
    .await;
    let places = create_table(
        client,
        "uni_places",
        "town text, name text",
        &["town", "name"],
        hashed(&["town"]),
    )
    .await;
    let place = |number: i64| {
        Row::from([
            ("town", Value::Text(format!("town{}", number % 97))),
            name(4 * number),
        ])
    };
    put_all(&places, (0..PLACES).map(place)).await;
}

#[tokio::test]
async fn only_the_places_move_on_one_three_and_five_nodes() {
    let mut cluster = one_copy(1).start().await;
    create_universities(&cluster.client().await).await;
    let expected =
        (0..PLACES).map(|number| format!("uni{}|town{}|{}", 4 * number, number % 97, 40 * number));
    let joins = [("uni_sizes", "uni_places"), ("uni_places", "uni_sizes")]
        .map(|(left, right)| Join::new(left, right).on("name", "name"));

    let mut mismatches = Mismatches::default();
    for nodes in [1, 3, 5] {
        cluster.grow_to(nodes).await;
        let client = cluster.client().await;
        mismatches.setting = format!("{nodes} nodes,");
        for join in &joins {
            let case = Case::new(
                join.clone().columns(["uni_sizes.name", "town", "students"]),
                expected.clone(),
            );
            let case = case
                .refusing(&[Colocated])
                .shuffling(PLACES as u64, &[Auto, Repartition]);
            mismatches.check(&client, &case, &STRATEGIES).await;

            let stats = ask(&client, join.clone().count_only()).await.unwrap().stats;
            mismatches.expect(
                stats.nodes_contacted as usize == nodes,
                format!("not every node took part: {stats:?}"),
            );
            if nodes == 1 {
                mismatches.expect(
                    stats.rows_transferred == 0,
                    format!("rows left the only node: {stats:?}"),
                );
                continue;
            }
            mismatches.expect(
                stats.strategies == ["repartition"],
                format!("another strategy was chosen: {stats:?}"),
            );
            // Each place is on the node of its size already with a chance of one in `nodes`.
            let is_counted = stats.rows_shuffled > PLACES as u64 / 2
                && stats.bytes_shuffled > stats.rows_shuffled;
            mismatches.expect(
                is_counted,
                format!("the rows that moved are not counted: {stats:?}"),
            );
            let is_joined_in_parts =
                stats.rows_transferred < stats.rows_shuffled + PLACES as u64 / 4;
            mismatches.expect(is_joined_in_parts, format!("rows were gathered: {stats:?}"));

            let words = client.explain_join(join.clone()).await.unwrap();
            let is_told = words.strategy == "repartition" && words.moves.contains("uni_places");
            mismatches.expect(
                is_told && !words.reason.is_empty() && !words.plan.is_empty(),
                format!("{words:?}"),
            );
        }
    }
}
