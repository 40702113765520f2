//! The state of one call across its attempts: its deadline, its backoff, and the error to report.
//!
//! The time is passed in, so the rules can be tested without waiting.

use std::time::Duration;

use tokio::time::Instant;
use withy_model::{Error, Reason, Result, limits};

use super::backoff::Backoff;
use super::{is_recorded, is_transient};
use crate::routing::Destination;

/// The time limit of the first attempt, so that a node that is cut off from the others does not use
/// up the whole timeout. Later attempts have longer, or a slow node could never answer.
const FIRST_ATTEMPT: Duration = Duration::from_secs(5);
/// A retry begins only if this much time is left, or an eighth of the timeout if that is less.
const MIN_TIME_LEFT: Duration = Duration::from_millis(500);
/// After `CONTENDED` a retry needs this much, or half of the timeout if that is less, since it has
/// to queue for its keys again.
const MIN_TIME_LEFT_IF_CONTENDED: Duration = Duration::from_secs(1);
/// How many times a query that only reads is started, if nodes fail under it.
const QUERY_STARTS: u32 = 3;
/// Long enough to mean no limit, and short enough to add to an `Instant` without overflow.
pub(crate) const UNBOUNDED: Duration = Duration::from_secs(1 << 30);

/// How the client's timeout applies to a call.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum CallKind {
    /// Every attempt ends within the timeout.
    Ordinary,
    /// As `Ordinary`, but the first attempt has at most this long, for a call that must soon try
    /// another node.
    Urgent(Duration),
    /// An attempt that begins within the timeout may take this long.
    Long(Duration),
    /// An attempt has no time limit, and an interrupted one starts the call over with the whole
    /// timeout.
    Query,
}

impl CallKind {
    /// The time limit of the first attempt, where the client's timeout bounds it.
    pub fn first_attempt(self) -> Duration {
        match self {
            Self::Urgent(first) => first.min(FIRST_ATTEMPT),
            _ => FIRST_ATTEMPT,
        }
    }
}

/// The time limits of one attempt.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub began: Instant,
    /// How long it may take.
    pub limit: Duration,
    /// When it would be given up if the call were [`CallKind::Ordinary`].
    pub ordinary_end: Instant,
}

pub(crate) struct RetryState {
    kind: CallKind,
    destination: Destination,
    timeout: Duration,
    began: Instant,
    deadline: Instant,
    backoff: Backoff,
    /// The error of the first attempt that may have been applied.
    in_doubt: Option<Error>,
    /// The error to report if the next node is unreachable. What a live node said tells the user
    /// more than that another is dead.
    fallback: Option<Error>,
    /// 1, unless a query was interrupted and started over.
    starts: u32,
}

impl RetryState {
    pub fn new(kind: CallKind, destination: Destination, timeout: Duration, now: Instant) -> Self {
        Self {
            kind,
            destination,
            timeout,
            began: now,
            deadline: now + timeout,
            backoff: Backoff::default(),
            in_doubt: None,
            fallback: None,
            starts: 1,
        }
    }

    /// Where the next attempt goes.
    pub fn destination(&self) -> Destination {
        self.destination
    }

    /// The limits of an attempt that begins `now`.
    pub fn attempt(&self, now: Instant) -> Attempt {
        let first = self.kind.first_attempt();
        let ordinary_end = self.deadline.min(now + first + (now - self.began));
        let limit = match self.kind {
            CallKind::Ordinary | CallKind::Urgent(_) => ordinary_end.saturating_duration_since(now),
            CallKind::Long(limit) => limit,
            CallKind::Query => UNBOUNDED,
        };
        Attempt {
            began: now,
            limit,
            ordinary_end,
        }
    }

    /// Records that `attempt` failed. Returns the pause before the next one, or the error that ends
    /// the call.
    pub fn failed(&mut self, attempt: Attempt, error: Error, now: Instant) -> Result<Duration> {
        let may_start_over = self.kind == CallKind::Query && self.starts < QUERY_STARTS;
        if error.reason == Reason::QueryInterrupted && may_start_over {
            let starts = self.starts + 1;
            *self = Self::new(self.kind, Destination::AnyNode, self.timeout, now);
            self.starts = starts;
            return Ok(Duration::ZERO);
        }
        // A place in a lock's queue is gone, whatever an earlier attempt did to it.
        let is_about_lock = matches!(error.reason, Reason::LockLost | Reason::LockHeld);
        if error.reason == Reason::QueryInterrupted || is_about_lock || is_recorded(error.reason) {
            return Err(error);
        }
        if !is_transient(error.reason) {
            return Err(self.final_error(error));
        }
        // A locked key is no sign of a stale route, and is just as locked by way of another node.
        if error.reason != Reason::Contended {
            self.destination = Destination::AnyNode;
        }
        if error.reason == Reason::OutcomeUnknown && self.in_doubt.is_none() {
            self.in_doubt = Some(error.clone());
            self.deadline = self.deadline.min(attempt.began + limits::RETRY_WINDOW);
        }
        let pause = self.backoff.next_pause();
        let is_out_of_time = now + pause + self.min_time_left(error.reason) >= self.deadline;
        let error = match self.fallback.take() {
            Some(earlier) if error.reason == Reason::Unreachable => earlier,
            _ => error,
        };
        if is_out_of_time {
            return Err(self.final_error(error));
        }
        if error.reason != Reason::StaleRoute {
            self.fallback = Some(error);
        }
        Ok(pause)
    }

