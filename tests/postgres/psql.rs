//! psql: its commands that describe, `\copy`, and Ctrl-C.

use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;
use withy_proto::v1::GetActivityRequest;
use withy_proto::v1::query_client::QueryClient;

use super::{finish, tool, url};
use crate::harness::{Cluster, Output, PATIENCE, Setup, ensure, eventually, withy};

async fn psql(cluster: &Cluster, script: &str) -> String {
    let line = format!("-X -v ON_ERROR_STOP=1 {}", url(&cluster.nodes[1]));
    let text = finish(tool(cluster, "psql", &line), script)
        .await
        .exits(0)
        .text();
    Vec::from_iter(
        text.lines()
            .map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
    )
    .join("\n")
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs WITHY_POSTGRES, for psql")]
async fn psql_describes_tables_indexes_views_and_the_database() {
    let cluster = Setup::nodes(3).start().await;
    let definitions = "
        create table orders (id serial primary key, code varchar(8) not null unique, total numeric(8,2) default 0 check (total >= 0));
        create index by_total on orders (total) include (code);
        create view large as select id from orders where total > 100;";
    assert_eq!(
        psql(&cluster, definitions).await,
        "CREATE TABLE\nCREATE INDEX\nCREATE VIEW"
    );
    for (command, lines) in [
        (
            r"\d",
            &[
                "public | kv | table | withy",
                "public | large | view | withy",
                "(3 rows)",
            ][..],
        ),
        (r"\dt", &["public | orders | table | withy", "(2 rows)"]),
        (r"\dt+ o*", &["(1 row)"]),
        (r"\dv", &["public | large | view | withy", "(1 row)"]),
        (
            r"\di",
            &["public | by_total | index | withy | orders", "(4 rows)"],
        ),
        (r"\dn", &["public | withy"]),
        (r"\l", &["withy | withy | UTF8 | C | C.UTF-8 | | libc |"]),
        (
            r"\d by_total",
            &[
                "total | numeric(8,2) | yes | total",
                "btree, for table \"public.orders\"",
            ],
        ),
        (r"\d+ large", &["select id from orders where total > 100;"]),
        (r"\d+ orders", &["Access method: heap"]),
        (
            r"\d orders",
            &[
                "id | bigint | | not null | nextval('orders_id_seq'::regclass)",
                "code | character varying(8) | | not null |",
                "total | numeric(8,2) | | | 0.00",
                "\"orders_pkey\" PRIMARY KEY, btree (id)",
                "\"by_total\" btree (total) INCLUDE (code)",
                "\"orders_code_key\" UNIQUE CONSTRAINT, btree (code)",
                "\"orders_total_check\" CHECK (total >= 0)",
            ],
        ),
    ] {
        let shown = psql(&cluster, command).await;
        assert!(
            lines.iter().all(|line| shown.lines().any(|it| it == *line)),
            "{command}:\n{shown}"
        );
    }
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs WITHY_POSTGRES, for psql")]
async fn psql_copies_both_ways_in_transactions_and_cancels() {
    let cluster = Setup::nodes(3).start().await;
    let csv = "id,note\n1,\"a,\n\"\"b\"\"\"\n2,\n3,\"\"\n";
    std::fs::write(cluster.path("in.csv"), csv.replace("2,\n", "2,\r\n")).unwrap();
    let script = r"
        create table t (id int primary key, note text);
        \copy t from in.csv csv header
        begin; delete from t; rollback;
        \copy (select * from t order by id) to out.csv with (format csv, header)";
    assert_eq!(
        psql(&cluster, script).await,
        "CREATE TABLE\nCOPY 3\nBEGIN\nDELETE 3\nROLLBACK\nCOPY 3"
    );
    assert_eq!(
        std::fs::read_to_string(cluster.path("out.csv")).unwrap(),
        csv
    );

    let node = &cluster.nodes[1];
    let endless = "select count(*) from generate_series(1, 1000000) a(x), generate_series(1, 1000000) b(y) where x + y < x";
    let child = tool(
        &cluster,
        "psql",
        &format!("-X -c '{endless}' {}", url(node)),
    )
    .spawn()
    .unwrap();
    let runs = async |queries| {
        eventually("so many queries run", async || {
            let activity = QueryClient::new(node.channel().await)
                .get_activity(GetActivityRequest {})
                .await?
                .into_inner();
            ensure(activity.queries == queries, activity)
        })
        .await;
    };
    runs(1).await;
    kill_process(
        Pid::from_raw(child.id().unwrap() as i32).unwrap(),
        Signal::INT,
    )
    .unwrap();
    Output::of(child, b"")
        .await
        .exits(1)
        .says("canceling statement due to user request");
    runs(0).await;
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs WITHY_POSTGRES, for psql")]
async fn the_line_that_the_demo_prints_reaches_its_cluster() {
    let place = Setup::nodes(0).prepare();
    let mut command = withy("demo --keep");
    let mut demo = command.env("TMPDIR", place.path("")).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let url = loop {
        let line = timeout(PATIENCE, lines.next_line()).await.unwrap();
        if let Some(url) = line.unwrap().unwrap().strip_prefix("psql ") {
            break url.to_owned();
        }
    };
    let psql = tool(&place, "psql", &format!("-XAt {url}"));
    let output = finish(psql, "select 6 * 7").await;
    let pid = Pid::from_raw(demo.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    assert!(demo.wait().await.unwrap().success());
    assert_eq!(output.exits(0).text(), "42\n");
}
