//! The checker of watches. It replays what each watch gave into a copy of the table, and compares
//! that with the writes that were sent and with snapshots.
//!
//! No two puts have the same size, so a change names its put. A delete is known only by its version.

use std::collections::{BTreeMap, HashMap, HashSet};

use serde::Serialize;

use crate::chaos::history::{Event, Outcome, event};

/// The copy whose watch began before the first write. All others begin with initial rows.
pub const FIRST_COPY: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Stored {
    pub size: i64,
    pub version: u64,
}

pub type Rows = BTreeMap<i64, Stored>;

/// A put, or with no size a delete.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Edit {
    pub id: i64,
    pub size: Option<i64>,
    pub expires: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Put,
    Delete,
    Expire,
    Row,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    pub kind: Kind,
    pub id: i64,
    pub version: u64,
    pub new: Option<Stored>,
    pub old: Option<Stored>,
    pub last: bool,
}

/// What a watch gives.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Item {
    Change(Change),
    /// With its `complete_version`.
    Mark(u64),
}

#[derive(Debug, Serialize)]
#[serde(tag = "f", rename_all = "lowercase")]
pub enum Op {
    /// With one version for each edit, which is 0 for a delete that found no row.
    Write {
        edits: Vec<Edit>,
        versions: Option<Vec<u64>>,
    },
    /// With the snapshot's version.
    Snapshot { seen: Option<(u64, Rows)> },
    /// The next items of a copy's watch. They count even if the watch then failed.
    Follow { copy: usize, items: Vec<Item> },
}

/// What the writers know.
#[derive(Default)]
struct Writes {
    /// The puts that may have taken effect, by size, with the version of each acknowledged one.
    puts: HashMap<i64, (Edit, Option<u64>)>,
    /// The size that each acknowledged edit wrote, by version and key.
    acknowledged: BTreeMap<(u64, i64), Option<i64>>,
    /// For each key, how many deletes have an unknown outcome.
    unsure_deletes: HashMap<i64, usize>,
}

impl Writes {
    fn add(&mut self, edit: Edit, version: Option<u64>) {
        if let Some(size) = edit.size {
            self.puts.insert(size, (edit, version));
        }
        match version {
            Some(version) if version != 0 => {
                self.acknowledged.insert((version, edit.id), edit.size);
            }
            None if edit.size.is_none() => *self.unsure_deletes.entry(edit.id).or_default() += 1,
            _ => {}
        }
    }
}

/// One copy, as far as its items have been applied.
struct Replay<'a> {
    writes: &'a Writes,
    /// Those that the copy has not passed yet, in order of version.
    snapshots: &'a [&'a (u64, Rows)],
    rows: Rows,
    /// The version from which the copy is the table. `None` while initial rows may come.
    since: Option<u64>,
    /// No change up to this version may come any more.
    complete: u64,
    previous: Option<Change>,
    /// The version and the key of each change.
    seen: HashSet<(u64, i64)>,
    seen_sizes: HashSet<i64>,
    unsure_deletes: HashMap<i64, usize>,
}

fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    if holds {
        Ok(())
    } else {
        Err(otherwise.to_owned())
    }
}

