//! Windows run where their rows are, and give the same results however the rows fall into batches.

use super::answer::{ask, lines_of};
use super::layouts::{hashed, one_copy, spread};
use crate::harness::{Setup, create_items};

#[tokio::test]
async fn a_window_with_partitions_runs_on_every_node() {
    let cluster = spread(one_copy(3)).await;
    let client = cluster.client().await;
    create_items(&client, "items", hashed(&[]), 2_000).await;
    // Only the totals travel, unless the rows must first be brought together.
    for (call, total, most_sent) in [
        ("count(*) over (partition by id)", 2_000, 10),
        (
            "count(*) filter (where size < 5) over (partition by id)",
            1_000,
            10,
        ),
        ("count(*) over (partition by size)", 400_000, 2_010),
        (
            "rank() over (partition by id % 500 order by id)",
            5_000,
            2_010,
        ),
        (
            "lag(case when id < 500 then 1 end) ignore nulls \
             over (partition by id % 500 order by id)",
            1_500,
            2_010,
        ),
    ] {
        let query = format!("select sum(result) from (select {call} as result from items)");
        let answer = ask(&client, query.as_str()).await.unwrap();
        assert_eq!(answer.lines, [total.to_string()], "{call}");
        assert!(
            answer.stats.rows_transferred <= most_sent,
            "{call}: {answer:?}"
        );
        let plan = lines_of(&client, format!("explain {query}")).await.concat();
        assert!(plan.contains("Window: each node"), "{call}: {plan}");
    }
}

const FRAMES: [&str; 14] = [
    "",
    "rows unbounded preceding",
    "rows between unbounded preceding and 3 preceding",
    "rows between 9 preceding and 2 preceding",
    "rows between 1 following and 12 following",
    "rows between current row and unbounded following",
    "range between unbounded preceding and unbounded following",
    "range between 3 preceding and 1 preceding",
    "range between 1 preceding and 2 following",
    "groups between 2 preceding and 1 preceding",
    "groups between current row and 1 following",
    "groups between unbounded preceding and 1 following",
    "groups between unbounded preceding and 1 preceding",
    "groups between 1 following and 2 following",
];

const CALLS: &str = "sum(n) over w, count(*) filter (where n > 3) over w, min(n) over w, \
    string_agg(n::text, '') over w, first_value(n) over w, last_value(n) over w, \
    nth_value(n, 3) over w, first_value(n) ignore nulls over w, rank() over w, \
    dense_rank() over w, cume_dist() over w";
/// These tell peers apart, so they are used only where no two rows are peers.
const CALLS_BY_ROW: &str = ", row_number() over w, ntile(4) over w, lag(n, 2) over w, \
    lead(n, 7) over w, lag(n) ignore nulls over w, lead(n) ignore nulls over w";

/// The oracle's tables fit in one batch. Here the same rows come in one batch and in many.
#[tokio::test]
async fn results_do_not_depend_on_where_batches_end() {
    let cluster = Setup::nodes(1).flag("--memory", "64MiB").start().await;
    let client = cluster.client().await;
    for frame in FRAMES {
        let (order, by_row) = match frame.starts_with("rows") {
            true => ("id", CALLS_BY_ROW),
            false => ("peers", ""),
        };
        let mut results = Vec::new();
        // A long text anywhere in a query makes all of its batches short: of 3 and 13 rows here.
        for pad_bytes in [1, 5_000, 20_000] {
            let query = format!(
                "select id, {CALLS}{by_row} from (\
                   select value as id, value * value / 4000 as part, \
                          case when value % 50 > 7 then value / 4 end as peers, \
                          case when value % 50 > 7 then nullif(value / 4 % 7, 2) end as n \
                   from generate_series(1, 150) \
                   where lpad(value::text, {pad_bytes}) <> '') \
                 window w as (partition by part order by {order} {frame})"
            );
            results.push(lines_of(&client, query).await);
        }
        assert_eq!(results[0].len(), 150);
        assert_eq!(results[0], results[1], "{frame}");
        assert_eq!(results[0], results[2], "{frame}");
    }
}
