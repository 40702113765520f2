//! A leader's queue of writes. One entry is in flight at a time, and the next holds all that waited meanwhile.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::errors::{ClientWriteError, ForwardReason, RaftError};
use prost::Message;
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;
use withy_proto::peer::{Detour, Done, detour};
use withy_proto::store::{Request, Writes, command};
use withy_store::raft::Outcome;

use super::{LEASE, Replica};
use crate::host::now_micros;
use crate::stalls::Stalls;

/// An entry takes no more requests once it is this large.
const ENTRY_BYTES: usize = 1 << 20;
const MOST_AGE_LAG: Duration = Duration::from_millis(250);

/// With no request, it only lets the group's time pass.
pub(super) type Waiting = (Option<Request>, oneshot::Sender<Result<Done, Detour>>);

impl Replica {
    pub async fn write(&self, request: Request) -> Result<Done, Detour> {
        let (reply, answers) = oneshot::channel();
        self.writes.send((Some(request), reply)).map_err(|_| self.not_leader())?;
        answers.await.map_err(|_| detour::Kind::Unknown)?
    }

    /// Logs an entry with no writes, so that request ids and leases age.
    pub async fn pass_time(&self) {
        let ((reply, done), began) = (oneshot::channel(), Instant::now());
        self.writes.send((None, reply)).ok();
        done.await.ok();
        *self.aged_at.lock() = Some(began);
    }

    /// At most how far the group's age is behind. It stands still while the group is idle, so this may log an entry.
    pub async fn age_lag(&self) -> Duration {
        let lag = || self.aged_at.lock().map_or(Duration::MAX, |at| at.elapsed());
        if lag() > MOST_AGE_LAG {
            self.pass_time().await;
        }
        lag()
    }

    /// Logs a command and waits until it is applied, or until this replica no longer leads.
    pub async fn propose(&self, command: command::Kind) -> Result<Outcome, Detour> {
        self.leading_term().ok_or_else(|| self.not_leader())?;
        let result = self.while_leading(self.raft.client_write(command.into())).await.ok_or(detour::Kind::Unknown)?;
        result.map(|applied| applied.data).map_err(|error| match error {
            // Raft also says `NotLeader` of an entry that it appended before it stepped down.
            RaftError::APIError(ClientWriteError::ForwardToLeader(it)) if it.reason != ForwardReason::NotLeader => {
                self.not_leader()
            }
            _ => detour::Kind::Unknown.into(),
        })
    }

    /// Gives up on `work` once no majority answers, since Raft would wait for ever.
    pub(super) async fn while_leading<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            match timeout(LEASE / 2, &mut work).await {
                Err(_) if self.leads() => {}
                finished => return finished.ok(),
            }
        }
    }
}

pub(super) async fn run(replica: Arc<Replica>, stalls: Arc<Stalls>, mut queue: mpsc::UnboundedReceiver<Waiting>) {
    // The term of the last entry, and the moment up to which entries have counted time.
    let mut counted = (0, Instant::now());
    while let Some(first) = queue.recv().await {
        let (mut requests, mut replies, mut bytes) = (Vec::new(), Vec::new(), 0);
        let mut next = Some(first);
        let mut timers = Vec::new();
        while let Some((request, reply)) = next {
            match request {
                // Its caller has given up, and may already have tried elsewhere.
                _ if reply.is_closed() => {}
                Some(request) => {
                    bytes += request.encoded_len();
                    requests.push(request);
                    replies.push(reply);
                }
                None => timers.push(reply),
            }
            next = if bytes < ENTRY_BYTES { queue.try_recv().ok() } else { None };
        }
        let term = replica.leading_term().unwrap_or(0);
        // Requests may have stood still with the node, so their ids must not age meanwhile.
        if term != counted.0 || stalls.since(counted.1.into()) {
            counted = (term, Instant::now());
        }
        let elapsed_ms = counted.1.elapsed().as_millis() as u64;
        counted.1 += Duration::from_millis(elapsed_ms);
        let writes = Writes { requests, now_micros: now_micros(), elapsed_ms, term };
        let results = match replica.propose(command::Kind::Writes(writes)).await {
            Ok(Outcome::Written(results)) => results,
            Ok(Outcome::Accepted(_)) => Vec::new(),
            Err(detour) => vec![Err(detour); replies.len()],
        };
        replies.into_iter().zip(results).for_each(|(reply, result)| drop(reply.send(result)));
        drop(timers);
    }
}