impl<'a> Replay<'a> {
    fn new(copy: usize, writes: &'a Writes, snapshots: &'a [&'a (u64, Rows)]) -> Self {
        Self {
            writes,
            snapshots,
            rows: Rows::new(),
            since: (copy == FIRST_COPY).then_some(0),
            complete: 0,
            previous: None,
            seen: HashSet::new(),
            seen_sizes: HashSet::new(),
            unsure_deletes: writes.unsure_deletes.clone(),
        }
    }

    /// It stops at the first problem, from which the later ones would follow.
    fn run(mut self, items: &[Item], is_finished: bool) -> Result<(), String> {
        for &item in items {
            let applied = match item {
                Item::Mark(version) => self.mark(version),
                Item::Change(row) if row.kind == Kind::Row => self.initial_row(row),
                Item::Change(change) => self.change(change),
            };
            applied.map_err(|problem| format!("at {item:?}, {problem}"))?;
        }
        for (&(version, id), size) in &self.writes.acknowledged {
            let write = || format!("the write of {size:?} to row {id} at version {version}");
            if version > self.complete {
                if is_finished {
                    return Err(format!("it never got as far as {}", write()));
                }
            } else if self.since < Some(version) && !self.seen.contains(&(version, id)) {
                return Err(format!("it lacks {}", write()));
            }
        }
        Ok(())
    }

    fn mark(&mut self, version: u64) -> Result<(), String> {
        if version == 0 {
            return Ok(());
        }
        let is_open = |it: Change| !it.last && it.version <= version;
        require(
            !self.previous.is_some_and(is_open),
            "the change before was not called the last",
        )?;
        self.complete_to(version)
    }

    fn initial_row(&mut self, row: Change) -> Result<(), String> {
        require(self.since.is_none(), "no initial row may come any more")?;
        let is_next = self.rows.keys().next_back().is_none_or(|&id| id < row.id);
        require(is_next, "the initial rows are not in key order")?;
        self.put(row)
    }

    fn change(&mut self, change: Change) -> Result<(), String> {
        let Change { id, version, .. } = change;
        require(version > self.complete, "the watch had passed that version")?;
        let follows = |it: Change| it.last == (it.version < version);
        require(
            self.previous.is_none_or(follows),
            "`last` was wrong in the change before",
        )?;
        self.previous = Some(change);
        self.complete_to(version - 1)?;
        require(self.seen.insert((version, id)), "the change is repeated")?;
        let had = self.rows.remove(&id);
        if change.old != had {
            return Err(format!("the copy had {had:?}"));
        }
        let acknowledged = self.writes.acknowledged.get(&(version, id));
        let is_that_write = |&size: &Option<i64>| {
            change.kind != Kind::Expire && size == change.new.map(|it| it.size)
        };
        require(
            acknowledged.is_none_or(is_that_write),
            "another write was acknowledged with that version",
        )?;
        match (change.kind, change.old, change.new) {
            (Kind::Put, _, _) => self.put(change),
            (Kind::Delete, Some(_), None) if acknowledged.is_some() => Ok(()),
            (Kind::Delete, Some(_), None) => {
                let left = self.unsure_deletes.entry(id).or_default();
                *left = left.checked_sub(1).ok_or("no such delete took effect")?;
                Ok(())
            }
            (Kind::Expire, Some(old), None) => require(
                self.writes.puts[&old.size].0.expires,
                "the row had no time to live",
            ),
            _ => Err("its rows do not suit its kind".to_owned()),
        }
    }

    fn put(&mut self, change: Change) -> Result<(), String> {
        let row = change.new.ok_or("it has no row")?;
        let sent = self.writes.puts.get(&row.size);
        let sent = sent.filter(|(edit, _)| edit.id == change.id);
        let &(_, version) = sent.ok_or("no such put took effect")?;
        require(
            row.version == change.version && version.is_none_or(|it| it == row.version),
            "the put had another version",
        )?;
        require(self.seen_sizes.insert(row.size), "the put is repeated")?;
        self.rows.insert(change.id, row);
        Ok(())
    }

    /// Notes that the copy is the table at `version`, and compares it with the snapshots up to there.
    fn complete_to(&mut self, version: u64) -> Result<(), String> {
        let since = *self.since.get_or_insert(version);
        self.complete = self.complete.max(version);
        let count = self.snapshots.partition_point(|it| it.0 <= version);
        let (passed, rest) = self.snapshots.split_at(count);
        self.snapshots = rest;
        match passed.iter().find(|it| it.0 >= since && it.1 != self.rows) {
            Some(other) => Err(format!(
                "the copy is {:?}, and a snapshot {other:?}",
                self.rows
            )),
            None => Ok(()),
        }
    }
}

/// The copies in `finished` were followed until after the last write.
pub fn check(events: &[Event<Op>], finished: &[usize]) -> Vec<String> {
    let mut writes = Writes::default();
    let mut snapshots: Vec<&(u64, Rows)> = Vec::new();
    let mut copies: BTreeMap<usize, Vec<Item>> =
        finished.iter().map(|&copy| (copy, Vec::new())).collect();
    for event in events {
        match &event.op {
            Op::Write { .. } if event.outcome == Outcome::Fail => {}
            Op::Write { edits, versions } => {
                for (position, &edit) in edits.iter().enumerate() {
                    writes.add(edit, versions.as_ref().map(|it| it[position]));
                }
            }
            Op::Snapshot { seen } => snapshots.extend(seen.as_ref()),
            Op::Follow { copy, items } => copies.entry(*copy).or_default().extend(items),
        }
    }
    snapshots.sort_by_key(|it| it.0);
    let mut problems = Vec::new();
    for (copy, items) in copies {
        let replay = Replay::new(copy, &writes, &snapshots);
        if let Err(problem) = replay.run(&items, finished.contains(&copy)) {
            problems.push(format!("copy {copy}: {problem}"));
        }
    }
    problems
}

mod tests {
    use super::*;

    const A: Stored = Stored {
        size: 1,
        version: 10,
    };
    const B: Stored = Stored {
        size: 2,
        version: 10,
    };

    fn write(outcome: Outcome, edits: &[(i64, Option<i64>)], version: u64) -> Event<Op> {
        let edit = |&(id, size): &(i64, Option<i64>)| Edit {
            id,
            size,
            expires: id == 2,
        };
        let op = Op::Write {
            edits: edits.iter().map(edit).collect(),
            versions: (outcome == Outcome::Ok).then(|| vec![version; edits.len()]),
        };
        event(0, 1, outcome, op)
    }

