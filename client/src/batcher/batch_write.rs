//! Sending one `BatchWrite`, whose writes succeed and fail one by one.
//!
//! The whole request is repeated while any write lacks an answer. Its request id keeps the others
//! from being applied twice. A write that has an answer never loses it to a later failure.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tonic::transport::Channel;
use tonic::{Request, Response, Status};
use withy_model::{Error, Reason, Result};
use withy_proto::v1::{self, kv_client::KvClient};
use withy_proto::{error_of, status_of};

use crate::connection::{Connection, check_size, new_request_id};
use crate::retry::{Effect, is_recorded, is_transient};
use crate::routing::Destination;
use crate::transport::never_sent;

/// The answer to one write, once it has one.
type Answer = Option<Result<v1::WriteResult>>;

/// What the attempts at one request have found so far.
struct Progress {
    answers: Mutex<Vec<Answer>>,
    /// Whether an attempt may have applied a write without saying so.
    is_in_doubt: AtomicBool,
}

/// Gives `request` an id, and sends it. Returns one result for each
/// write, in order.
pub(crate) async fn send_batch(
    connection: &Connection,
    destination: Destination,
    mut request: v1::BatchWriteRequest,
) -> Vec<Result<v1::WriteResult>> {
    request.request_id = new_request_id();
    if let Err(error) = check_size(&request) {
        return vec![Err(error); request.writes.len()];
    }
    let progress = Progress {
        answers: Mutex::new(vec![None; request.writes.len()]),
        is_in_doubt: AtomicBool::new(false),
    };
    let outcome = connection
        .call(destination, Effect::Writes, request, |channel, request| {
            attempt(channel, request, &progress)
        })
        .await;
    let unanswered = match outcome {
        Ok(()) => Error::internal("a node's reply lacks a result"),
        Err(error) => error,
    };
    let answers = progress.answers.into_inner();
    answers
        .into_iter()
        .map(|answer| answer.unwrap_or_else(|| Err(unanswered.clone())))
        .collect()
}

/// Sends the request once. It fails if any write is still without an answer, so that the retry loop
/// sees that write's error.
async fn attempt(
    channel: Channel,
    request: Request<v1::BatchWriteRequest>,
    progress: &Progress,
) -> Result<Response<()>, Status> {
    // Set before sending, so that it stays set if the attempt times out and is dropped.
    let was_in_doubt = progress.is_in_doubt.swap(true, Ordering::Relaxed);
    let mut service = KvClient::new(channel).max_decoding_message_size(usize::MAX);
    let outcome = match service.batch_write(request).await {
        Ok(reply) => {
            let results = reply.into_inner().results;
            let pending = record(&mut progress.answers.lock(), results, was_in_doubt);
            pending.map_or(Ok(Response::new(())), |error| Err(status_of(error)))
        }
        Err(status) => Err(status),
    };
    let is_in_doubt = was_in_doubt || outcome.as_ref().is_err_and(may_be_applied);
    progress.is_in_doubt.store(is_in_doubt, Ordering::Relaxed);
    outcome
}

fn may_be_applied(status: &Status) -> bool {
    match error_of(status) {
        Some(error) => error.reason == Reason::OutcomeUnknown,
        None => !never_sent(status),
    }
}

/// Merges the results of one attempt into `answers`. Returns the error of a write that still has no
/// answer; an unknown outcome takes precedence.
fn record(
    answers: &mut [Answer],
    results: Vec<v1::WriteResult>,
    was_in_doubt: bool,
) -> Option<Error> {
    let mut pending: Option<Error> = None;
    for (answer, mut result) in answers.iter_mut().zip(results) {
        match result.failure.take().map(Error::from) {
            None => *answer = Some(Ok(result)),
            Some(_) if answer.is_some() => {}
            Some(error) if is_transient(error.reason) || error.reason == Reason::DiskFull => {
                if pending
                    .as_ref()
                    .is_none_or(|it| it.reason != Reason::OutcomeUnknown)
                {
                    pending = Some(error);
                }
            }
            Some(error) if was_in_doubt && !is_recorded(error.reason) => {
                let message =
                    format!("an earlier attempt may or may not be applied; last: {error}");
                *answer = Some(Err(Error::new(Reason::OutcomeUnknown, message)));
            }
            Some(error) => *answer = Some(Err(error)),
        }
    }
    pending
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed(reason: Reason) -> v1::WriteResult {
        v1::WriteResult {
            failure: Some(Error::new(reason, "failed").into()),
            ..Default::default()
        }
    }

    fn reason_of(answer: &Answer) -> Option<Reason> {
        Some(answer.as_ref()?.as_ref().err()?.reason)
    }

    #[test]
    fn an_answer_outlasts_a_later_failure() {
        let written = v1::WriteResult {
            version: 7,
            ..Default::default()
        };
        let mut answers = vec![None; 2];
        let results = vec![written.clone(), failed(Reason::NoMajority)];
        assert!(record(&mut answers, results, false).is_some());
        assert_eq!(answers[1], None);

        let results = vec![failed(Reason::NoMajority), written.clone()];
        assert_eq!(record(&mut answers, results, false), None);
        assert_eq!(answers, vec![Some(Ok(written)); 2]);
    }

    #[test]
    fn an_unknown_outcome_takes_precedence_over_other_failures() {
        let mut answers = vec![None; 2];
        let results = vec![failed(Reason::OutcomeUnknown), failed(Reason::Overloaded)];
        let pending = record(&mut answers, results, false).unwrap();
        assert_eq!(pending.reason, Reason::OutcomeUnknown);
    }

    #[test]
    fn only_a_recorded_refusal_ends_the_doubt_about_a_write() {
        let mut answers = vec![None; 2];
        let results = vec![
            failed(Reason::ConditionFailed),
            failed(Reason::InvalidArgument),
        ];
        assert_eq!(record(&mut answers, results, true), None);
        assert_eq!(reason_of(&answers[0]), Some(Reason::ConditionFailed));
        assert_eq!(reason_of(&answers[1]), Some(Reason::OutcomeUnknown));
    }
}
