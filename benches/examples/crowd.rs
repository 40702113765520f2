//! A node's memory under many connections, slow readers and abandoned scans. `benches/crowd.sh`
//! runs it.

#[path = "cluster/mod.rs"]
mod cluster;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use futures::future::try_join_all;
use tokio::time::sleep;
use tonic::transport::{Channel, Endpoint};
use withy_proto::v1::{GetRequest, ScanRequest, kv_client::KvClient};

use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy, memory, wait_for};

const MEMORY_MIB: u64 = 256;
const CONNECTIONS: usize = 1_000;
const ROWS: usize = 12;
const ROW_BYTES: usize = 1 << 19;

/// Measures how far a crowd of clients raises a node's memory, and prints a Markdown table
#[derive(Parser)]
struct Args {
    /// The withy binary to measure
    #[arg(long, value_name = "FILE")]
    withy: PathBuf,
}

/// What each of the connections does.
#[derive(Clone, Copy)]
enum Crowd {
    /// Gets one small row.
    Getters,
    /// Starts a scan, and never reads it.
    SlowReaders,
    /// Drops a scan after its first page.
    Leavers,
}

#[tokio::main]
async fn main() -> ExitCode {
    cluster::until_interrupted(measure(&Args::parse())).await
}

async fn measure(args: &Args) -> Result<()> {
    let mut table = Table::default();
    for (crowd, name) in [
        (Crowd::Getters, "connections that each get a small row"),
        (Crowd::SlowReaders, "scans that read nothing"),
        (Crowd::Leavers, "scans that are dropped after one page"),
    ] {
        let flags = ["--memory", &format!("{MEMORY_MIB}MiB"), "--partitions", "1"];
        let withy = Withy::start_with(&args.withy, 1, &flags).await?;
        let node = &withy.nodes[0];
        let client = withy.client().await?;
        for number in 0..ROWS {
            client.put(&number.to_string(), vec![7; ROW_BYTES]).await?;
        }
        client.put("small", "value").await?;
        let endpoint = Endpoint::from_shared(format!("http://{}", node.address))?
            .initial_stream_window_size(64 << 10);
        let (_, usage) = memory::watch(&node.process, gather(&endpoint, crowd)).await?;
        let rise_mib = usage.rise_bytes() as f64 / f64::from(1 << 20);
        table.add(&format!("{CONNECTIONS} {name}: rise, MiB"), rise_mib);
        table.judge(
            "The same, over --memory",
            rise_mib / MEMORY_MIB as f64,
            Target::AtMost(1.0),
        );
        client.get("small").await?.ok_or("a row is gone")?;
    }
    print!("{table}");
    Ok(())
}

/// Opens all the connections, makes one call on each, and holds them open for a while.
async fn gather(endpoint: &Endpoint, crowd: Crowd) -> Result<()> {
    let mut connections = Vec::new();
    for _ in 0..CONNECTIONS {
        connections.push(KvClient::new(endpoint.connect().await?));
    }
    let ask = async |kv: &mut KvClient<Channel>| match crowd {
        Crowd::Getters => kv
            .get(GetRequest {
                key: "small".into(),
                ..GetRequest::default()
            })
            .await
            .map(|_| None),
        Crowd::SlowReaders => kv
            .stream_scan(ScanRequest::default())
            .await
            .map(|it| Some(it.into_inner())),
        Crowd::Leavers => kv
            .stream_scan(ScanRequest::default())
            .await?
            .into_inner()
            .message()
            .await
            .map(|_| None),
    };
    let asking = connections
        .iter_mut()
        .map(|kv| wait_for("a call to be served", async move || Ok(ask(kv).await.ok())));
    let _unread = try_join_all(asking).await?;
    // A node makes a stream's first page after it has accepted the call.
    sleep(Duration::from_secs(5)).await;
    Ok(())
}