    fn snapshot(version: u64, rows: &[(i64, Stored)]) -> Event<Op> {
        let seen = Some((version, rows.iter().copied().collect()));
        event(0, 1, Outcome::Ok, Op::Snapshot { seen })
    }

    fn put(id: i64, row: Stored, last: bool) -> Change {
        Change {
            kind: Kind::Put,
            id,
            version: row.version,
            new: Some(row),
            old: None,
            last,
        }
    }

    fn gone(kind: Kind, id: i64, old: Stored, version: u64) -> Item {
        Item::Change(Change {
            kind,
            id,
            version,
            new: None,
            old: Some(old),
            last: true,
        })
    }

    /// The changes of the transaction that every history begins with, and then `rest`.
    fn both(rest: &[Item]) -> Vec<Item> {
        let first = [put(1, A, false), put(2, B, true)].map(Item::Change);
        [&first[..], rest].concat()
    }

    /// Fails unless the only problem holds `mention`, or there is none and that is empty.
    #[track_caller]
    fn expect(mention: &str, copy: usize, items: Vec<Item>, mut events: Vec<Event<Op>>) {
        events.push(write(Outcome::Ok, &[(1, Some(1)), (2, Some(2))], 10));
        events.push(event(0, 1, Outcome::Ok, Op::Follow { copy, items }));
        let problem = check(&events, &[copy]).concat();
        assert_eq!(problem.is_empty(), mention.is_empty(), "{problem}");
        assert!(problem.contains(mention), "{problem}");
    }

    #[test]
    fn each_acknowledged_write_appears_once_and_in_order() {
        let end = Item::Mark(20);
        let only_first = Item::Change(put(1, A, true));
        expect("", 0, both(&[end]), vec![]);
        expect("lacks", 0, vec![only_first, end], vec![]);
        expect("never got", 0, vec![Item::Mark(9)], vec![]);
        expect("had passed", 0, both(&[end, only_first]), vec![]);
        expect("had passed", 0, vec![Item::Mark(10), only_first], vec![]);
        let open = Item::Change(put(1, A, false));
        expect("repeated", 0, vec![open, open], vec![]);
        expect("not called the last", 0, vec![open, end], vec![]);
        let second = Item::Change(put(2, B, true));
        expect("`last`", 0, vec![only_first, second], vec![]);
        let moved = Item::Change(put(1, Stored { version: 11, ..A }, true));
        expect("another version", 0, vec![moved], vec![]);
    }

    #[test]
    fn only_a_write_that_may_have_taken_effect_appears() {
        let end = Item::Mark(20);
        let row = Stored {
            size: 3,
            version: 15,
        };
        let with_put = both(&[Item::Change(put(3, row, true)), end]);
        let with_delete = both(&[gone(Kind::Delete, 1, A, 15), end]);
        for (items, edit) in [(with_put, (3, Some(3))), (with_delete, (1, None))] {
            let sent = |outcome| vec![write(outcome, &[edit], 15)];
            expect("", 0, items.clone(), sent(Outcome::Ok));
            expect("", 0, items.clone(), sent(Outcome::Unknown));
            expect("", 0, both(&[end]), sent(Outcome::Unknown));
            expect("no such", 0, items.clone(), sent(Outcome::Fail));
            expect("no such", 0, items, vec![]);
        }
        let expiry = |id, old| both(&[gone(Kind::Expire, id, old, 15), end]);
        expect("", 0, expiry(2, B), vec![]);
        expect("no time to live", 0, expiry(1, A), vec![]);
        expect("the copy had", 0, expiry(2, A), vec![]);
    }

    #[test]
    fn a_copy_equals_each_snapshot_from_its_start_on() {
        let end = Item::Mark(20);
        let expiry = gone(Kind::Expire, 2, B, 15);
        let snapshots = || {
            vec![
                snapshot(15, &[(1, A)]),
                snapshot(9, &[]),
                snapshot(14, &[(1, A), (2, B)]),
            ]
        };
        expect("", 0, both(&[expiry, end]), snapshots());
        expect("a snapshot", 0, both(&[end]), snapshots());
        let row = |id, row| {
            Item::Change(Change {
                kind: Kind::Row,
                ..put(id, row, false)
            })
        };
        let start = Item::Mark(12);
        let whole = vec![Item::Mark(0), row(1, A), row(2, B), start, expiry, end];
        expect("", 1, whole, snapshots());
        expect("a snapshot", 1, vec![row(1, A), start, end], snapshots());
        expect("key order", 1, vec![row(2, B), row(1, A)], vec![]);
        expect("any more", 1, vec![row(1, A), start, row(2, B)], vec![]);
    }
}
