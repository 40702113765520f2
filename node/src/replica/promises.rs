//! What a leader has promised to snapshots, and has not logged yet.
//!
//! Promises are made only between two entries of writes, and the next such entry carries them all.
//! So no write that a snapshot must not see is applied before its pin, or gets a tick that it sees.
//! `withy_store::Pins` says what becomes of them when the leader is gone.
//!
//! A *hold* keeps the next entry back while a snapshot over several groups chooses its tick. It is
//! only for progress: the opening checks for itself that nothing was stamped.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use withy_proto::store::{Pin, Promised};

/// A new hold is refused once writes have waited for one part in so many of its time. So holds that
/// overlap cannot starve them.
const JOINING_PARTS: u32 = 4;

/// While it is held, no entry of writes is in flight but its holder's.
pub(crate) type Turn<'a> = tokio::sync::MutexGuard<'a, ()>;

#[derive(Default)]
pub(crate) struct Promises {
    turn: tokio::sync::Mutex<()>,
    state: Mutex<State>,
    released: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    /// The term in which `made` holds.
    term: Option<u64>,
    pub made: Made,
    /// Whether the last entry may still be applied, although its proposal failed.
    pub is_unsure: bool,
    /// When each hold ends, by its snapshot.
    holds: HashMap<u64, Instant>,
    /// Since when an entry has waited for holds.
    waiting_since: Option<Instant>,
}

/// The promises of one term.
#[derive(Default)]
pub(crate) struct Made {
    pub open: Vec<Unlogged>,
    /// The snapshots whose pins the next entry removes.
    pub closed: Vec<u64>,
    /// The snapshots that were closed, and that a blanket pin would else keep readable.
    pub ended: Vec<u64>,
    pub floor: u64,
    pub ceiling: u64,
}

/// A snapshot that was opened or renewed.
pub(crate) struct Unlogged {
    pub id: u64,
    pub tick: u64,
    pub tables: Vec<u32>,
    pub expires: Instant,
}

impl State {
    /// Returns false if writes have waited too long for the holds before it.
    pub fn hold(&mut self, snapshot: u64, time: Duration) -> bool {
        let waited = self.waiting_since.map(|since| since.elapsed());
        let may_join = waited.is_none_or(|waited| waited < time / JOINING_PARTS);
        if may_join {
            let now = Instant::now();
            self.holds.retain(|_, until| *until > now);
            self.holds.insert(snapshot, now + time);
        }
        may_join
    }
}

impl Promises {
    /// Waits for the entry that is in flight.
    pub async fn turn(&self) -> Turn<'_> {
        self.turn.lock().await
    }

    /// The state, without what has expired or was promised in another term.
    pub fn in_term(&self, term: Option<u64>) -> MutexGuard<'_, State> {
        let mut state = self.state.lock();
        if state.term != term {
            state.term = term;
            state.made = Made::default();
        }
        if !state.made.open.is_empty() {
            let now = Instant::now();
            state.made.open.retain(|it| it.expires > now);
        }
        state
    }

    /// Has the next entry of writes bring the group's clock up to `tick`.
    pub fn raise_floor(&self, term: u64, tick: u64) {
        let made = &mut self.in_term(Some(term)).made;
        made.floor = made.floor.max(tick);
    }

    pub fn release(&self, snapshot: u64) {
        if self.state.lock().holds.remove(&snapshot).is_some() {
            self.released.notify_one();
        }
    }

    /// The turn for an entry of writes, once nothing holds it back.
    pub(super) async fn turn_to_write(&self) -> Turn<'_> {
        loop {
            let turn = self.turn().await;
            let Some(until) = self.held_until() else {
                return turn;
            };
            drop(turn);
            timeout_at(until, self.released.notified()).await.ok();
        }
    }

    fn held_until(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let last = state.holds.values().max().copied();
        let until = last.filter(|&until| until > Instant::now());
        state.waiting_since = until.map(|_| state.waiting_since.unwrap_or_else(Instant::now));
        if until.is_none() {
            state.holds.clear();
        }
        until
    }

    /// What the next entry is to carry.
    pub(super) fn to_log(&self, term: Option<u64>) -> Option<Promised> {
        let made = &self.in_term(term).made;
        let pin = |it: &Unlogged| Pin {
            id: it.id,
            tables: it.tables.clone(),
            tick: it.tick,
            expires_ms: (it.expires - Instant::now()).as_millis() as u64 + 1,
            ..Pin::default()
        };
        let promised = Promised {
            open: made.open.iter().map(pin).collect(),
            closed: made.closed.clone(),
            floor: made.floor,
            ceiling: made.ceiling,
        };
        (promised != Promised::default()).then_some(promised)
    }

    /// Ends an entry's turn. Unless it was applied, the next entry carries its promises again.
    pub(super) fn end_entry(&self, _turn: Turn<'_>, is_applied: bool) {
        let mut state = self.state.lock();
        state.is_unsure = !is_applied;
        if is_applied {
            state.made = Made {
                ended: std::mem::take(&mut state.made.ended),
                ..Made::default()
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const LONG: Duration = Duration::from_secs(3_600);

    #[tokio::test]
    async fn an_entry_waits_for_every_hold_and_no_short_one_joins_once_it_does() {
        let promises = Promises::default();
        assert!(promises.in_term(Some(1)).hold(1, LONG));
        assert!(promises.turn_to_write().now_or_never().is_none());
        assert!(promises.in_term(Some(1)).hold(2, LONG));
        assert!(!promises.in_term(Some(1)).hold(3, Duration::ZERO));
        promises.release(1);
        assert!(promises.turn_to_write().now_or_never().is_none());
        promises.release(2);
        assert!(promises.turn_to_write().now_or_never().is_some());
    }

    #[tokio::test]
    async fn promises_are_carried_until_an_entry_is_applied_or_the_term_ends() {
        let promises = Promises::default();
        promises.in_term(Some(1)).made.floor = 7;
        promises.end_entry(promises.turn().await, false);
        assert_eq!(promises.to_log(Some(1)).unwrap().floor, 7);
        assert!(promises.to_log(Some(2)).is_none() && promises.in_term(Some(2)).is_unsure);

        promises.in_term(Some(2)).made.floor = 9;
        promises.end_entry(promises.turn().await, true);
        assert!(promises.to_log(Some(2)).is_none());
    }
}
