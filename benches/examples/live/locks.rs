//! Hand-overs of one lock among contenders that each unlock at once and queue again.
//!
//! Each contender has a connection of its own, and those are spread evenly over the nodes. etcd's
//! call its lock service, each with one lease. No two may hold the lock together, and each holder's
//! fencing number must be higher than the last.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::{JoinSet, yield_now};
use tokio::time::sleep;
use withy_client::{Error, Result};

use crate::cluster::{self, Figures};
use crate::etcd_api::{EtcdLock, grant_lease};
use crate::sequence::join;
use crate::system::{Session, System};

pub const RATE: &str = "hand-overs a second";

const NAME: &str = "contended";
const CONTENDERS: usize = 16;
const WARM_UP: Duration = Duration::from_millis(500);
/// etcd's leases outlast the run by this much, so that none needs renewing.
const LEASE_MARGIN: Duration = Duration::from_secs(600);

/// The lock as the contenders have seen it.
#[derive(Default)]
struct Observed {
    is_held: bool,
    last_holder: Option<usize>,
    fence: u64,
    hand_overs: u64,
    is_over: bool,
}

impl Observed {
    fn enter(&mut self, contender: usize, fence: u64) -> Result<()> {
        if self.is_held {
            return Err(Error::internal("two contenders held the lock together"));
        }
        if fence <= self.fence {
            let message = format!("the fencing number {fence} came after {}", self.fence);
            return Err(Error::internal(message));
        }
        if self.last_holder != Some(contender) {
            self.hand_overs += 1;
        }
        self.is_held = true;
        self.last_holder = Some(contender);
        self.fence = fence;
        Ok(())
    }
}

struct Contender {
    number: usize,
    observed: Arc<Mutex<Observed>>,
}

impl Contender {
    async fn run(self, session: Session, lease_ttl: Duration) -> Result<()> {
        match session {
            Session::Etcd(connection) => {
                let lease = grant_lease(&connection, lease_ttl).await?;
                while !self.is_over() {
                    let lock = EtcdLock::acquire(&connection, NAME, lease).await?;
                    self.hold(lock.revision).await?;
                    lock.release(&connection).await?;
                }
            }
            Session::Withy(client) => {
                while !self.is_over() {
                    let guard = client.lock(NAME).await?;
                    let fence = guard.fence();
                    self.hold(fence).await?;
                    guard.unlock().await?;
                }
            }
        }
        Ok(())
    }

    fn is_over(&self) -> bool {
        self.observed.lock().is_over
    }

    /// It lets other tasks run meanwhile, so that a second holder would show.
    async fn hold(&self, fence: u64) -> Result<()> {
        self.observed.lock().enter(self.number, fence)?;
        yield_now().await;
        self.observed.lock().is_held = false;
        Ok(())
    }
}

pub async fn measure(
    system: &System,
    duration: Duration,
    figures: &mut Figures,
) -> cluster::Result<()> {
    let observed = Arc::new(Mutex::new(Observed::default()));
    let mut contenders = JoinSet::new();
    for number in 0..CONTENDERS {
        let session = system.connect(number).await?;
        let contender = Contender {
            number,
            observed: observed.clone(),
        };
        contenders.spawn(contender.run(session, duration + LEASE_MARGIN));
    }
    sleep(WARM_UP).await;
    let before = observed.lock().hand_overs;
    let began = Instant::now();
    sleep(duration).await;
    let hand_overs = observed.lock().hand_overs - before;
    let rate = hand_overs as f64 / began.elapsed().as_secs_f64();
    observed.lock().is_over = true;
    join(contenders, "every contender to get the lock").await?;
    figures.add(RATE, system.subject.name(), rate);
    Ok(())
}
