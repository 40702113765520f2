//! `withy join` and `withy sql`.

use serde_json::{Value as Json, json};

use super::layouts::{one_copy, spread};
use super::universities::{PLACES, create_universities};
use crate::harness::{Output, Setup};

const JOIN: &str = "join uni_sizes uni_places --on name=name";

/// The object that ends stderr.
fn stats(output: &Output) -> Json {
    output.error()
}

#[tokio::test]
async fn join_prints_rows_counts_plans_and_stats() {
    let cluster = spread(one_copy(3)).await;
    create_universities(&cluster.client().await).await;

    let rows = cluster
        .rows(&format!("{JOIN} --where 'students = 40'"))
        .await;
    assert_eq!(
        rows,
        [
            json!({"uni_sizes.name": "uni4", "students": 40, "town": "town1", "uni_places.name": "uni4"})
        ]
    );
    let alone = format!(
        "--output csv {JOIN} --type left --where 'uni_sizes.name = uni5' --columns students,town"
    );
    assert_eq!(
        cluster
            .run(&alone)
            .await
            .exits(0)
            .text()
            .lines()
            .collect::<Vec<_>>(),
        ["students,town", "50,"]
    );
    assert_eq!(cluster.rows(&format!("{JOIN} --limit 7")).await.len(), 7);
    assert_eq!(
        cluster.report(&format!("{JOIN} --type anti --count")).await,
        json!({"count": 3_000})
    );

    let counted = cluster
        .run(&format!("{JOIN} --count --stats"))
        .await
        .exits(0);
    assert_eq!(counted.text().trim(), PLACES.to_string());
    let moved = stats(&counted);
    assert!(
        moved["strategies"] == json!(["repartition"]) && moved["nodes_contacted"] == 3,
        "{moved}"
    );
    assert!(
        (1..=PLACES).contains(&moved["rows_shuffled"].as_i64().unwrap()),
        "{moved}"
    );
    for strategy in ["broadcast", "lookup"] {
        let forced = cluster
            .run(&format!("{JOIN} --count --stats --strategy {strategy}"))
            .await
            .exits(0);
        assert_eq!(stats(&forced)["strategies"], json!([strategy]));
    }

    let words = cluster
        .run(&format!("{JOIN} --explain"))
        .await
        .exits(0)
        .text();
    assert!(
        words.contains("repartition") && words.contains("uni_places") && !words.contains("town1"),
        "{words}"
    );
    let plan = cluster
        .report("join uni_sizes uni_sizes --on name --explain")
        .await;
    assert!(
        plan["strategy"] == "colocated" && plan["reason"] != "" && plan["moves"] != "",
        "{plan}"
    );

    cluster
        .refuses(
            "join uni_sizes ghosts --on name",
            "TABLE_NOT_FOUND",
            "ghosts",
        )
        .await;
    cluster
        .run("join uni_sizes uni_places --on name=rank")
        .await
        .exits(2)
        .says("rank");
    cluster
        .run("join uni_sizes uni_places")
        .await
        .exits(2)
        .says("--on");
    cluster
        .run(&format!("{JOIN} --strategy colocated"))
        .await
        .exits(2)
        .says("uni_places");
    cluster
        .run(&format!("{JOIN} --strategy broadcast --type full"))
        .await
        .exits(2)
        .says("full");
}

#[tokio::test]
async fn sql_runs_its_argument_or_stdin_and_stops_at_the_first_error() {
    let cluster = Setup::nodes(3).start().await;
    let script = "-- prices; in pounds
        create table prices (name text primary key, price decimal(6,2), since date);
        insert into prices values
            ('tea; loose', 2.5, date '2024-02-29'), ('bun', null, null);
        select * from prices order by name";
    let printed = cluster
        .run_with_input("--output json sql", script.as_bytes())
        .await
        .exits(0)
        .rows();
    let bun = json!({"name": "bun", "price": null, "since": null});
    let tea = json!({"name": "tea; loose", "price": "2.50", "since": "2024-02-29"});
    assert_eq!(printed, [json!({"count": 2}), bun, tea]);

    let table = cluster
        .run("sql 'select name, price from prices order by name'")
        .await
        .exits(0)
        .text();
    assert!(
        table
            .lines()
            .any(|line| line.contains("tea; loose") && line.contains("2.50")),
        "{table}"
    );
    assert_eq!(
        cluster.rows("sql 'select 1 as a; select 2 as b;'").await,
        [json!({"a": 1}), json!({"b": 2})]
    );
    let join = "'select count(*) as pairs from prices a join prices b on a.name = b.name'";
    let joined = cluster
        .run(&format!(
            "--output json sql {join} --strategy colocated --stats"
        ))
        .await
        .exits(0);
    assert_eq!(joined.rows(), [json!({"pairs": 2})]);
    let moved = stats(&joined);
    assert!(
        moved["strategies"] == json!(["colocated"]) && moved["rows_shuffled"] == 0,
        "{moved}"
    );

    let broken = b"select 1 as a; select * from ghosts; drop table prices;";
    let stopped = cluster
        .run_with_input("--output json sql", broken)
        .await
        .exits(1);
    assert_eq!(stopped.rows(), [json!({"a": 1})]);
    assert_eq!(stopped.error()["reason"], "TABLE_NOT_FOUND");
    cluster
        .refuses(
            "sql \"insert into prices (name) values ('bun')\"",
            "UNIQUE_VIOLATION",
            "",
        )
        .await;
    cluster
        .run("sql 'select cost from prices'")
        .await
        .exits(2)
        .says("cost");
    cluster.run("sql 'selec 1'").await.exits(2).says("selec");
    let deleted = cluster.rows("sql 'delete from prices'").await;
    assert_eq!(deleted, [json!({"count": 2})]);
    cluster.run("sql ''").await.exits(2);
}
