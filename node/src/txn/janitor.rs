//! The job that cleans up after coordinators and readers that died: it resolves old intents,
//! finishes old commits, and closes snapshots whose leases have run out.

use std::sync::Arc;
use std::time::Duration;

use futures::future::{join, join_all};
use tokio::time::Instant;
use withy_proto::peer::Lock;
use withy_proto::store::TxnRecord;
use withy_proto::store::{PinChange, command, pin_change};

use super::IntentResolver;
use crate::replica::{Job, Next, Replica};

/// How often it looks, and how old an intent or a transaction record must be.
const TICK: Duration = Duration::from_secs(1);

pub(crate) struct Janitor {
    pub resolver: Arc<IntentResolver>,
}

impl Job for Janitor {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        let (locks, records) = replica.group.lingering(TICK);
        let deadline = Instant::now() + 2 * TICK;
        let mut resolving = Vec::new();
        for lock in &locks {
            resolving.push(self.resolver.resolve_held(replica, lock, deadline));
        }
        let held = |record: &TxnRecord| Lock {
            attempt: None,
            keys: record.keys.clone(),
            tables: record.tables.clone(),
        };
        let held: Vec<_> = records.iter().map(held).collect();
        let mut finishing = Vec::new();
        for (record, lock) in records.iter().zip(&held) {
            let status = record.status.clone().unwrap_or_default();
            finishing.push(self.resolver.finish_commit(replica, status, lock, deadline));
        }
        join(join_all(resolving), join_all(finishing)).await;

        if !replica.group.meta().pins.open.is_empty() {
            replica.advance_age().await;
        }
        if replica.group.has_expired_pins() {
            let expire = PinChange {
                kind: Some(pin_change::Kind::Expire(true)),
                ..PinChange::default()
            };
            replica.propose(command::Kind::Pin(expire)).await.ok();
        }
        Next::After(TICK)
    }
}
