//! The job that removes what has outlived its time: due rows, old changes of histories, and in the
//! meta group the histories that nobody watches any more.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use withy_model::GroupId;
use withy_proto::store::{AgeHistory, command};

use super::Expirer;
use crate::cluster::retention;
use crate::context::Context;
use crate::replica::{Job, Next, Replica};
use crate::routing::{MetaClient, RetryState, needs_time};

/// How often it looks for due rows. A watch hears of an expiry this much later at most.
const TICK: Duration = Duration::from_millis(100);
const IDLE: Next = Next::Within(Duration::from_secs(1));
const SWEEP_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Sweeper {
    pub context: Arc<Context>,
    pub expirer: Arc<Expirer>,
    pub meta: Arc<MetaClient>,
}

impl Sweeper {
    async fn end_unwatched_histories(&self, replica: &Replica) {
        let view = self.meta.view();
        if view.settings.watched_micros.is_empty() {
            return;
        }
        let meta = replica.group.meta();
        if let Ok(now) = self.expirer.clocks.now(&meta.descriptor).await
            && retention::unwatched(&view.state, now.earliest)
                .next()
                .is_some()
        {
            let edit = |state: &mut _| retention::end_unwatched(state, now.earliest);
            let mut retry = RetryState::default();
            self.meta.change(None, &mut retry, edit).await.ok();
        }
    }
}

impl Job for Sweeper {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        if replica.group.id == GroupId::META {
            self.end_unwatched_histories(replica).await;
            return IDLE;
        }
        let meta = replica.group.meta();
        let mut tables: Vec<_> = meta.tables.values().filter(|it| needs_time(it)).collect();
        let expires = tables.iter().any(|it| it.expiry_position().is_some());
        if tables.is_empty() {
            return IDLE;
        }
        let began = Instant::now();
        let mut has_more = false;
        let is_held = self.context.is_paused_for_test("sweep", replica.group.id);
        for table in tables.iter().filter(|_| !is_held) {
            let swept = self.expirer.sweep(replica, table.id(), began + SWEEP_TIME);
            has_more |= swept.await.unwrap_or(false);
        }
        tables.retain(|it| it.history_kept().is_some());
        for table in tables {
            let Ok(now) = self.expirer.clocks.now(&meta.descriptor).await else {
                break;
            };
            let command = AgeHistory {
                cut: None,
                table: table.id().0,
                earliest_micros: now.earliest,
                latest_micros: now.latest,
            };
            if replica.group.would_age(&command).unwrap_or(false) {
                let command = command::Kind::AgeHistory(command);
                replica.propose(command).await.ok();
            }
        }
        // Many rows that are due at once leave half of the time to the group's other writes.
        match (has_more, expires) {
            (true, _) => Next::After(began.elapsed().min(TICK)),
            (false, true) => Next::After(TICK),
            (false, false) => IDLE,
        }
    }
}
