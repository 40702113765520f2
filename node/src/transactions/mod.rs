//! Writes that need more than one group: transactions, and writes to tables with global indexes.
//!
//! The leader of the first key's group, the home, coordinates. It locks every key elsewhere with an intent, commits
//! with one entry in its own log, answers, and then settles the intents. Whoever meets an intent can ask the home and
//! settle it, so a coordinator may die at any point.

mod attempt;
mod claims;
mod coordinator;
pub(crate) mod janitor;
mod settling;
mod waiting;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use withy_model::TableId;
use withy_proto::peer::{Detour, Done, detour};
use withy_proto::store::Request;
use withy_proto::store::request::Step;

use crate::host::Host;
use crate::replica::Replica;

/// What a replica keeps as a coordinator.
#[derive(Default)]
pub(crate) struct Desk {
    /// The attempts that may still propose their commit. Each token is cancelled when that is over.
    running: Mutex<HashMap<u64, CancellationToken>>,
    /// Queues for the group's own keys, by hash, so that writers of one hot row take turns and do not race.
    queues: OnceLock<Vec<tokio::sync::Mutex<()>>>,
}

impl Host {
    /// Carries out a request at its group's leader.
    pub async fn take_write(
        self: &Arc<Self>,
        replica: Arc<Replica>,
        request: Request,
        deadline: Instant,
    ) -> Result<Done, Detour> {
        replica.leading_term().ok_or_else(|| replica.not_leader())?;
        // A leader that is cut off must send its callers on, whatever its disk holds.
        let _room = replica
            .admit(self, &request, deadline)
            .await
            .map_err(|full| if replica.leads() { full.into() } else { replica.not_leader() })?;
        let is_coordinated = match &request.step {
            None => {
                replica.heat.note(request.table, request.operations.iter().map(|it| &it.key), true);
                let shape = replica.group.shape();
                // The definition that the request was built on may come before the request is applied.
                let table =
                    shape.tables.get(&TableId(request.table)).filter(|it| it.version() == request.table_version);
                table.ok_or(detour::Kind::OtherDefinition)?.indexes().iter().any(|index| !index.is_local())
            }
            Some(Step::Inquire(attempt)) => {
                let running = replica.desk.running.lock().get(&attempt.id).cloned();
                if let Some(running) = running.filter(|_| !withy_store::is_planted("early-verdict")) {
                    running.cancelled().await;
                }
                match replica.group.verdict(attempt.id) {
                    Some(verdict) => return Ok(Done { verdict: Some(verdict), ..Done::default() }),
                    None => false,
                }
            }
            Some(step) => matches!(step, Step::Commit(_)),
        };
        if !is_coordinated {
            return self.submit(&replica, request, deadline).await;
        }
        // In a task of its own, so that a caller who goes away leaves no attempt half done.
        let work = self.clone().coordinate(replica, request, deadline);
        let finished = self.tasks.spawn_on(self.stop.clone().run_until_cancelled_owned(work), &self.runtime).await;
        finished.ok().flatten().unwrap_or_else(|| Err(detour::Kind::Unknown.into()))
    }
}
