//! Repeating a request until it has an answer or its time is up.
//!
//! A write keeps its request id through every attempt. Once an attempt may have been applied, the write is never
//! reported as surely not applied, and it is repeated only while groups still remember the id.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::time::{Instant, sleep_until, timeout_at};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use withy_model::{Error, GroupId, Reason, Result, limits};
use withy_proto::{CLUSTER_HEADER, DIRECT_HEADER, error_of, stale_route_hint};

use crate::channel::never_sent;
use crate::{Client, describe};

/// A node that is cut off from the others must not use up the whole timeout. Later attempts have longer, or a slow node
/// could never answer.
const FIRST_ATTEMPT: Duration = Duration::from_secs(5);
/// An attempt needs this much time to begin, or an eighth of the timeout if that is less.
const LAST_CHANCE: Duration = Duration::from_millis(500);
/// After `CONTENDED` it needs this much, or half of the timeout, since it has to queue for its keys again.
const LAST_CHANCE_IF_CONTENDED: Duration = Duration::from_secs(1);

/// Where a request goes first.
#[derive(Clone, Copy)]
pub(crate) enum Aim {
    Any,
    /// To the group's leader, which forwards whatever is not its own.
    Near(GroupId),
    /// To the group's leader, which says so if it no longer is.
    Direct(GroupId),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effect {
    Reads,
    Writes,
}

pub(crate) fn new_request_id() -> String {
    uuid::Builder::from_random_bytes(rand::random()).into_uuid().to_string()
}

/// Whether another attempt may end otherwise.
pub(crate) fn is_passing(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        NoMajority | Unreachable | OutcomeUnknown | StaleRoute | Overloaded | Contended | WrongCluster | NodeRemoved
    )
}

/// Whether a write's refusal is one that the cluster remembers under the request id, or gives only after looking the id
/// up. Any other is found before that, and so settles no earlier attempt.
pub(crate) fn is_recorded(reason: Reason) -> bool {
    use Reason::*;
    let of_rows = matches!(reason, ConditionFailed | Overflow | RowNotFound | UniqueViolation);
    of_rows || matches!(reason, AlreadyExists | NodeNotFound | PartitionNotFound | StalePlan | TokenNotFound)
}

impl Client {
    /// Sends `message` by way of `send` until there is an answer.
    pub(crate) async fn call<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        aim: Aim,
        effect: Effect,
        message: M,
        send: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<R> {
        self.call_with(None, aim, effect, message, |channel, request, _| send(channel, request)).await
    }

    /// The same, but an attempt that starts within the timeout may take all of `long_attempt`, if that is given. `send`
    /// is also told when an ordinary attempt would be given up.
    pub(crate) async fn call_with<M: Clone, R, F: Future<Output = Result<Response<R>, Status>>>(
        &self,
        long_attempt: Option<Duration>,
        aim: Aim,
        effect: Effect,
        message: M,
        send: impl Fn(Channel, Request<M>, Instant) -> F,
    ) -> Result<R> {
        let first_began = Instant::now();
        let mut deadline = first_began + self.timeout;
        let mut pauses = None;
        // How the first attempt ended that may have been applied.
        let mut doubt: Option<Error> = None;
        let mut telling: Option<Error> = None;
        let mut aim = aim;
        loop {
            let (target, direct) = {
                let topology = self.shared.topology.read();
                match aim {
                    Aim::Any => None,
                    Aim::Near(group) => topology.leader(group).map(|leader| (leader, false)),
                    Aim::Direct(group) => topology.leader(group).map(|leader| (leader, true)),
                }
                .unwrap_or_else(|| (topology.any(), false))
            };
            if !direct && matches!(aim, Aim::Direct(_)) {
                self.shared.want_refresh();
            }
            let began = Instant::now();
            let end = deadline.min(began + FIRST_ATTEMPT + (began - first_began));
            let allowed = long_attempt.unwrap_or(end.saturating_duration_since(began));
            let mut request = self.shared.bearer.sign(message.clone());
            request.set_timeout(allowed);
            request.metadata_mut().insert(CLUSTER_HEADER, self.shared.cluster.clone());
            if direct {
                request.metadata_mut().insert(DIRECT_HEADER, AsciiMetadataValue::from_static("1"));
            }
            let status = match timeout_at(began + allowed, send(target.channel.clone(), request, end)).await {
                Ok(Ok(response)) => return Ok(response.into_inner()),
                Ok(Err(status)) => status,
                Err(_) => Status::deadline_exceeded("no answer in time"),
            };
            let error = error_of(&status).unwrap_or_else(|| {
                let lost = effect == Effect::Writes && !never_sent(&status);
                let reason = if lost { Reason::OutcomeUnknown } else { Reason::Unreachable };
                Error::new(reason, format!("{}: {}", target.address, describe(&status)))
            });
            match error.reason {
                Reason::StaleRoute => {
                    if let Some((group, leader)) = stale_route_hint(&status) {
                        self.shared.topology.write().set_leader(group, leader);
                    }
                }
                Reason::Overloaded | Reason::Contended => {}
                // The caller decides whether to start a query again, and then it goes to another node.
                Reason::QueryInterrupted => {
                    self.shared.topology.write().shun(&target);
                    return Err(error);
                }
                reason if is_passing(reason) => self.shared.topology.write().shun(&target),
                reason if is_recorded(reason) => return Err(error),
                _ => return Err(final_error(error, doubt)),
            }
            // A locked key is no sign of a stale route, and is just as locked by way of another node.
            if error.reason != Reason::Contended {
                self.shared.want_refresh();
                aim = Aim::Any;
            }
            if error.reason == Reason::OutcomeUnknown && doubt.is_none() {
                doubt = Some(error.clone());
                deadline = deadline.min(began + limits::RETRY_WINDOW);
            }
            let pause = pauses.get_or_insert_with(backoff).next().unwrap_or_default();
            // An attempt with next to no time would turn a sure failure into an unknown outcome.
            let last_chance = match error.reason {
                Reason::Contended => (self.timeout / 2).min(LAST_CHANCE_IF_CONTENDED),
                _ => (self.timeout / 8).min(LAST_CHANCE),
            };
            // What a live node said tells more than that another is dead.
            let error = telling.take().filter(|_| error.reason == Reason::Unreachable).unwrap_or(error);
            if Instant::now() + pause + last_chance >= deadline {
                return Err(final_error(error, doubt));
            }
            telling = Some(error).filter(|error| error.reason != Reason::StaleRoute);
            if !pause.is_zero() {
                sleep_until(Instant::now() + pause).await;
            }
        }
    }
}

/// The first retry goes at once, since it goes to another node.
fn backoff() -> impl Iterator<Item = Duration> + Send {
    let growing = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(5))
        .with_max_delay(Duration::from_millis(200))
        .with_jitter()
        .without_max_times();
    std::iter::once(Duration::ZERO).chain(growing.build())
}

/// The error for a call whose last attempt failed with `last`. That does not settle an earlier `doubt`.
fn final_error(last: Error, doubt: Option<Error>) -> Error {
    match doubt {
        Some(doubt) if last.reason != Reason::OutcomeUnknown => {
            let message = format!("an earlier attempt may or may not be applied ({doubt}); last: {last}");
            Error::new(Reason::OutcomeUnknown, message)
        }
        _ => last,
    }
}

/// Makes the `send` of [`Client::call`] for one method of one generated client.
macro_rules! method {
    ($service:ident::$method:ident) => {
        |channel, request| async move {
            $service::new(channel).max_decoding_message_size(usize::MAX).$method(request).await
        }
    };
}
pub(crate) use method;
