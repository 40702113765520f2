//! Windows, aggregates that keep their rows, and long constants stay within a node's memory for
//! queries: they spill, work on fewer rows at once, or are refused.

use withy_client::{Client, Reason, Sql};

use super::answer::{Query, ask, lines_of};
use crate::harness::{Cluster, Setup};

/// 24 MB, for a budget of 16 MiB.
const WIDE: &str = "(select value as id, repeat('x', 1995) || (10000 + value) as pad \
                    from generate_series(1, 12000))";

async fn start() -> (Cluster, Client) {
    let cluster = Setup::nodes(1).flag("--memory", "64MiB").start().await;
    let client = cluster.client().await;
    (cluster, client)
}

async fn check_peak(cluster: &Cluster) {
    for activity in cluster.idle().await {
        let budget = 1..=activity.memory_limit_bytes;
        assert!(budget.contains(&activity.peak_memory_bytes), "{activity:?}");
    }
}

/// The refusal names `what`, and says that it needs more than it may have.
async fn check_refused(client: &Client, query: impl Into<Query>, what: &str) {
    let error = ask(client, query).await.unwrap_err();
    assert_eq!(error.reason, Reason::LimitExceeded, "{error}");
    let figure_after = |words: &str| -> f64 {
        let (_, rest) = error.message.split_once(words).expect(&error.message);
        rest.split([' ', ',']).next().unwrap().parse().unwrap()
    };
    let needed = figure_after(&format!("{what} needs "));
    assert!(needed > figure_after("may have "), "{error}");
}

#[tokio::test]
async fn windows_over_more_than_the_budget_are_answered_within_it() {
    let (cluster, client) = start().await;
    let over_wide = |call: &str| {
        format!(
            "select count(*), sum(length(pad)), sum(result), \
             bool_and(right(pad, 5) = (10000 + id)::text) \
             from (select id, pad, {call} as result from {WIDE})"
        )
    };
    // Nothing is sorted here, so it is the window that spills.
    let whole = ask(&client, over_wide("count(*) over ()")).await.unwrap();
    assert_eq!(whole.lines, ["12000|24000000|144000000|true"]);
    assert!(whole.stats.bytes_spilled > 0, "{:?}", whole.stats);

    for (call, sum) in [
        ("count(*) over (partition by id % 1200)", 120_000),
        ("length(max(pad) over (partition by id % 2))", 24_000_000),
        ("ntile(2) over (order by pad)", 18_000),
        ("length(lag(pad) over (order by id))", 23_998_000),
        ("count(*) over (order by id > 6000)", 108_000_000),
        (
            "count(*) over (order by id rows between current row and 11999 following) \
             + row_number() over (order by id)",
            12_000 * 12_001,
        ),
    ] {
        let expected = format!("12000|24000000|{sum}|true");
        assert_eq!(
            lines_of(&client, over_wide(call)).await,
            [expected],
            "{call}"
        );
    }

    // The rows are few, and their results are twice the budget.
    let growing = format!(
        "select sum(length(joined)) from \
         (select string_agg(pad, '') over (order by id) as joined from {WIDE} where id <= 180)"
    );
    assert_eq!(lines_of(&client, growing).await, ["32580000"]);

    let holds_all =
        "length(max(pad) over (order by id rows between 1 preceding and 20000 following))";
    check_refused(&client, over_wide(holds_all), "a window function").await;
    check_peak(&cluster).await;
}

#[tokio::test]
async fn an_aggregate_that_keeps_its_rows_holds_one_group_at_a_time() {
    let (cluster, client) = start().await;
    for (call, bytes) in [
        ("string_agg(pad, '')", 24_000_000),
        ("string_agg(pad, '' order by id desc)", 24_000_000),
        ("string_agg(distinct pad, '')", 24_000_000),
        ("percentile_disc(0.5) within group (order by pad)", 80_000),
    ] {
        let query = format!(
            "select count(*), sum(length(result)) \
             from (select {call} as result from {WIDE} group by id % 40)"
        );
        assert_eq!(lines_of(&client, query).await, [format!("40|{bytes}")]);
    }
    let joined = format!(
        "select count(*), sum(length(result)) from generate_series(0, 39) \
         join (select id % 40 as key, string_agg(pad, '') as result from {WIDE} group by 1) \
         on key = value"
    );
    assert_eq!(lines_of(&client, joined).await, ["40|24000000"]);
    for groups in ["", "group by id > 0"] {
        let query = format!("select length(string_agg(pad, '')) from {WIDE} {groups}");
        check_refused(&client, query, "an aggregate").await;
    }
    check_peak(&cluster).await;
}

#[tokio::test]
async fn grouping_sets_spill() {
    let (cluster, client) = start().await;
    let query = format!(
        "select count(*), sum(length(longest)) \
         from (select max(pad) as longest from {WIDE} group by rollup (id))"
    );
    let answer = ask(&client, query).await.unwrap();
    assert_eq!(answer.lines, ["12001|24002000"]);
    assert!(answer.stats.bytes_spilled > 0, "{:?}", answer.stats);
    check_peak(&cluster).await;
}

#[tokio::test]
async fn long_constants_are_charged_for_and_not_copied_into_whole_batches() {
    let (cluster, client) = start().await;
    let long = "y".repeat(1 << 20);
    let uses = vec!["length($1)"; 15].join(", ");
    let many_uses = Sql::new(format!("select {uses}")).bind(long.as_str());
    check_refused(&client, many_uses, "of parameters").await;

    // In one batch these would be over what a function may make.
    let short = &long[..100_000];
    for text in [
        "concat(value, $1)",
        "repeat(value::text, 100000) || left($1, 0)",
    ] {
        let query = format!("select min(length({text})) > 99999 from generate_series(1, 200)");
        assert_eq!(
            lines_of(&client, Sql::new(query).bind(short)).await,
            ["true"]
        );
    }
    // How long these are is not known beforehand.
    let unknown = "select max(length(repeat('x', value * 1000))) from generate_series(1, 1000)";
    let error = ask(&client, unknown).await.unwrap_err();
    assert!(error.message.contains("at most 8 MiB"), "{error}");

    let folded = "explain select length(repeat('x', 1000000) || value) from generate_series(1, 2)";
    assert!(lines_of(&client, folded).await.concat().len() < 10_000);
    cluster.idle().await;
}
