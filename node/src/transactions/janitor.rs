//! What a leader cleans up unasked: intents and commit records that their coordinators left, and expired snapshots.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep};
use withy_proto::store::{PinChange, command, pin_change};

use crate::host::Host;
use crate::replica::Replica;

/// How often it looks, and how old something must be.
const TICK: Duration = Duration::from_secs(1);
const AT_ONCE: usize = 64;

pub(crate) async fn run(host: Arc<Host>, replica: Arc<Replica>) {
    loop {
        sleep(TICK).await;
        if replica.leading_term().is_none() {
            continue;
        }
        let (host, replica, deadline) = (&host, &replica, || Instant::now() + 2 * TICK);
        let (locks, decisions) = replica.group.lingering(TICK);
        let resolving = stream::iter(locks).for_each_concurrent(AT_ONCE, |lock| async move {
            host.resolve(&lock, deadline()).await.ok();
        });
        let finishing = stream::iter(decisions).for_each_concurrent(AT_ONCE, |decision| async move {
            host.finish_commit(replica, decision.verdict.unwrap_or_default(), &decision.places, deadline()).await;
        });
        tokio::join!(resolving, finishing);
        if !replica.group.shape().pins.is_empty() {
            replica.pass_time().await;
        }
        if replica.group.has_expired_pins() {
            let expire = PinChange { kind: Some(pin_change::Kind::Expire(true)), ..PinChange::default() };
            replica.propose(command::Kind::Pin(expire)).await.ok();
        }
    }
}
