//! Joins that are larger than a node's memory for queries spill to disk, and stay within it.

use withy_client::Strategy::Auto;
use withy_client::{Row, Sql, Value};

use super::answer::ask;
use super::case::{Case, Mismatches};
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{create_table, put_all};

const PAD_BYTES: usize = 512;
const ROWS_AT_ONCE: usize = 4_096;

#[tokio::test]
async fn a_join_of_four_times_the_budget_finishes_within_it_even_with_half_its_rows_under_one_key()
{
    let cluster = spread(one_copy(2).flag("--memory", "64MiB")).await;
    let client = cluster.client().await;
    let budget_bytes = cluster.nodes[0].activity().await.memory_limit_bytes;
    assert_eq!(budget_bytes, 16 << 20);

    // The table is both sides of each join, so each of the two nodes joins as many bytes as the
    // table has.
    let rows = (4 * budget_bytes / PAD_BYTES as u64) as i64;
    let table = create_table(
        &client,
        "wide",
        "id int, follower int, hot int, pad text",
        &["id"],
        hashed(&[]),
    )
    .await;
    let row = |id: i64| {
        Row::from([
            ("id", Value::Int(id)),
            ("follower", Value::Int((id + 1) % rows)),
            ("hot", Value::Int(id % 2 * id)),
            ("pad", Value::Text(format!("{id:0PAD_BYTES$}"))),
        ])
    };
    for first in (0..rows).step_by(ROWS_AT_ONCE) {
        put_all(&table, (first..first + ROWS_AT_ONCE as i64).map(row)).await;
    }

    // Comparing the pads keeps them in the rows of both sides until after the join.
    let totals = "select count(*), sum(case when a.pad > b.pad then 1 else 0 end)";
    let even = ask(
        &client,
        format!("{totals} from wide a join wide b on a.follower = b.id"),
    )
    .await
    .unwrap();
    assert_eq!(even.lines, [format!("{rows}|1")]);
    assert!(even.stats.bytes_spilled > 0, "{:?}", even.stats);

    let mut mismatches = Mismatches::default();
    for tables in ["wide a join wide b", "wide b join wide a"] {
        let case = Case::new(
            format!("{totals} from {tables} on a.hot = b.id"),
            [format!("{rows}|{}", rows / 2 - 1)],
        );
        mismatches.check(&client, &case, &[Auto]).await;
    }

    // The large key is on the side that an outer join does not keep, and odd ids alone are keys of
    // one row.
    let unmatched =
        "select count(*), count(b.pad), count(a.pad) from wide a left join wide b on a.id = b.hot";
    let case = Case::new(unmatched, [format!("{0}|{rows}|{0}", rows + rows / 2 - 1)]);
    mismatches.check(&client, &case, &[Auto]).await;
    let nulls = "select count(*), count(b.pad), count(a.pad) from wide a full join wide b on nullif(a.hot, 0) = nullif(b.hot, 0)";
    mismatches
        .check(
            &client,
            &Case::new(nulls, [format!("{}|{rows}|{rows}", rows + rows / 2)]),
            &[Auto],
        )
        .await;

    // Nothing reads on, so this one stands still with its memory and its files until it is
    // cancelled.
    let pads = Sql::new(
        "select a.pad as own, b.pad as other from wide a join wide b on a.follower = b.id",
    );
    let unread = client.sql(pads).await.unwrap();
    cluster
        .activity_where("the join holds files", |all| {
            all.iter().any(|it| it.spill_bytes > 0)
        })
        .await;
    drop(unread);

    for activity in cluster.idle().await {
        assert!(
            (1..=activity.memory_limit_bytes).contains(&activity.peak_memory_bytes),
            "{activity:?}"
        );
    }
    cluster.healthy().await;
}
