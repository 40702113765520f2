//! TCP proxies on loopback that carry all of a cluster's traffic, to simulate partitions, delay and
//! dropped connections.
//!
//! A partition holds bytes back and never drops them, as TCP does, so what was sent into it arrives
//! late once it heals.

use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

/// A node by its name, or all clients.
pub type Party = String;
pub const CLIENTS: &str = "clients";

/// The faults that are in force.
#[derive(Default)]
pub struct NetworkFaults {
    /// No byte passes from the first to the second, whichever of them dialled.
    pub silenced: HashSet<(Party, Party)>,
    /// No byte passes on the connections that the first made to the second.
    pub unanswered: HashSet<(Party, Party)>,
    /// Each chunk of bytes is delayed by a random time up to this.
    pub delay: Duration,
}

pub struct Network {
    pub faults: watch::Sender<NetworkFaults>,
    cuts: watch::Sender<()>,
    host: String,
    proxies: JoinSet<()>,
}

impl Network {
    pub fn new(host: &str) -> Self {
        Self {
            faults: Default::default(),
            cuts: Default::default(),
            host: host.to_owned(),
            proxies: JoinSet::new(),
        }
    }

    /// Closes every connection that is open.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// Starts a proxy, and returns the address at which `caller` reaches whichever process runs in
    /// `folder`.
    pub async fn connect(&mut self, caller: &str, callee: &str, folder: PathBuf) -> String {
        let listener = TcpListener::bind((self.host.as_str(), 0)).await.unwrap();
        let address = listener.local_addr().unwrap();
        let line = (caller.to_owned(), callee.to_owned());
        let faults = self.faults.clone();
        let cuts = self.cuts.clone();
        self.proxies.spawn(async move {
            let mut open = JoinSet::new();
            loop {
                let Ok((near, _)) = listener.accept().await else {
                    continue;
                };
                while open.try_join_next().is_some() {}
                let carrying = carry(near, folder.clone(), line.clone(), faults.subscribe());
                let mut cut = cuts.subscribe();
                open.spawn(async move {
                    tokio::select! {
                        _ = carrying => {}
                        _ = cut.changed() => {}
                    }
                });
            }
        });
        address.to_string()
    }
}

/// Forwards one connection in both directions. `line` is its caller and its callee.
async fn carry(
    near: TcpStream,
    folder: PathBuf,
    line: (Party, Party),
    faults: watch::Receiver<NetworkFaults>,
) -> Option<()> {
    let identity: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("node.json")).ok()?).ok()?;
    let far = TcpStream::connect(identity["listen"].as_str()?)
        .await
        .ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let (calls, back) = near.into_split();
    let (replies, forth) = far.into_split();
    let reverse = (line.1.clone(), line.0.clone());
    tokio::select! {
        ended = pump(calls, forth, &line, &line, faults.clone()) => ended,
        ended = pump(replies, back, &reverse, &line, faults) => ended,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    direction: &(Party, Party),
    line: &(Party, Party),
    mut faults: watch::Receiver<NetworkFaults>,
) -> Option<()> {
    let mut bytes = vec![0; 64 << 10];
    loop {
        let length = from
            .read(&mut bytes)
            .await
            .ok()
            .filter(|&length| length > 0)?;
        let is_clear =
            |it: &NetworkFaults| !it.silenced.contains(direction) && !it.unanswered.contains(line);
        let delay = faults.wait_for(is_clear).await.ok()?.delay;
        if !delay.is_zero() {
            sleep(delay.mul_f64(rand::random())).await;
        }
        to.write_all(&bytes[..length]).await.ok()?;
    }
}
