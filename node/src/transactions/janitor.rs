//! What a leader cleans up unasked: intents and commit records that their coordinators left, and expired snapshots.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep};
use withy_proto::store::{Decision, PinChange, command, pin_change};

use crate::host::Host;
use crate::replica::Replica;

/// How often it looks, and how old something must be.
const TICK: Duration = Duration::from_secs(1);

pub(crate) async fn run(host: Arc<Host>, replica: Arc<Replica>) {
    loop {
        sleep(TICK).await;
        if replica.leading_term().is_none() {
            continue;
        }
        let ((locks, decisions), deadline) = (replica.group.lingering(TICK), Instant::now() + 2 * TICK);
        let mut work: Vec<BoxFuture<'_, ()>> = Vec::new();
        for lock in &locks {
            work.push(host.resolve(lock, deadline).map(drop).boxed());
        }
        for Decision { verdict, places, .. } in &decisions {
            work.push(host.finish_commit(&replica, verdict.clone().unwrap_or_default(), places, deadline).boxed());
        }
        join_all(work).await;
        if !replica.group.shape().pins.is_empty() {
            replica.pass_time().await;
        }
        if replica.group.has_expired_pins() {
            let expire = PinChange { kind: Some(pin_change::Kind::Expire(true)), ..PinChange::default() };
            replica.propose(command::Kind::Pin(expire)).await.ok();
        }
    }
}
