//! The one retry loop around calls to groups: exponential backoff with jitter, until a deadline. A
//! coordinator that lost a conflict starts again by its own rule, in `txn::coordinator`.
//!
//! An error says "not applied" only if no attempt can have been. When the time is up, it names only
//! a cause that an attempt has shown. Silence shows none: a leader that is busy, one that waits for
//! a lock and one that is frozen all look the same.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::Instant;
use withy_model::{Error, GroupId, NodeId, Reason, Result, Table, TableId, table_changed};
use withy_store::GroupError;

use crate::cluster::TableRights;

const DEFAULT_TIME: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(40);
/// No attempt begins with less time than this, since it would turn a sure failure into an unknown
/// outcome.
const LAST_CHANCE: Duration = Duration::from_millis(50);
/// The same, after a leader has waited for locks for as long as it could. It stops early, to leave
/// time for a commit.
const LAST_CHANCE_AFTER_WAITING: Duration = Duration::from_millis(750);

/// `retry!(state, attempt)` awaits the future `attempt`, made anew each time, until it succeeds or
/// `state` gives up. An attempt gives `Result<T, AttemptError>`, and the loop gives `Result<T>`.
///
/// It is a macro so that an attempt can borrow `state`, and still be part of a `Send` future.
macro_rules! retry {
    ($state:expr, $attempt:expr) => {
        loop {
            let outcome: Result<_, $crate::routing::AttemptError> = $attempt.await;
            let pause = match outcome {
                Ok(value) => break Ok(value),
                Err(error) => $state.pause_after(error, tokio::time::Instant::now()),
            };
            match pause {
                Ok(pause) => tokio::time::sleep(pause).await,
                Err(error) => break Err::<_, withy_model::Error>(error),
            }
        }
    };
}
pub(crate) use retry;

/// Why one attempt at a request failed.
#[derive(Debug)]
pub(crate) enum AttemptError {
    /// A call to this group failed. Another attempt may succeed.
    Group(GroupId, GroupError),
    /// The request ends with this error, as it is.
    Fatal(Error),
}

impl AttemptError {
    /// This node's view has no group for a key: its table is very new, or was just dropped.
    pub fn unrouted() -> Self {
        Self::Group(GroupId::META, GroupError::OtherDefinition)
    }

    /// The reason of an error that retrying cannot cure.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::Fatal(error) | Self::Group(_, GroupError::Failed(error)) => Some(error.reason),
            Self::Group(..) => None,
        }
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// What is known to have held a request up.
#[derive(Clone, Copy)]
enum Delay {
    Locks,
    NoLeader(GroupId),
    /// A transaction's coordinator found no leader for another of its groups, or lost its own lead.
    NoLeaderElsewhere,
}

/// The time and the rights that a request has, and what its attempts have shown so far.
pub(crate) struct RetryState {
    pub deadline: Instant,
    /// Whether the client would rather be redirected to the leader than have its request forwarded.
    pub wants_redirect: bool,
    /// Where the client is to go, once the request has failed with `STALE_ROUTE`.
    pub redirect: Option<(GroupId, NodeId)>,
    /// Whether some attempt to write may have had an effect.
    pub maybe_applied: bool,
    /// Whether a group had another definition of a table than this node, so that the next attempt
    /// must read the latest catalog.
    pub catalog_is_stale: bool,
    /// The tables that the caller may use.
    pub rights: TableRights,
    /// The keys that the request gives values for, as its client or its first attempt knew them: each
    /// table's origin, and the version of its key.
    pub held_keys: Vec<(TableId, u32)>,
    /// How old the state may be that a read answers from.
    pub staleness: Duration,
    /// Made at the first failure, since most requests have none.
    pauses: Option<ExponentialBackoff>,
    delay: Option<Delay>,
}

impl Default for RetryState {
    fn default() -> Self {
        Self::new(DEFAULT_TIME)
    }
}

