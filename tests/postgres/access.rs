//! TLS, tokens and roles.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use withy_client::Role;

use super::socket::Socket;
use super::{finish, tool};
use crate::harness::{Output, Setup, ensure, eventually};

#[tokio::test]
async fn a_node_with_certificates_asks_for_no_password_in_clear() {
    let cluster = Setup::nodes(1).secure().start().await;
    assert_eq!(
        Socket::open(&cluster.nodes[0], 0, "").await.replies().await,
        ["E 28000"]
    );
}

#[tokio::test]
#[cfg_attr(not(has_postgres), ignore = "needs WITHY_POSTGRES, for psql")]
async fn the_password_is_a_token_with_its_role_and_its_tables_until_it_is_revoked() {
    let cluster = Setup::nodes(2).secure().start().await;
    let client = cluster.client().await;
    cluster
        .run("sql 'create table mine (n int); create table hush (hush_id int primary key)'")
        .await
        .exits(0);
    let url = format!(
        "postgres://app@{}/withy?sslmode=verify-full&sslrootcert=certs/ca.crt",
        cluster.nodes[1].address
    );
    let psql = |token: &str| {
        let mut command = tool(
            &cluster,
            "psql",
            &format!("-X -At -v ON_ERROR_STOP=1 {url}"),
        );
        command.env("PGPASSWORD", token);
        command
    };
    finish(psql("withy1_x"), "select 1")
        .await
        .exits(2)
        .says("not one of this cluster's");
    let reader = cluster.token(Role::Read).await;
    let app = client
        .create_token_for("app", Role::Write, &["mine"])
        .await
        .unwrap();
    for (token, statement) in [
        (&reader, "insert into mine values (1)"),
        (&reader, "copy mine from stdin"),
        (&app, "begin; drop table mine"),
        (&app, "select * from hush"),
        (&app, "copy hush to stdout"),
    ] {
        finish(
            psql(token),
            &format!("\\set VERBOSITY verbose\n{statement};"),
        )
        .await
        .exits(3)
        .says("42501");
    }
    let names = "select relname from pg_class union select attname from pg_attribute";
    assert!(
        finish(psql(&reader), names)
            .await
            .exits(0)
            .text()
            .contains("hush_id")
    );
    let seen = finish(psql(&app), names).await.exits(0).text();
    assert!(seen.contains("mine") && !seen.contains("hush"), "{seen}");

    let mut open = psql(&app).spawn().unwrap();
    let script = b"begin; insert into mine values (1); select count(*) from mine;\n";
    open.stdin
        .as_mut()
        .unwrap()
        .write_all(script)
        .await
        .unwrap();
    let mut lines = BufReader::new(open.stdout.as_mut().unwrap()).lines();
    while lines.next_line().await.unwrap().unwrap() != "1" {}
    client.revoke_token("app").await.unwrap();
    eventually("the node knows", async || {
        ensure(
            finish(psql(&app), "select 1").await.code == Some(2),
            "a session",
        )
    })
    .await;
    Output::of(open, b"commit;\n").await.fails().says("revoked");
    assert_eq!(cluster.report("scan -t mine --count").await["count"], 0);
}
