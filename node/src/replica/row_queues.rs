//! The queues in which SQL transactions wait for rows, as `FOR UPDATE` does.
//!
//! They only save retries: a commit checks for itself what it has read. So they lie in memory, and
//! are lost with their leader. All are at the meta group's leader, which therefore sees every wait,
//! and finds a deadlock in the step that would close it.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
use withy_proto::peer::queue_step::Kind;
use withy_proto::peer::{QueueReply, QueueStep};

/// An owner that takes no step for this long loses its places.
pub(crate) const QUEUE_LEASE: Duration = Duration::from_secs(5);
/// A wait is answered after this long, and its caller asks again.
const POLL_TIME: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(crate) struct RowQueues(Mutex<Queues>);

#[derive(Default)]
struct Queues {
    /// The owners that want each row, of which the first holds it.
    rows: HashMap<u64, VecDeque<u64>>,
    owners: HashMap<u64, Owner>,
    last_sweep: Option<Instant>,
}

struct Owner {
    /// The rows in whose queues it stands. It holds all but perhaps the last.
    rows: Vec<u64>,
    expires: Instant,
    turn: Arc<Notify>,
}

impl RowQueues {
    pub async fn take(&self, step: &QueueStep) -> QueueReply {
        let until = Instant::now() + POLL_TIME;
        loop {
            let (reply, turn) = self.0.lock().step(step, Instant::now());
            let Some(turn) = turn else { return reply };
            if timeout_at(until, turn.notified()).await.is_err() {
                return reply;
            }
        }
    }
}

impl Queues {
    /// Also returns what wakes the owner, if it has to wait.
    fn step(&mut self, step: &QueueStep, now: Instant) -> (QueueReply, Option<Arc<Notify>>) {
        self.sweep(now);
        let mut reply = QueueReply::default();
        let id = step.owner;
        if step.kind() == Kind::Leave {
            self.leave(id);
            return (reply, None);
        }
        let owner = self.owners.entry(id).or_insert_with(|| Owner {
            rows: Vec::new(),
            expires: now,
            turn: Arc::default(),
        });
        owner.expires = now + QUEUE_LEASE;
        if step.kind() == Kind::Release {
            let rows: HashSet<_> = step.rows.iter().collect();
            owner.rows.retain(|row| !rows.contains(row));
            self.dequeue(id, &step.rows);
            return (reply, None);
        }
        let turn = owner.turn.clone();
        for (place, &row) in (0..).zip(&step.rows) {
            let holder = self.holder(row);
            if holder.is_none_or(|holder| holder == id) {
                self.enqueue(id, row);
                reply.taken.push(place);
                if step.kind() == Kind::Try && reply.taken.len() >= step.most as usize {
                    break;
                }
            } else if step.kind() == Kind::Wait {
                reply.is_deadlock = self.leads_to(row, id);
                if reply.is_deadlock {
                    break;
                }
                self.enqueue(id, row);
                return (reply, Some(turn));
            }
        }
        (reply, None)
    }

    fn holder(&self, row: u64) -> Option<u64> {
        self.rows.get(&row)?.front().copied()
    }

    fn enqueue(&mut self, id: u64, row: u64) {
        let queue = self.rows.entry(row).or_default();
        if !queue.contains(&id)
            && let Some(owner) = self.owners.get_mut(&id)
        {
            queue.push_back(id);
            owner.rows.push(row);
        }
    }

    /// Whether the row's holder is `id`, or waits for it by way of others.
    fn leads_to(&self, row: u64, id: u64) -> bool {
        let blocker = |waiter: &u64| {
            let wanted = *self.owners.get(waiter)?.rows.last()?;
            self.holder(wanted).filter(|holder| holder != waiter)
        };
        let chain = std::iter::successors(self.holder(row), blocker);
        chain.take(self.owners.len()).any(|holder| holder == id)
    }

    fn leave(&mut self, id: u64) {
        if let Some(owner) = self.owners.remove(&id) {
            self.dequeue(id, &owner.rows);
        }
    }

    fn dequeue(&mut self, id: u64, rows: &[u64]) {
        for &row in rows {
            let mut queue = self.rows.remove(&row).unwrap_or_default();
            let was_holder = queue.front() == Some(&id);
            queue.retain(|&other| other != id);
            let Some(next) = queue.front().and_then(|next| self.owners.get(next)) else {
                continue;
            };
            if was_holder {
                next.turn.notify_one();
            }
            self.rows.insert(row, queue);
        }
    }

    fn sweep(&mut self, now: Instant) {
        if self
            .last_sweep
            .is_some_and(|last| now < last + POLL_TIME / 2)
        {
            return;
        }
        self.last_sweep = Some(now);
        let expired = self.owners.iter().filter(|(_, it)| it.expires < now);
        for id in expired.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.leave(id);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn step(queues: &mut Queues, owner: u64, kind: Kind, rows: &[u64], now: Instant) -> QueueReply {
        let step = QueueStep {
            owner,
            kind: kind.into(),
            rows: rows.to_vec(),
            most: 1,
        };
        queues.step(&step, now).0
    }

    #[test]
    fn waiters_are_served_in_order_and_a_silent_holder_loses_its_row() {
        let queues = &mut Queues::default();
        let now = Instant::now();
        assert_eq!(step(queues, 1, Kind::Wait, &[7], now).taken, [0]);
        assert!(step(queues, 2, Kind::Wait, &[7], now).taken.is_empty());
        assert_eq!(step(queues, 4, Kind::Try, &[7, 8, 9], now).taken, [1]);
        assert!(step(queues, 3, Kind::Wait, &[7], now).taken.is_empty());
        step(queues, 1, Kind::Leave, &[], now);
        let soon = now + QUEUE_LEASE / 2;
        assert!(step(queues, 3, Kind::Wait, &[7], soon).taken.is_empty());
        assert_eq!(queues.holder(7), Some(2));
        assert_eq!(
            step(queues, 3, Kind::Wait, &[7], soon + QUEUE_LEASE).taken,
            [0]
        );
    }

    #[test]
    fn only_the_wait_that_closes_a_cycle_is_a_deadlock() {
        let queues = &mut Queues::default();
        let now = Instant::now();
        for owner in 1..=3 {
            step(queues, owner, Kind::Wait, &[owner], now);
        }
        let waits = [(1, 2), (2, 3), (3, 1)];
        let found = waits.map(|(owner, row)| step(queues, owner, Kind::Wait, &[row], now));
        assert_eq!(found.map(|it| it.is_deadlock), [false, false, true]);
    }
}
