//! Backups in an S3-compatible store, with the keys that the environment gives and no others.

use std::io::ErrorKind;
use std::net::TcpListener;

use tokio::process::Command;
use withy_client::Partitioning;

use super::seaweed::{KEY_ID, SECRET, Seaweed};
use crate::harness::{Output, Setup, check_filled, fill, withy};

/// Enough for two pieces.
const ROWS: i64 = 5_000;
const KEYS: [(&str, &str); 2] = [("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET)];

/// The machine's own settings for AWS and for proxies are left out, and `endpoint` stands for every service.
async fn run(mut command: Command, endpoint: &str, variables: &[(&str, &str)]) -> Output {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command.env("AWS_ENDPOINT_URL", endpoint).env("AWS_METADATA_ENDPOINT", endpoint).envs(variables.iter().copied());
    Output::of(command.spawn().unwrap(), b"").await
}

#[tokio::test]
#[cfg_attr(not(has_tools), ignore = "needs WITHY_TOOLS")]
async fn a_backup_goes_to_a_bucket_and_comes_back() {
    let (store, cluster) = tokio::join!(Seaweed::start(), Setup::nodes(1).flag("--partitions", "6").start());
    let (client, endpoint) = (cluster.client().await, store.endpoint());
    let command = |line: &str| cluster.command(&format!("{line} --timeout 90s"));
    fill(&client, "filled", Partitioning::Hash(Vec::new()), ROWS).await;

    let wrong = [KEYS[0], ("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")];
    let refusal = run(command("backup s3://backups/daily/10"), &endpoint, &wrong).await.exits(2).says("403");
    assert!(!refusal.stderr.contains("a-wrong-secret"), "{refusal:?}");
    run(command("backup s3://missing/daily/10"), &endpoint, &KEYS).await.exits(2).says("NoSuchBucket");
    run(command("backup s3:/backups/daily"), &endpoint, &KEYS).await.exits(2).says("s3://BUCKET");

    run(command("backup s3://backups/daily/10"), &endpoint, &KEYS).await.exits(0);
    run(command("backup s3://backups/daily/10/"), &endpoint, &KEYS).await.exits(1).says("already holds a backup");
    run(command("backup s3://backups/daily"), &endpoint, &KEYS).await.exits(1).says("not empty");

    client.drop_table("filled").await.unwrap();
    run(command("restore s3://backups/daily/1"), &endpoint, &KEYS).await.exits(2).says("there is no backup");
    run(command("restore s3://backups/daily/10"), &endpoint, &KEYS).await.exits(0);
    check_filled(&client.table("filled").await.unwrap(), 0..ROWS).await;
}

#[tokio::test]
async fn without_keys_nothing_is_contacted() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    let blank = [KEYS[0], ("AWS_SECRET_ACCESS_KEY", "")];
    for verb in ["backup", "restore"] {
        for variables in [&KEYS[..0], &KEYS[..1], &KEYS[1..], &blank[..]] {
            let command = withy(&format!("{verb} s3://backups/daily --endpoints {address}"));
            let output = run(command, &format!("http://{address}"), variables).await;
            output.exits(2).says("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
        }
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
