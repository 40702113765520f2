//! Nothing leads out of `--files`, and only an admin leads in.

use std::fs;
use std::os::unix::fs::symlink;

use withy_client::{Client, Reason, Role};

use super::Lake;
use crate::harness::{Setup, assert_refused};
use crate::query::answer::{ask, lines_of};

fn create(location: &str) -> String {
    format!("create or replace external table t stored as csv location '{location}'")
}

#[tokio::test]
async fn no_path_or_link_leads_outside() {
    let lake = Lake::start(Setup::nodes(1)).await;
    let around = lake.around.path();
    fs::create_dir(around.join("allowed-not")).unwrap();
    let secret = around.join("allowed-not/secret.csv");
    fs::write(&secret, "word\nsecret\n").unwrap();
    symlink(&secret, lake.path("link.csv")).unwrap();
    symlink(&secret, lake.path("folder/link.csv")).unwrap();
    symlink(around.join("allowed-not"), lake.path("out")).unwrap();
    for location in [
        secret.to_str().unwrap(),
        "../allowed-not/secret.csv",
        "link.csv",
        "folder",
        "out/secret.csv",
        "out/nothing.csv",
        "s3://bucket/secret.csv",
        "file:///secret.csv",
    ] {
        lake.refuses(&create(location), Reason::PermissionDenied, "--files")
            .await;
    }

    lake.write("words/a.csv", "word\nopen\n");
    symlink(lake.path("words/a.csv"), lake.path("words/b.csv")).unwrap();
    lake.lines(&create("words")).await;
    assert_eq!(lake.lines("select * from t").await, ["open", "open"]);
    symlink(&secret, lake.path("words/c.csv")).unwrap();
    lake.refuses("select * from t", Reason::PermissionDenied, "c.csv")
        .await;

    // A definition that comes from a backup opens nothing either.
    let table = lake.client.views().await.unwrap().remove(0);
    let closed = Setup::nodes(1).start().await;
    let client = closed.client().await;
    client.restore_view(table).await.unwrap();
    for statement in [
        "select * from t".to_owned(),
        create(lake.path("words/a.csv").to_str().unwrap()),
    ] {
        assert_refused(
            ask(&client, statement).await,
            Reason::PermissionDenied,
            "without --files",
        );
    }
}

#[tokio::test]
async fn an_admin_makes_one_and_a_token_for_some_tables_does_not_see_it() {
    let lake = Lake::start(Setup::nodes(1).secure()).await;
    lake.write("a.csv", "word\nopen\n");
    lake.lines(&create("a.csv")).await;
    lake.lines("create view over_it as select * from t").await;
    let connect = async |token: String| {
        let options = lake.cluster.options(&token);
        Client::connect_with(lake.cluster.endpoints(), options)
            .await
            .unwrap()
    };
    let writer = connect(lake.cluster.token(Role::Write).await).await;
    assert_eq!(lines_of(&writer, "select * from over_it").await, ["open"]);
    assert_refused(
        ask(&writer, create("a.csv")).await,
        Reason::PermissionDenied,
        "admin",
    );
    let limited = connect(
        lake.client
            .create_token_for("app", Role::Read, &["kv"])
            .await
            .unwrap(),
    )
    .await;
    assert_eq!(limited.views().await, Ok(Vec::new()));
    for statement in ["select * from t", "select * from over_it"] {
        assert_refused(
            ask(&limited, statement).await,
            Reason::PermissionDenied,
            "no right",
        );
    }
}
