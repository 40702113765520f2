//! The time that a request has, and what is known of its attempts so far.
//!
//! When the time is up, the error names only a cause that an attempt has shown. Silence shows none: a leader that is
//! busy, one that waits for a lock and one that is frozen all look the same.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::time::{Instant, sleep};
use tonic::Status;
use withy_model::{Error, GroupId, NodeId, Reason, Result};
use withy_proto::peer::{Detour, detour};
use withy_proto::{stale_route, status_of};

/// No attempt begins with less time than this, since it would turn a sure failure into an unknown outcome.
const LAST_CHANCE: Duration = Duration::from_millis(50);
/// The same, after a leader has waited for locks for as long as it could. It stops early, to leave time for a commit.
const LAST_CHANCE_AFTER_WAITING: Duration = Duration::from_millis(750);

/// What is known to have held a request up.
#[derive(Clone, Copy)]
enum Delay {
    Locks,
    NoLeader(GroupId),
    /// A transaction's coordinator found no leader for another of its groups, or lost its own lead.
    NoLeaderElsewhere,
}

pub(crate) struct Attempts {
    pub deadline: Instant,
    /// Whether the client would rather be sent to the leader than have its request forwarded.
    pub direct: bool,
    pub maybe_applied: bool,
    /// Whether a group had another definition of the table than this node.
    pub doubts_catalog: bool,
    pub(super) redirect: Option<(GroupId, NodeId)>,
    pauses: Option<ExponentialBackoff>,
    delay: Option<Delay>,
}

impl Default for Attempts {
    fn default() -> Self {
        Self::new(Duration::from_secs(10))
    }
}

impl Attempts {
    pub fn new(time: Duration) -> Self {
        let deadline = Instant::now() + time;
        Self {
            deadline,
            direct: false,
            maybe_applied: false,
            doubts_catalog: false,
            redirect: None,
            pauses: None,
            delay: None,
        }
    }

    /// Notes how an attempt to write ended.
    pub fn note_write(&mut self, detour: &Detour) {
        self.maybe_applied |= detour.kind() == detour::Kind::Unknown;
    }

    /// Waits before the next attempt. Fails if another cannot help, or there is no time for it.
    pub async fn retry(&mut self, group: GroupId, detour: Detour) -> Result<()> {
        self.doubts_catalog |= detour.kind() == detour::Kind::OtherDefinition;
        if let Some(failure) = detour.failure.clone() {
            let error = Error::from(failure);
            // A coordinator says this of a silent group, about which an earlier attempt may have learnt more.
            let is_explained = error.reason == Reason::Unreachable && self.delay.is_some();
            return Err(if is_explained { self.give_up(group) } else { self.refusal(error) });
        }
        let earlier = self.delay;
        self.delay = match detour.kind() {
            detour::Kind::Locked => Some(Delay::Locks),
            detour::Kind::NotLeader => Some(Delay::NoLeader(group)),
            detour::Kind::Blocked => Some(Delay::NoLeaderElsewhere),
            detour::Kind::Unknown => earlier,
            _ => None,
        };
        let (least, most) = (Duration::from_millis(1), Duration::from_millis(40));
        let backoff = || {
            ExponentialBuilder::new()
                .with_min_delay(least)
                .with_max_delay(most)
                .with_jitter()
                .without_max_times()
                .build()
        };
        let pause = self.pauses.get_or_insert_with(backoff).next().unwrap_or(most);
        // A write that only ran into a lock, and has not waited for it, comes back with that lock.
        let has_waited = detour.kind() == detour::Kind::Locked && detour.lock.is_none();
        let last_chance = if has_waited { LAST_CHANCE_AFTER_WAITING } else { LAST_CHANCE };
        if Instant::now() + pause + last_chance > self.deadline {
            return Err(self.give_up(group));
        }
        // Being sent on to the leader does not explain why that one then takes long.
        if detour.leader != 0 {
            self.delay = earlier;
        }
        sleep(pause).await;
        Ok(())
    }

    /// An error that says "not applied", unless an earlier attempt may have been.
    pub fn refusal(&self, error: Error) -> Error {
        match self.maybe_applied && error.reason != Reason::OutcomeUnknown {
            true => Error::new(Reason::OutcomeUnknown, format!("the write may or may not be applied: {error}")),
            false => error,
        }
    }

    /// The error for a request whose time is up while it waits for `group`.
    pub fn give_up(&self, group: GroupId) -> Error {
        let no_majority = |whose: &str| {
            let message = format!("no majority of {whose} answered in time; `withy status` shows which nodes are down");
            Error::new(Reason::NoMajority, message)
        };
        self.refusal(match self.delay {
            Some(Delay::Locks) => {
                Error::new(Reason::Contended, "the time ran out after waiting for other transactions on the same keys")
            }
            Some(Delay::NoLeader(leaderless)) => no_majority(&format!("group {leaderless}")),
            Some(Delay::NoLeaderElsewhere) => no_majority("a group that the request needs"),
            None => Error::new(Reason::Unreachable, format!("the time ran out before group {group} had finished")),
        })
    }

    pub fn status(&self, error: Error) -> Status {
        match self.redirect {
            Some((group, leader)) if error.reason == Reason::StaleRoute => stale_route(group, Some(leader)),
            _ => status_of(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use detour::Kind::{Blocked, Locked, NotLeader, NotOwner, Unknown};

    use super::*;

    /// The error of a read that meets these detours, and whose time is up at the last.
    async fn reason_after(detours: &[Detour]) -> Reason {
        let mut attempts = Attempts::new(Duration::from_secs(3_600));
        let (last, earlier) = detours.split_last().unwrap();
        for detour in earlier {
            attempts.retry(GroupId::FIRST_DATA, detour.clone()).await.unwrap();
        }
        attempts.deadline = Instant::now();
        attempts.retry(GroupId::FIRST_DATA, last.clone()).await.unwrap_err().reason
    }

    #[tokio::test]
    async fn the_error_names_only_a_cause_that_was_seen() {
        let redirect = Detour { leader: 2, ..NotLeader.into() };
        let silence = Detour::from(Error::new(Reason::Unreachable, "no answer"));
        let cases: [(Vec<Detour>, Reason); 9] = [
            (vec![Unknown.into()], Reason::Unreachable),
            (vec![Locked.into(), Unknown.into()], Reason::Contended),
            (vec![NotLeader.into(), Locked.into()], Reason::Contended),
            (vec![Locked.into(), NotLeader.into()], Reason::NoMajority),
            (vec![NotLeader.into(), Unknown.into()], Reason::NoMajority),
            (vec![NotLeader.into(), NotOwner.into()], Reason::Unreachable),
            (vec![redirect, Unknown.into()], Reason::Unreachable),
            (vec![silence.clone()], Reason::Unreachable),
            (vec![Blocked.into(), silence], Reason::NoMajority),
        ];
        for (detours, reason) in cases {
            assert_eq!(reason_after(&detours).await, reason, "{detours:?}");
        }
    }
}
