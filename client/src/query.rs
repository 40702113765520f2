//! What joins and SQL share: strategies, and starting a query on a node that stays up until its first row.

use std::str::FromStr;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use tonic::transport::Channel;
use tonic::{Code, Request, Response, Status, Streaming};
use withy_model::{Error, Reason, Result};
use withy_proto::{error_of, status_of, v1};

use crate::query_result::interruption;
use crate::retry::{Aim, Effect};
use crate::{Client, QueryResult};

/// How often a query that only reads is started, if nodes fail under it. Each start has the whole timeout.
const STARTS: u32 = 3;
/// Far enough to mean never, near enough to add to the clock.
const UNBOUNDED: Duration = Duration::from_secs(1 << 30);

type Opened = Result<Response<Streaming<v1::QueryResponse>>, Status>;

/// How the rows of a join's two sides meet. A forced one that cannot give the right answer is refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// Chosen from the tables' layouts and sizes.
    #[default]
    Auto,
    /// Both sides are partitioned on the join key, and nothing moves.
    Colocated,
    /// A side that is not partitioned on the join key is sent to the other's partitions. If neither is, both move.
    Repartition,
    /// One side is sent to every node. A replicated table is there already.
    Broadcast,
    /// One side's keys are looked up in the other's key or global index.
    Lookup,
}

impl Strategy {
    pub(crate) fn number(self) -> i32 {
        i32::from(match self {
            Self::Auto => v1::Strategy::Auto,
            Self::Colocated => v1::Strategy::Colocated,
            Self::Repartition => v1::Strategy::Repartition,
            Self::Broadcast => v1::Strategy::Broadcast,
            Self::Lookup => v1::Strategy::Lookup,
        })
    }
}

impl FromStr for Strategy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(match text.to_ascii_lowercase().as_str() {
            "auto" => Self::Auto,
            "colocated" => Self::Colocated,
            "repartition" => Self::Repartition,
            "broadcast" => Self::Broadcast,
            "lookup" => Self::Lookup,
            _ => return Err(Error::invalid("a strategy is auto, colocated, repartition, broadcast or lookup")),
        })
    }
}

impl Client {
    /// Sends `message` by way of `open` until a node gives the start of its result.
    pub(crate) async fn run_query<M: Clone, F: Future<Output = Opened>>(
        &self,
        effect: Effect,
        message: M,
        open: impl Fn(Channel, Request<M>) -> F,
    ) -> Result<QueryResult> {
        let mut starts = 1;
        loop {
            let send = |channel: Channel, mut request: Request<M>, accept_by: Instant| {
                request.metadata_mut().remove("grpc-timeout");
                attempt(open(channel, request), accept_by, effect)
            };
            match self.call_with(Some(UNBOUNDED), Aim::Any, effect, message.clone(), send).await {
                Err(error) if error.reason == Reason::QueryInterrupted && starts < STARTS => starts += 1,
                Err(error) if error.reason == Reason::Unreachable && starts > 1 => {
                    let message = format!("the query was interrupted, and could not be run again: {error}");
                    return Err(Error::new(Reason::QueryInterrupted, message));
                }
                outcome => return outcome,
            }
        }
    }
}

/// A node accepts a query at once, and may then be silent for long. The connection's pings tell whether it lives.
async fn attempt(
    opening: impl Future<Output = Opened>,
    accept_by: Instant,
    effect: Effect,
) -> Result<Response<QueryResult>, Status> {
    let opened = timeout_at(accept_by, opening).await.map_err(|_| Status::deadline_exceeded("no answer in time"))?;
    let begun = match opened {
        Ok(response) => QueryResult::begin(response.into_inner(), effect).await,
        Err(status) if error_of(&status).is_none() => return Err(name_missing_service(status)),
        Err(status) => Err(status),
    };
    begun.map(Response::new).map_err(|status| match (effect, error_of(&status).map(|error| error.reason)) {
        (Effect::Reads, None) => status_of(interruption(&status)),
        // Its token was revoked. A node does not know that the statement only reads.
        (Effect::Reads, Some(Reason::OutcomeUnknown)) => status_of(interruption(&status)),
        // With no reason it counts as a lost reply, so the write is repeated under its id or its outcome is unknown.
        (Effect::Writes, Some(Reason::QueryInterrupted)) => Status::aborted(status.message()),
        _ => status,
    })
}

/// Says why a node has no `Query` service, which would otherwise pass for a node that cannot be reached.
pub(crate) fn name_missing_service(status: Status) -> Status {
    if status.code() != Code::Unimplemented {
        return status;
    }
    let message = "the node runs no joins or SQL; start the nodes from a build of withy with the `sql` feature";
    status_of(Error::new(Reason::Refused, message))
}