    /// An attempt with next to no time would turn a sure failure into an unknown outcome.
    fn min_time_left(&self, last: Reason) -> Duration {
        match last {
            Reason::Contended => (self.timeout / 2).min(MIN_TIME_LEFT_IF_CONTENDED),
            _ => (self.timeout / 8).min(MIN_TIME_LEFT),
        }
    }

    /// The error for a call that ends with `last`, which does not undo what earlier attempts did.
    fn final_error(&self, last: Error) -> Error {
        match &self.in_doubt {
            Some(doubt) if last.reason != Reason::OutcomeUnknown => {
                let message =
                    format!("an earlier attempt may or may not be applied ({doubt}); last: {last}");
                Error::new(Reason::OutcomeUnknown, message)
            }
            _ if last.reason == Reason::Unreachable && self.starts > 1 => {
                let message =
                    format!("the query was interrupted, and could not be run again: {last}");
                Error::new(Reason::QueryInterrupted, message)
            }
            _ => last,
        }
    }
}

#[cfg(test)]
mod tests {
    use withy_model::GroupId;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(100);
    const LEADER: Destination = Destination::Leader(GroupId(3));

    fn call(kind: CallKind) -> RetryState {
        RetryState::new(kind, LEADER, TIMEOUT, Instant::now())
    }

    /// Fails an attempt this many seconds into the call.
    fn fail(state: &mut RetryState, seconds: u64, reason: Reason) -> Result<Duration, Reason> {
        let now = state.began + Duration::from_secs(seconds);
        let attempt = state.attempt(now);
        let outcome = state.failed(attempt, Error::new(reason, "failed"), now);
        outcome.map_err(|error| error.reason)
    }

    #[test]
    fn a_retry_goes_to_any_node_unless_the_key_was_locked() {
        let mut state = call(CallKind::Ordinary);
        assert_eq!(fail(&mut state, 0, Reason::Contended), Ok(Duration::ZERO));
        assert_eq!(state.destination(), LEADER);
        assert!(fail(&mut state, 0, Reason::StaleRoute).unwrap() > Duration::ZERO);
        assert_eq!(state.destination(), Destination::AnyNode);
    }

    #[test]
    fn only_a_recorded_refusal_ends_the_doubt_about_a_write() {
        for (last, reported) in [
            (Reason::ConditionFailed, Reason::ConditionFailed),
            (Reason::InvalidArgument, Reason::OutcomeUnknown),
        ] {
            let mut state = call(CallKind::Ordinary);
            fail(&mut state, 0, Reason::OutcomeUnknown).unwrap();
            assert_eq!(fail(&mut state, 1, last), Err(reported));
        }
    }

    #[test]
    fn a_lost_lock_is_reported_after_a_renewal_in_doubt() {
        let mut state = call(CallKind::Ordinary);
        fail(&mut state, 0, Reason::OutcomeUnknown).unwrap();
        assert_eq!(fail(&mut state, 1, Reason::LockLost), Err(Reason::LockLost));
    }

    #[test]
    fn the_attempts_of_an_urgent_call_start_short_and_grow() {
        let first = Duration::from_millis(200);
        let state = call(CallKind::Urgent(first));
        assert_eq!(state.attempt(state.began).limit, first);
        assert_eq!(state.attempt(state.began + first).limit, first * 2);
    }

    #[test]
    fn a_write_in_doubt_is_not_repeated_past_the_retry_window() {
        let mut state = call(CallKind::Ordinary);
        fail(&mut state, 0, Reason::OutcomeUnknown).unwrap();
        let outcome = fail(
            &mut state,
            limits::RETRY_WINDOW.as_secs(),
            Reason::NoMajority,
        );
        assert_eq!(outcome, Err(Reason::OutcomeUnknown));
    }

    #[test]
    fn the_error_of_a_live_node_is_reported_over_a_dead_node() {
        let mut state = call(CallKind::Ordinary);
        fail(&mut state, 0, Reason::NoMajority).unwrap();
        let outcome = fail(&mut state, TIMEOUT.as_secs(), Reason::Unreachable);
        assert_eq!(outcome, Err(Reason::NoMajority));
    }

    #[test]
    fn an_interrupted_query_starts_over_twice_with_the_whole_timeout() {
        let mut state = call(CallKind::Query);
        for _ in 0..2 {
            fail(&mut state, 1_000, Reason::QueryInterrupted).unwrap();
            fail(&mut state, 50, Reason::Unreachable).unwrap();
        }
        let outcome = fail(&mut state, 50, Reason::QueryInterrupted);
        assert_eq!(outcome, Err(Reason::QueryInterrupted));
    }

    #[test]
    fn a_query_that_cannot_start_over_is_reported_as_interrupted() {
        let mut state = call(CallKind::Query);
        fail(&mut state, 0, Reason::QueryInterrupted).unwrap();
        let outcome = fail(&mut state, TIMEOUT.as_secs(), Reason::Unreachable);
        assert_eq!(outcome, Err(Reason::QueryInterrupted));
    }
}
