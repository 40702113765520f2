//! Checks that a history of list-append transactions is strictly serializable, by the method of
//! Jepsen's Elle.
//!
//! The longest list that was seen under a key gives the order of its writes. From that follow the
//! dependencies between transactions: write-write, write-read and read-write. With the order in
//! real time, they must form no cycle.

use std::collections::{HashMap, HashSet};

use serde::Serialize;

use crate::chaos::history::{Event, Outcome, event};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Access {
    /// A key, and the list if it was learnt.
    Read(i64, Option<Vec<i64>>),
    /// A key, and an element that is appended nowhere else.
    Append(i64, i64),
}

#[derive(Clone, Debug, Serialize)]
pub struct Transaction {
    /// An append follows a read of its key.
    pub accesses: Vec<Access>,
    /// Its conditions did not hold.
    pub is_refused: bool,
}

impl Event<Transaction> {
    /// The request's outcome, except that a transaction whose conditions did not hold has failed.
    pub fn txn_outcome(&self) -> Outcome {
        if self.op.is_refused {
            Outcome::Fail
        } else {
            self.outcome
        }
    }

    /// The lists that it read, and those that its appends left.
    fn versions(&self) -> Vec<(i64, Vec<i64>)> {
        let mut versions: Vec<(i64, Vec<i64>)> = Vec::new();
        for access in &self.op.accesses {
            match access {
                Access::Read(key, list) => versions.extend(list.clone().map(|list| (*key, list))),
                Access::Append(key, element) => versions.push((
                    *key,
                    [&versions.last().unwrap().1[..], &[*element]].concat(),
                )),
            }
        }
        versions
    }
}

pub fn check(events: &[Event<Transaction>]) -> Vec<String> {
    let mut writers = HashMap::new();
    for (id, event) in events
        .iter()
        .enumerate()
        .filter(|(_, it)| it.txn_outcome() != Outcome::Fail)
    {
        for access in &event.op.accesses {
            if let Access::Append(key, element) = access {
                writers.insert((*key, *element), id);
            }
        }
    }
    let is_acknowledged = |id: &usize| events[*id].txn_outcome() == Outcome::Ok;
    let seen: Vec<_> = (0..events.len())
        .filter(is_acknowledged)
        .flat_map(|id| events[id].versions())
        .collect();
    let Some(unknown) = seen
        .iter()
        .flat_map(|(key, list)| list.iter().map(|it| writers.get(&(*key, *it)).copied()))
        .collect::<Option<HashSet<_>>>()
    else {
        return vec![
            "a list holds an element that no transaction that may have committed appended"
                .to_owned(),
        ];
    };
    // One whose outcome is unknown has committed if any of its appends was seen, and then all of it
    // counts.
    let committed: Vec<_> = (0..events.len())
        .filter(|id| is_acknowledged(id) || unknown.contains(id))
        .collect();
    let mut orders = HashMap::<i64, Vec<i64>>::new();
    for (key, list) in committed.iter().flat_map(|&id| events[id].versions()) {
        let order = orders.entry(key).or_default();
        if list.starts_with(order) {
            *order = list;
        } else if !order.starts_with(&list) {
            return vec![format!("key {key} held both {order:?} and {list:?}")];
        }
    }

    let mut edges = real_time_edges(events, &committed);
    for (key, order) in &orders {
        edges.extend(
            order
                .windows(2)
                .map(|pair| (writers[&(*key, pair[0])], writers[&(*key, pair[1])])),
        );
    }
    for &id in &committed {
        for access in &events[id].op.accesses {
            let Access::Read(key, Some(list)) = access else {
                continue;
            };
            edges.extend(list.last().map(|last| (writers[&(*key, *last)], id)));
            edges.extend(
                orders[key]
                    .get(list.len())
                    .map(|next| (id, writers[&(*key, *next)])),
            );
        }
    }
    let cycle = find_cycle(
        2 * events.len(),
        edges.into_iter().filter(|(from, to)| from != to),
    );
    let members = |cycle: Vec<usize>| {
        cycle
            .into_iter()
            .filter_map(|node| events.get(node))
            .collect::<Vec<_>>()
    };
    cycle
        .map(|cycle| {
            format!(
                "these depend on each other in a cycle: {:?}",
                members(cycle)
            )
        })
        .into_iter()
        .collect()
}

