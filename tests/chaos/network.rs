//! Proxies on loopback that carry all of a cluster's traffic, and hold, slow or cut it.
//!
//! Bytes are held and never dropped, as by TCP, so what was sent into a partition arrives late once it heals.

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

#[derive(Default)]
pub struct Weather {
    /// No byte passes from the first to the second, whichever of them dialled.
    pub silenced: HashSet<(Party, Party)>,
    /// No byte passes on the connections that the first made to the second.
    pub unanswered: HashSet<(Party, Party)>,
    pub delay: Duration,
}

pub struct Network {
    pub weather: watch::Sender<Weather>,
    cuts: watch::Sender<()>,
    host: String,
    proxies: JoinSet<()>,
}

impl Network {
    pub fn new(host: &str) -> Self {
        Self { weather: Default::default(), cuts: Default::default(), host: host.to_owned(), proxies: JoinSet::new() }
    }

    /// Closes every connection that is open.
    pub fn cut(&self) {
        self.cuts.send_replace(());
    }

    /// Returns the address at which `caller` reaches whichever process runs in `folder`.
    pub async fn connect(&mut self, caller: &str, callee: &str, folder: PathBuf) -> String {
        let listener = TcpListener::bind((self.host.as_str(), 0)).await.unwrap();
        let (address, line) = (listener.local_addr().unwrap(), (caller.to_owned(), callee.to_owned()));
        let (weather, cuts) = (self.weather.clone(), self.cuts.clone());
        self.proxies.spawn(async move {
            let mut open = JoinSet::new();
            loop {
                let Ok((near, _)) = listener.accept().await else { continue };
                while open.try_join_next().is_some() {}
                let (carrying, mut cut) =
                    (carry(near, folder.clone(), line.clone(), weather.subscribe()), cuts.subscribe());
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

async fn carry(
    near: TcpStream,
    folder: PathBuf,
    line: (Party, Party),
    weather: watch::Receiver<Weather>,
) -> Option<()> {
    let identity: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("node.json")).ok()?).ok()?;
    let far = TcpStream::connect(identity["listen"].as_str()?).await.ok()?;
    near.set_nodelay(true).and(far.set_nodelay(true)).ok()?;
    let ((calls, back), (replies, forth)) = (near.into_split(), far.into_split());
    let reverse = (line.1.clone(), line.0.clone());
    tokio::select! {
        ended = pump(calls, forth, &line, &line, weather.clone()) => ended,
        ended = pump(replies, back, &reverse, &line, weather) => ended,
    }
}

async fn pump(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    direction: &(Party, Party),
    line: &(Party, Party),
    mut weather: watch::Receiver<Weather>,
) -> Option<()> {
    let mut bytes = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut bytes).await.ok().filter(|&length| length > 0)?;
        let is_clear = |it: &Weather| !it.silenced.contains(direction) && !it.unanswered.contains(line);
        let delay = weather.wait_for(is_clear).await.ok()?.delay;
        if !delay.is_zero() {
            sleep(delay.mul_f64(rand::random())).await;
        }
        to.write_all(&bytes[..length]).await.ok()?;
    }
}
