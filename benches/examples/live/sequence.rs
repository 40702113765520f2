//! Numbered puts, and a reader that checks that a watch gives each once and in order of version.
//!
//! A value begins with its put's number, and then with how many puts there are in all. Only the
//! last put knows that, and the others say 0. So a reader needs no other channel to know its end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{RngCore, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use withy_benches::Store;
use withy_client::{Error, Op, Result, Value};

use crate::system::{Events, Session};

/// After so many puts, each overwrites an earlier one.
pub const KEYS: u64 = 100_000;
/// It has no factor in common with `KEYS`, so its multiples visit every key, out of order.
const KEY_STRIDE: u64 = 61_813;
const VALUE_BYTES: usize = 200;
/// How long tasks may take to end once their load has. A watch that lost an event never does.
const PATIENCE: Duration = Duration::from_secs(120);

/// Clones share the numbering.
#[derive(Clone)]
pub struct Writer {
    session: Session,
    prefix: &'static str,
    /// Only withy's puts have one.
    ttl: Option<Duration>,
    next: Arc<AtomicU64>,
}

impl Writer {
    pub fn new(session: Session, prefix: &'static str, ttl: Option<Duration>) -> Self {
        Self {
            session,
            prefix,
            ttl,
            next: Arc::default(),
        }
    }

    /// How many puts have begun.
    pub fn count(&self) -> u64 {
        self.next.load(Ordering::Relaxed)
    }

    /// The number of one more put, which the caller must make.
    pub fn take_number(&self) -> u64 {
        self.next.fetch_add(1, Ordering::Relaxed)
    }

    pub async fn put(&self, number: u64) -> Result<()> {
        self.send(number, 0).await
    }

    /// Makes the last put, after all others, and returns how many there were.
    pub async fn finish(&self) -> Result<u64> {
        let number = self.take_number();
        self.send(number, number + 1).await?;
        Ok(number + 1)
    }

    /// A closed loop: each client puts again when its last put was answered, once `may_put` allows
    /// that number. Returns the puts a second.
    pub async fn flood(
        &self,
        clients: usize,
        duration: Duration,
        may_put: impl Fn(u64) -> bool + Clone + Send + Sync + 'static,
    ) -> Result<f64> {
        let before = self.count();
        let began = Instant::now();
        let mut tasks: JoinSet<Result<()>> = JoinSet::new();
        for _ in 0..clients {
            let writer = self.clone();
            let may_put = may_put.clone();
            tasks.spawn(async move {
                while began.elapsed() < duration {
                    if may_put(writer.count()) {
                        writer.put(writer.take_number()).await?;
                    } else {
                        sleep(Duration::from_millis(2)).await;
                    }
                }
                Ok(())
            });
        }
        sleep(duration).await;
        join(tasks, "the puts").await?;
        Ok((self.count() - before) as f64 / began.elapsed().as_secs_f64())
    }

    async fn send(&self, number: u64, total: u64) -> Result<()> {
        let key = format!("{}{:08}", self.prefix, number * KEY_STRIDE % KEYS);
        let mut value = random_bytes(number, VALUE_BYTES);
        value[..8].copy_from_slice(&number.to_le_bytes());
        value[8..16].copy_from_slice(&total.to_le_bytes());
        match (&self.session, self.ttl) {
            (Session::Etcd(connection), _) => connection.write(&key, value).await,
            (Session::Withy(client), None) => client.put(&key, value).await.map(drop),
            (Session::Withy(client), Some(ttl)) => {
                client.put_expiring(&key, value, ttl).await.map(drop)
            }
        }
    }
}

/// Bytes that no engine can compress.
pub fn random_bytes(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0_u8; length];
    SmallRng::seed_from_u64(seed).fill_bytes(&mut bytes);
    bytes
}

/// What an event says of its put.
struct Put {
    version: u64,
    number: u64,
    total: u64,
}

impl Put {
    fn parse(version: u64, value: &[u8]) -> Option<Self> {
        if value.len() != VALUE_BYTES {
            return None;
        }
        let (number, rest) = value.split_first_chunk::<8>()?;
        Some(Self {
            version,
            number: u64::from_le_bytes(*number),
            total: u64::from_le_bytes(*rest.first_chunk::<8>()?),
        })
    }
}

pub struct Reader {
    events: Events,
    /// By number.
    is_seen: Vec<bool>,
    count: u64,
    total: Option<u64>,
    version: u64,
}

impl Reader {
    pub fn new(events: Events) -> Self {
        Self {
            events,
            is_seen: Vec::new(),
            count: 0,
            total: None,
            version: 0,
        }
    }

    /// The number of the next event's put, or `None` once every put has come.
    pub async fn next(&mut self) -> Result<Option<u64>> {
        if self.total == Some(self.count) {
            if self.is_seen.len() as u64 != self.count {
                return Err(Error::internal("a watch gave a put that was never made"));
            }
            return Ok(None);
        }
        let put = self.receive().await?;
        if put.version < self.version {
            let message = format!(
                "a watch gave version {} after {}",
                put.version, self.version
            );
            return Err(Error::internal(message));
        }
        let index = put.number as usize;
        if index >= self.is_seen.len() {
            self.is_seen.resize(index + 1, false);
        }
        if self.is_seen[index] {
            return Err(Error::internal(format!("a watch gave put {index} twice")));
        }
        self.is_seen[index] = true;
        self.version = put.version;
        self.count += 1;
        if put.total != 0 {
            self.total = Some(put.total);
        }
        Ok(Some(put.number))
    }

    /// Reads until every put has come.
    pub async fn drain(mut self) -> Result<()> {
        while self.next().await?.is_some() {}
        Ok(())
    }

    async fn receive(&mut self) -> Result<Put> {
        let put = match &mut self.events {
            Events::Etcd(watch) => {
                let found = watch.next().await?;
                Put::parse(found.mod_revision.unsigned_abs(), &found.value)
            }
            Events::Withy(watcher) => {
                let change = watcher.next_change().await?;
                let value = change.row.as_ref().and_then(|row| row.get("value"));
                match (change.op, value) {
                    (Op::Put, Some(Value::Bytes(value))) => Put::parse(change.version, value),
                    _ => None,
                }
            }
        };
        put.ok_or_else(|| Error::internal("a watch gave an event that is of no put"))
    }
}

/// The results of all tasks, or the first error.
pub async fn join<T: 'static>(mut tasks: JoinSet<Result<T>>, what: &str) -> Result<Vec<T>> {
    let mut results = Vec::with_capacity(tasks.len());
    loop {
        let joined = timeout(PATIENCE, tasks.join_next())
            .await
            .map_err(|_| Error::internal(format!("waited {PATIENCE:?} for {what}")))?;
        match joined {
            Some(Ok(result)) => results.push(result?),
            Some(Err(cause)) => return Err(Error::internal(cause.to_string())),
            None => return Ok(results),
        }
    }
}

/// The time that `percent` of `times` stay within, in milliseconds.
pub fn percentile_ms(times: &mut [Duration], percent: usize) -> Result<f64> {
    times.sort_unstable();
    let time = times.get(times.len() * percent / 100);
    time.map(|it| it.as_secs_f64() * 1e3)
        .ok_or_else(|| Error::internal("no request was made"))
}