impl RetryState {
    pub fn new(time: Duration) -> Self {
        Self::until(Instant::now() + time)
    }

    pub fn until(deadline: Instant) -> Self {
        Self {
            deadline,
            wants_redirect: false,
            redirect: None,
            maybe_applied: false,
            catalog_is_stale: false,
            rights: TableRights::default(),
            held_keys: Vec::new(),
            staleness: Duration::ZERO,
            pauses: None,
            delay: None,
        }
    }

    /// Refuses a table whose key has other columns than the request's values were meant for.
    pub fn check_key(&self, table: &Table) -> Result<()> {
        let held = self.held_keys.iter().find(|it| it.0 == table.origin());
        if held.is_none_or(|it| it.1 == table.spec().lineage.key_version) {
            return Ok(());
        }
        let key: Vec<_> = table.key_columns().map(|it| it.name.as_str()).collect();
        let what = format!("has a new key, ({}); open the table again", key.join(", "));
        Err(table_changed(table.name(), &what))
    }

    /// Notes the key that an attempt was built on.
    pub fn hold_key(&mut self, table: &Table) {
        if self.held_keys.iter().all(|it| it.0 != table.origin()) {
            self.held_keys
                .push((table.origin(), table.spec().lineage.key_version));
        }
    }

    /// Notes how an attempt to write failed.
    pub fn note_failed_write(&mut self, error: &GroupError) {
        self.maybe_applied |= matches!(error, GroupError::Unknown);
    }

    /// Decides how long to wait before the next attempt. Fails with the request's final error if
    /// another attempt cannot help, or there is no time for one.
    pub fn pause_after(&mut self, error: AttemptError, now: Instant) -> Result<Duration> {
        let (group, error) = match error {
            AttemptError::Fatal(error) => return Err(error),
            AttemptError::Group(group, error) => (group, error),
        };
        let earlier_delay = self.delay;
        self.delay = match &error {
            // A coordinator says this of a silent group, of which an earlier attempt knew more.
            GroupError::Failed(error)
                if error.reason == Reason::Unreachable && earlier_delay.is_some() =>
            {
                return Err(self.timed_out(group));
            }
            GroupError::Failed(error) => return Err(self.final_error(error.clone())),
            GroupError::Locked(_) => Some(Delay::Locks),
            GroupError::NotLeader(_) => Some(Delay::NoLeader(group)),
            GroupError::Blocked => Some(Delay::NoLeaderElsewhere),
            GroupError::Unknown => earlier_delay,
            GroupError::NotOwner | GroupError::OtherDefinition => None,
        };
        self.catalog_is_stale |= matches!(error, GroupError::OtherDefinition);
        let pause = self
            .pauses
            .get_or_insert_with(backoff)
            .next()
            .unwrap_or(LONGEST_PAUSE);
        let last_chance = match error {
            GroupError::Locked(None) => LAST_CHANCE_AFTER_WAITING,
            _ => LAST_CHANCE,
        };
        if now + pause + last_chance > self.deadline {
            return Err(self.timed_out(group));
        }
        // Being sent on to the leader does not explain why that one then takes long.
        if matches!(error, GroupError::NotLeader(Some(_))) {
            self.delay = earlier_delay;
        }
        Ok(pause)
    }

    /// Returns `error`, which says "not applied", unless an earlier attempt may have been applied.
    pub fn final_error(&self, error: Error) -> Error {
        if self.maybe_applied && error.reason != Reason::OutcomeUnknown {
            let message = format!("the write may or may not be applied: {error}");
            return Error::new(Reason::OutcomeUnknown, message);
        }
        error
    }

