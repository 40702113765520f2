//! What is read, by whom, and how an external table stands among the others.

use withy_client::Reason;

use super::Lake;
use crate::harness::Setup;
use crate::query::answer::ask;

#[tokio::test]
async fn nodes_share_the_parts_that_a_filter_leaves() {
    let lake = Lake::start(Setup::nodes(3)).await;
    lake.add_numbers().await;
    let all = ask(&lake.client, "select sum(n), count(name) from numbers")
        .await
        .unwrap();
    assert_eq!(all.lines, ["17997000|5000"]);
    assert_eq!((all.stats.nodes_contacted, all.stats.rows_read), (3, 6_000));
    for (condition, count, files) in [
        ("n = 1999", 1, 1),
        ("n < 1000", 1_000, 1),
        ("n <= 1000", 1_001, 2),
        ("n > 4999", 1_000, 1),
        ("n >= 4999", 1_001, 2),
        ("n in (5, 3005) or n > 7000", 2, 2),
        ("n <> 5", 5_999, 6),
        ("name is null", 1_000, 1),
        ("name is not null", 5_000, 5),
        ("name = 'o'", 0, 0),
        ("n + 0 = 5", 1, 6),
    ] {
        let answer = ask(
            &lake.client,
            format!("select count(*) from numbers where {condition}"),
        )
        .await
        .unwrap();
        assert_eq!(answer.lines, [count.to_string()], "{condition}");
        assert_eq!(answer.stats.rows_read, files * 1_000, "{condition}");
    }
}

#[tokio::test]
async fn it_joins_stored_tables_and_lies_under_views_and_in_backups() {
    let lake = Lake::start(Setup::nodes(3)).await;
    lake.add_numbers().await;
    lake.lines("create table classes (class int primary key, word text)")
        .await;
    lake.lines("insert into classes values (0, 'zero'), (6, 'six')")
        .await;
    lake.lines("create view words as select word, count(*) as found from numbers join classes using (class) group by word").await;
    let expected = ["six|857", "zero|858"];
    assert_eq!(
        lake.lines("select * from words order by word").await,
        expected
    );
    let first = ask(&lake.client, "select * from Numbers order by n limit 1")
        .await
        .unwrap();
    assert_eq!(first.names(), ["n", "Class", "name"]);
    lake.lines("create table copy as select * from numbers")
        .await;
    assert_eq!(
        lake.lines(
            "select count(*) from (select * from copy intersect select * from numbers) both_"
        )
        .await,
        ["6000"]
    );
    let counted = lake
        .cluster
        .run("scan --table numbers --count --where 'n < 10'")
        .await;
    assert_eq!(counted.exits(0).text(), "10\n");

    for write in [
        "insert into numbers values (1, 1, 'a')",
        "update numbers set n = 1",
        "delete from numbers",
        "truncate numbers",
    ] {
        lake.refuses(write, Reason::TableNotFound, "external table")
            .await;
    }
    lake.refuses("drop table numbers", Reason::Refused, "view words")
        .await;
    lake.cluster.run("backup saved").await.exits(0);
    lake.lines("drop view words").await;
    lake.lines("drop table numbers, classes, copy").await;
    lake.cluster.run("restore saved").await.exits(0);
    assert_eq!(
        lake.lines("select * from words order by word").await,
        expected
    );
}

#[tokio::test]
async fn csv_is_read_as_an_import_reads_it() {
    let lake = Lake::start(Setup::nodes(1)).await;
    lake.write(
        "sales/a.csv",
        "\u{feff}Sales\r\nid;Price;day\r\n1;1,50;31/01/2024\r\n\r\n2;-;01/02/2024\r\n",
    );
    lake.write(
        "sales/2025/b.csv",
        "Sales\nday;id;price\n02/02/2025;3;1.000,125\n",
    );
    lake.write("sales/_SUCCESS", "");
    let create = "create external table sales stored as csv location 'sales'";
    lake.refuses(
        &format!("{create} options (skip_rows 1)"),
        Reason::InvalidArgument,
        "--date-format",
    )
    .await;
    lake.refuses(
        &format!("{create} options (header true)"),
        Reason::InvalidArgument,
        "is no option",
    )
    .await;
    lake.lines(&format!(
        "{create} options (skip_rows 1, decimal_comma, null '-', date_format = '%d/%m/%Y')"
    ))
    .await;
    let expected = [
        "1|1.500|2024-01-31",
        "2|NULL|2024-02-01",
        "3|1000.125|2025-02-02",
    ];
    assert_eq!(
        lake.lines("select id, price, day from sales order by id")
            .await,
        expected
    );

    lake.write("zips.csv", "zip,town\n01234,Ash\n");
    lake.lines(
        "create external table zips (town text, zip text) stored as csv location 'zips.csv'",
    )
    .await;
    assert_eq!(lake.lines("select * from zips").await, ["Ash|01234"]);
    let other = "create external table other (zip text) stored as csv location 'zips.csv'";
    lake.refuses(other, Reason::InvalidArgument, "a column town")
        .await;
    let keyed = "create external table other (zip text primary key, town text) stored as csv location 'zips.csv'";
    lake.refuses(keyed, Reason::InvalidArgument, "constraints")
        .await;
}
