//! The time, as a group's voters have it together. No single wrong clock can move it.
//!
//! While any table needs the time, a node asks the nodes that it shares a group with for their wall
//! clocks once a second, and counts on from there by its monotonic clock.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::RwLock;
use tokio::time::{Instant, sleep};
use withy_model::{Descriptor, NodeId, Table};
use withy_proto::peer::{Call, call, reply};
use withy_store::{GroupError, faults};

use super::Router;
use crate::context::now_micros;

const ASKING_PAUSE: Duration = Duration::from_secs(1);
/// A request waits this long for the clocks that its node lacks. A reading that took longer is used
/// only for want of a quicker one.
const QUICK_TIME: Duration = Duration::from_millis(250);
const ASKING_TIME: Duration = Duration::from_secs(2);
/// The clock of a node that has been silent for longer may have drifted from its last reading.
const READING_LIFE: Duration = Duration::from_secs(600);
/// For this long, clocks drift apart by less than a busy node takes to answer.
const SHARP_LIFE: Duration = Duration::from_secs(10);

/// Two times between which the present lies, in microseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Now {
    /// A majority of the clocks have passed this. What expires by then is due.
    pub earliest: i64,
    /// A majority have not passed this. A time to live counts from then.
    pub latest: i64,
}

/// What a node's clock showed at some moment between `asked` and `answered`.
#[derive(Clone, Copy)]
struct Reading {
    micros: i64,
    asked: Instant,
    answered: Instant,
}

impl Reading {
    fn at(&self, now: Instant) -> Now {
        Now {
            earliest: self.micros + (now - self.answered).as_micros() as i64,
            latest: self.micros + (now - self.asked).as_micros() as i64,
        }
    }

    fn is_quick(&self) -> bool {
        self.answered - self.asked <= QUICK_TIME
    }

    /// Whether this earlier reading says more than a later one, since that was slow to come.
    fn is_sharper_than(&self, later: &Self) -> bool {
        if self.is_quick() && !later.is_quick() {
            return true;
        }
        let own = self.at(later.answered);
        let other = later.at(later.answered);
        let is_recent = later.answered - self.answered < SHARP_LIFE;
        is_recent && other.earliest <= own.earliest && own.latest <= other.latest
    }
}

pub(crate) struct Clocks {
    own_id: NodeId,
    router: Arc<Router>,
    /// `None` for a node that was asked, and has not answered lately.
    readings: RwLock<HashMap<NodeId, Option<Reading>>>,
}

/// Whether a table's rows or history last for a time.
pub(crate) fn needs_time(table: &Table) -> bool {
    table.expiry_position().is_some() || table.history_kept().is_some()
}

/// `None` unless `clocks` are a majority of so many `voters`.
fn agreed(mut clocks: Vec<Now>, voters: usize) -> Option<Now> {
    let last_of_majority = voters / 2;
    clocks.sort_by_key(|clock| -clock.earliest);
    let earliest = clocks.get(last_of_majority)?.earliest;
    clocks.sort_by_key(|clock| clock.latest);
    let latest = clocks[last_of_majority].latest;
    Some(Now { earliest, latest })
}

impl Clocks {
    pub fn new(own_id: NodeId, router: Arc<Router>) -> Self {
        Self {
            own_id,
            router,
            readings: RwLock::default(),
        }
    }

    pub async fn now(&self, group: &Descriptor) -> Result<Now, GroupError> {
        if let Some(now) = self.known(group) {
            return Ok(now);
        }
        let voters = group.voters().map(|voter| voter.node).collect();
        Box::pin(self.ask(voters, QUICK_TIME)).await;
        self.known(group).ok_or(GroupError::Blocked)
    }

    /// `None` if some voter was never asked, or too few have answered.
    fn known(&self, group: &Descriptor) -> Option<Now> {
        let readings = self.readings.read();
        let mut clocks = Vec::new();
        for voter in group.voters() {
            if voter.node == self.own_id || faults::is_planted("own-clock") {
                let own = now_micros() as i64;
                clocks.push(Now {
                    earliest: own,
                    latest: own,
                });
            } else if let Some(reading) = readings.get(&voter.node)? {
                clocks.push(reading.at(Instant::now()));
            }
        }
        agreed(clocks, group.voters().count())
    }

    async fn ask(&self, mut nodes: BTreeSet<NodeId>, time: Duration) {
        nodes.remove(&self.own_id);
        join_all(nodes.into_iter().map(|node| self.ask_node(node, time))).await;
    }

    async fn ask_node(&self, node: NodeId, time: Duration) {
        let call = Call {
            kind: Some(call::Kind::Clock(true)),
            ..Call::default()
        };
        let asked = Instant::now();
        let reply = self.router.call_node(node, call, asked + time).await;
        let answered = Instant::now();
        let mut readings = self.readings.write();
        let known = readings.entry(node).or_default();
        known.take_if(|it| it.answered.elapsed() > READING_LIFE);
        // A reply that was there in time can be read late, if this node stood still.
        if let Ok(reply::Kind::ClockMicros(micros)) = reply
            && answered - asked <= ASKING_TIME
        {
            let new = Reading {
                micros: micros as i64,
                asked,
                answered,
            };
            *known = Some(known.filter(|old| old.is_sharper_than(&new)).unwrap_or(new));
        }
    }

    /// Followers ask too, so that one which takes over from a dead leader has three clocks.
    pub async fn run(self: Arc<Self>) {
        loop {
            let view = self.router.view();
            let mut nodes = BTreeSet::new();
            if view.tables.values().any(|table| needs_time(table)) {
                for group in view.lookup.groups() {
                    if group.members.iter().any(|it| it.node == self.own_id) {
                        nodes.extend(group.voters().map(|voter| voter.node));
                    }
                }
            }
            drop(view);
            self.readings.write().retain(|node, _| nodes.contains(node));
            self.ask(nodes, ASKING_TIME).await;
            sleep(ASKING_PAUSE).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bounds(clocks: &[i64], voters: usize) -> Option<(i64, i64)> {
        let exact = |&micros: &i64| Now {
            earliest: micros,
            latest: micros,
        };
        let now = agreed(clocks.iter().map(exact).collect(), voters)?;
        Some((now.earliest, now.latest))
    }

    #[test]
    fn a_slow_reading_replaces_only_a_slow_one() {
        let start = Instant::now();
        let reading = |asked_ms: u64, answered_ms| Reading {
            micros: asked_ms as i64 * 1_000,
            asked: start + Duration::from_millis(asked_ms),
            answered: start + Duration::from_millis(answered_ms),
        };
        let slow = reading(60_000, 60_900);
        assert!(reading(0, 1).is_sharper_than(&slow));
        assert!(!reading(0, 800).is_sharper_than(&slow));
        assert!(!slow.is_sharper_than(&reading(62_000, 62_001)));
    }

    #[test]
    fn one_wrong_clock_is_outvoted_or_else_only_delays_an_expiry() {
        assert_eq!(bounds(&[100, 9_000, 101], 3), Some((101, 101)));
        assert_eq!(bounds(&[100, 5, 101], 3), Some((100, 100)));
        assert_eq!(bounds(&[100, 9_000], 3), Some((100, 9_000)));
        assert_eq!(bounds(&[100, 5], 2), Some((5, 100)));
        assert_eq!(bounds(&[100], 1), Some((100, 100)));
        assert_eq!(bounds(&[100], 3), None);
    }
}