/// The edges of real-time order. Each acknowledgement is an extra node, and those are chained by
/// time, so that the number of edges is linear in the number of events.
fn real_time_edges(events: &[Event<Transaction>], committed: &[usize]) -> Vec<(usize, usize)> {
    let mut ends: Vec<usize> = committed
        .iter()
        .copied()
        .filter(|&id| events[id].outcome == Outcome::Ok)
        .collect();
    ends.sort_by_key(|&id| events[id].end);
    let moment = |place: usize| events.len() + place;
    let mut edges: Vec<_> = ends
        .iter()
        .enumerate()
        .map(|(place, &id)| (id, moment(place)))
        .collect();
    edges.extend((1..ends.len()).map(|place| (moment(place - 1), moment(place))));
    for &id in committed {
        let earlier = ends.partition_point(|&other| events[other].end < events[id].start);
        edges.extend(earlier.checked_sub(1).map(|place| (moment(place), id)));
    }
    edges
}

/// Finds a cycle by Kahn's algorithm: it removes the nodes that no edge leads to. Each node that
/// remains has an edge from another, so following those backwards ends in a cycle.
fn find_cycle(nodes: usize, edges: impl Iterator<Item = (usize, usize)>) -> Option<Vec<usize>> {
    let mut before = vec![Vec::new(); nodes];
    let mut after = vec![Vec::new(); nodes];
    for (from, to) in edges {
        before[to].push(from);
        after[from].push(to);
    }
    let mut waiting: Vec<usize> = before.iter().map(Vec::len).collect();
    let mut free: Vec<usize> = (0..nodes).filter(|&node| waiting[node] == 0).collect();
    while let Some(node) = free.pop() {
        for &next in &after[node] {
            waiting[next] -= 1;
            free.extend((waiting[next] == 0).then_some(next));
        }
    }
    let mut path = vec![waiting.iter().position(|&count| count > 0)?];
    loop {
        let previous = *before[*path.last()?]
            .iter()
            .find(|&&node| waiting[node] > 0)?;
        if let Some(start) = path.iter().position(|&node| node == previous) {
            return Some(path.split_off(start));
        }
        path.push(previous);
    }
}

#[test]
fn each_kind_of_anomaly_is_found_and_an_unknown_outcome_is_none() {
    use Outcome::{Fail, Ok, Unknown};
    let read = |key, list: &[i64]| vec![Access::Read(key, Some(list.to_vec()))];
    let append = |key, element| {
        vec![
            Access::Read(key, Some(Vec::new())),
            Access::Append(key, element),
        ]
    };
    let txn = |start, outcome, parts: &[Vec<Access>]| {
        event(
            start,
            start + 1,
            outcome,
            Transaction {
                accesses: parts.concat(),
                is_refused: false,
            },
        )
    };
    let both = || [append(1, 1), append(2, 2)];
    for (name, first, second, is_sound) in [
        (
            "in order",
            txn(0, Ok, &both()),
            txn(5, Ok, &[read(1, &[1]), read(2, &[2])]),
            true,
        ),
        (
            "overlapping",
            txn(0, Ok, &both()),
            txn(0, Ok, &[read(1, &[])]),
            true,
        ),
        (
            "unknown and unseen",
            txn(0, Unknown, &both()),
            txn(5, Ok, &[read(1, &[])]),
            true,
        ),
        (
            "unknown and seen",
            txn(0, Unknown, &both()),
            txn(5, Ok, &[read(1, &[1])]),
            true,
        ),
        (
            "a stale read",
            txn(0, Ok, &both()),
            txn(5, Ok, &[read(1, &[])]),
            false,
        ),
        (
            "an aborted read",
            txn(0, Fail, &both()),
            txn(5, Ok, &[read(1, &[1])]),
            false,
        ),
        (
            "half seen",
            txn(0, Unknown, &both()),
            txn(0, Ok, &[read(1, &[1]), read(2, &[])]),
            false,
        ),
        (
            "a lost update",
            txn(0, Ok, &[append(1, 1)]),
            txn(0, Ok, &[append(1, 2)]),
            false,
        ),
        (
            "write skew",
            txn(0, Ok, &[append(1, 1), read(2, &[])]),
            txn(0, Ok, &[append(2, 2), read(1, &[])]),
            false,
        ),
    ] {
        assert_eq!(check(&[first, second]).is_empty(), is_sound, "{name}");
    }
}
