//! Backups in an S3-compatible store, with the keys that the environment gives and no others.

use std::io::ErrorKind;
use std::net::TcpListener;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;
use withy_client::Partitioning;

use super::seaweed::{KEY_ID, SECRET, Seaweed};
use crate::harness::{Output, Setup, check_filled, fill, withy};

/// Enough for two pieces.
const ROWS: i64 = 5_000;
const KEYS: [(&str, &str); 2] = [
    ("AWS_ACCESS_KEY_ID", KEY_ID),
    ("AWS_SECRET_ACCESS_KEY", SECRET),
];

/// The machine's own settings for AWS and for proxies are left out, and `endpoint` stands for every
/// service.
async fn run(mut command: Command, endpoint: &str, variables: &[(&str, &str)]) -> Output {
    for (name, _) in std::env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.starts_with("AWS_") || upper.ends_with("_PROXY") {
            command.env_remove(name);
        }
    }
    command
        .env("AWS_ENDPOINT_URL", endpoint)
        .env("AWS_METADATA_ENDPOINT", endpoint)
        .envs(variables.iter().copied());
    Output::of(command.spawn().unwrap(), b"").await
}

#[tokio::test]
#[cfg_attr(not(has_tools), ignore = "needs WITHY_TOOLS")]
async fn a_backup_goes_to_a_bucket_and_comes_back() {
    let (store, cluster) = tokio::join!(
        Seaweed::start(),
        Setup::nodes(1).flag("--partitions", "6").start()
    );
    let client = cluster.client().await;
    let endpoint = store.endpoint();
    let command = |line: &str| cluster.command(&format!("{line} --timeout 90s"));
    fill(&client, "filled", Partitioning::Hash(Vec::new()), ROWS).await;

    let wrong = [KEYS[0], ("AWS_SECRET_ACCESS_KEY", "a-wrong-secret")];
    let refusal = run(command("backup s3://backups/daily/10"), &endpoint, &wrong)
        .await
        .exits(2)
        .says("403");
    assert!(!refusal.stderr.contains("a-wrong-secret"), "{refusal:?}");
    run(command("backup s3://missing/daily/10"), &endpoint, &KEYS)
        .await
        .exits(2)
        .says("NoSuchBucket");
    run(command("backup s3:/backups/daily"), &endpoint, &KEYS)
        .await
        .exits(2)
        .says("s3://BUCKET");

    run(command("backup s3://backups/daily/10"), &endpoint, &KEYS)
        .await
        .exits(0);
    run(command("backup s3://backups/daily/10/"), &endpoint, &KEYS)
        .await
        .exits(1)
        .says("already holds a backup");
    run(command("backup s3://backups/daily"), &endpoint, &KEYS)
        .await
        .exits(1)
        .says("not empty");

    client.drop_table("filled").await.unwrap();
    run(command("restore s3://backups/daily/1"), &endpoint, &KEYS)
        .await
        .exits(2)
        .says("there is no backup");
    run(command("restore s3://backups/daily/10"), &endpoint, &KEYS)
        .await
        .exits(0);
    check_filled(&client.table("filled").await.unwrap(), 0..ROWS).await;
}

/// Answers one request as a bucket with Object Lock does whose only object is the marker of the
/// folder `daily`. Returns the request's first line, in lower case.
async fn answer_as_locked_bucket(stream: TcpStream) -> String {
    const LISTING: &str = "<ListBucketResult><Contents><Key>daily/</Key><Size>0</Size>\
        <LastModified>2024-01-31T09:30:00.000Z</LastModified></Contents></ListBucketResult>";
    let mut stream = BufReader::new(stream);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut head).await.unwrap(), 0, "{head}");
    }
    head.make_ascii_lowercase();
    let header = |name: &str| head.lines().find_map(|line| line.strip_prefix(name));
    let mut upload =
        vec![0; header("content-length: ").map_or(0, |length| length.parse().unwrap())];
    stream.read_exact(&mut upload).await.unwrap();
    let (status, body) = match head.starts_with("put ") {
        true if header("x-amz-checksum-sha256: ").is_some() => ("200 OK", ""),
        true => ("400 Bad Request", "Object Lock needs a checksum"),
        false if head.contains("list-type=2") => ("200 OK", LISTING),
        false => ("404 Not Found", ""),
    };
    let length = body.len();
    let reply = format!(
        "HTTP/1.1 {status}\r\nETag: \"1\"\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(reply.as_bytes()).await.unwrap();
    head.lines().next().unwrap().to_owned()
}

#[tokio::test]
async fn a_backup_goes_to_a_folder_made_by_a_console_in_a_locked_bucket() {
    let cluster = Setup::nodes(1).start().await;
    cluster.run("put colour green").await.exits(0);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let mut requests = Vec::new();
    let serve = async {
        while let Ok((stream, _)) = listener.accept().await {
            requests.push(answer_as_locked_bucket(stream).await);
        }
    };
    let output = tokio::select! {
        output = run(cluster.command("backup s3://backups/daily"), &endpoint, &KEYS) => output,
        () = serve => panic!("the bucket takes no more connections"),
    };
    output.exits(0);
    assert!(
        requests
            .iter()
            .any(|line| line.starts_with("put /backups/daily/manifest.json ")),
        "{requests:?}"
    );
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
            output
                .exits(2)
                .says("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
        }
    }
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}
