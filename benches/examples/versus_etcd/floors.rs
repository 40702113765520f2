//! Lower bounds on the cost of a request, from what its parts cost alone: a gRPC call that does
//! nothing, a sync, and the engine.

use std::io::Write;
use std::time::{Duration, Instant};

use fjall::{Database, KeyspaceCreateOptions};
use futures::future::try_join_all;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::cluster::{Figures, Result};
use crate::grpc::channel;
use crate::throughput::KEYS;

const FLOOR: &str = "floor";
const VALUE_BYTES: usize = 200;

pub async fn measure(duration: Duration, figures: &mut Figures) -> Result<()> {
    for clients in [64, 1] {
        let rate = empty_calls(clients, duration).await?;
        figures.add(
            &format!("empty gRPC calls a second, {clients} at a time"),
            FLOOR,
            rate,
        );
    }
    let syncs = spawn_blocking(move || syncs(duration)).await??;
    figures.add("appends of 200 bytes a second, each synced", FLOOR, syncs);
    let [puts, gets] = spawn_blocking(move || engine(duration)).await??;
    figures.add("fjall's puts a second, one thread, not synced", FLOOR, puts);
    figures.add("fjall's gets a second, one thread", FLOOR, gets);
    Ok(())
}

/// Health checks of a bare server in this process, over one connection.
async fn empty_calls(clients: usize, duration: Duration) -> Result<f64> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let client = HealthClient::new(channel(&listener.local_addr()?.to_string())?);
    let mut server = JoinSet::new();
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let (_, health) = tonic_health::server::health_reporter();
    server.spawn(Server::builder().serve_with_incoming(health, incoming));
    let began = Instant::now();
    let call = |mut client: HealthClient<_>| async move {
        let mut calls = 0u32;
        while began.elapsed() < duration {
            client.check(HealthCheckRequest::default()).await?;
            calls += 1;
        }
        Ok::<_, tonic::Status>(calls)
    };
    let callers = vec![client; clients].into_iter().map(call);
    let counts = try_join_all(callers.map(tokio::spawn)).await?;
    let calls = counts.into_iter().sum::<std::result::Result<u32, _>>()?;
    Ok(f64::from(calls) / began.elapsed().as_secs_f64())
}

/// Runs `step` for `duration`, with the numbers from 0 on. Returns the steps in a second.
fn rate<E>(
    duration: Duration,
    mut step: impl FnMut(u64) -> std::result::Result<(), E>,
) -> std::result::Result<f64, E> {
    let began = Instant::now();
    let mut count = 0;
    while began.elapsed() < duration {
        step(count)?;
        count += 1;
    }
    Ok(count as f64 / began.elapsed().as_secs_f64())
}

fn syncs(duration: Duration) -> std::io::Result<f64> {
    let mut file = tempfile::tempfile()?;
    rate(duration, |_| {
        file.write_all(&[7; VALUE_BYTES])
            .and_then(|()| file.sync_data())
    })
}

/// Returns fjall's puts and gets in a second.
fn engine(duration: Duration) -> fjall::Result<[f64; 2]> {
    let folder = TempDir::with_prefix("withy-bench-")?;
    let database = Database::builder(folder.path())
        .manual_journal_persist(true)
        .open()?;
    let keyspace = database.keyspace("all", KeyspaceCreateOptions::default)?;
    let key = |number: u64| {
        (number % KEYS)
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .to_be_bytes()
    };
    let value: [u8; VALUE_BYTES] = rand::random();
    for number in 0..KEYS {
        keyspace.insert(key(number), value)?;
    }
    let puts = rate(duration, |number| keyspace.insert(key(number), value))?;
    let gets = rate(duration, |number| match keyspace.get(key(number))? {
        Some(found) if found == value => Ok(()),
        _ => Err(fjall::Error::Io(std::io::Error::other("fjall lost a row"))),
    })?;
    Ok([puts, gets])
}