    /// The error for a request whose time is up while it waits for `group`.
    pub fn timed_out(&self, group: GroupId) -> Error {
        let no_majority = |whose: &str| {
            let staleness = self.staleness;
            let too_old = match staleness {
                Duration::ZERO => String::new(),
                _ => format!("no replica is known to be within {staleness:?} of the present, and "),
            };
            let message = format!(
                "{too_old}no majority of {whose} answered in time; `withy status` shows which nodes are down"
            );
            Error::new(Reason::NoMajority, message)
        };
        self.final_error(match self.delay {
            Some(Delay::Locks) => Error::new(
                Reason::Contended,
                "the time ran out after waiting for other transactions on the same keys",
            ),
            Some(Delay::NoLeader(leaderless)) => no_majority(&format!("group {leaderless}")),
            Some(Delay::NoLeaderElsewhere) => no_majority("a group that the request needs"),
            None => Error::new(
                Reason::Unreachable,
                format!("the time ran out before group {group} had finished"),
            ),
        })
    }
}

fn backoff() -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(SHORTEST_PAUSE)
        .with_max_delay(LONGEST_PAUSE)
        .with_jitter()
        .without_max_times()
        .build()
}

#[cfg(test)]
mod tests {
    use GroupError::{Blocked, Failed, Locked, NotLeader, NotOwner, OtherDefinition, Unknown};

    use super::*;

    fn at_group(error: &GroupError) -> AttemptError {
        AttemptError::Group(GroupId::FIRST_DATA, error.clone())
    }

    /// The error of a read that meets these errors, and whose time is up at the last.
    fn reason_after(errors: &[GroupError]) -> Reason {
        let start = Instant::now();
        let mut state = RetryState::until(start + DEFAULT_TIME);
        let (last, earlier) = errors.split_last().unwrap();
        for error in earlier {
            state.pause_after(at_group(error), start).unwrap();
        }
        state
            .pause_after(at_group(last), state.deadline)
            .unwrap_err()
            .reason
    }

    #[test]
    fn the_error_names_only_a_cause_that_was_seen() {
        let silence = Failed(Error::new(Reason::Unreachable, "no answer"));
        let cases = [
            (vec![Unknown], Reason::Unreachable),
            (vec![Locked(None), Unknown], Reason::Contended),
            (vec![NotLeader(None), Locked(None)], Reason::Contended),
            (vec![Locked(None), NotLeader(None)], Reason::NoMajority),
            (vec![NotLeader(None), Unknown], Reason::NoMajority),
            (vec![NotLeader(None), NotOwner], Reason::Unreachable),
            (
                vec![NotLeader(Some(NodeId(2))), Unknown],
                Reason::Unreachable,
            ),
            (vec![silence.clone()], Reason::Unreachable),
            (vec![Blocked, silence], Reason::NoMajority),
        ];
        for (errors, reason) in cases {
            assert_eq!(reason_after(&errors), reason, "{errors:?}");
        }
    }

    #[test]
    fn after_a_write_with_no_reply_no_error_says_not_applied() {
        let mut state = RetryState::default();
        state.note_failed_write(&NotOwner);
        let refusal = Failed(Error::limit("too large"));
        let reason = |state: &mut RetryState| {
            state
                .pause_after(at_group(&refusal), Instant::now())
                .unwrap_err()
                .reason
        };
        assert_eq!(reason(&mut state), Reason::LimitExceeded);
        state.note_failed_write(&Unknown);
        assert_eq!(reason(&mut state), Reason::OutcomeUnknown);
    }

    #[tokio::test]
    async fn the_loop_goes_on_until_an_attempt_succeeds_or_is_fatal() {
        let mut state = RetryState::new(Duration::from_secs(3_600));
        let mut outcomes = vec![
            Err(Error::limit("fatal").into()),
            Ok(7),
            Err(at_group(&OtherDefinition)),
            Err(at_group(&Unknown)),
        ];
        assert_eq!(retry!(state, async { outcomes.pop().unwrap() }), Ok(7));
        assert!(state.catalog_is_stale);
        assert_eq!(
            retry!(state, async { outcomes.pop().unwrap() }),
            Err(Error::limit("fatal"))
        );
    }
}
