//! Choosing how the two sides of a join meet, and saying why.

use datafusion::error::Result;
use withy_model::Error;
use withy_proto::v1::{Strategy, explain_response};

use super::Planner;
use super::join::Join;
use super::lookup::Target;
use super::part::{Key, Part, Place};
use crate::errors::to_datafusion;

/// A side is looked up if the other has at most this many rows, and one for each `LOOKUP_SHARE` of the table's.
const LOOKUP_ROWS: f64 = 10_000.0;
const LOOKUP_SHARE: f64 = 100.0;
/// The same for the start of a key. Such a lookup takes about as long as reading this many rows from the engine.
const PREFIX_SHARE: f64 = 500.0;
/// The most that is copied to every node by choice.
const BROADCAST_BYTES: f64 = 64e6;
/// How many times less than a repartition a broadcast must move: every node also builds a table of all of it.
const BROADCAST_GAIN: f64 = 8.0;

enum Choice<'a> {
    /// Both sides are whole on the node that joins them.
    Together,
    Colocated,
    /// With the side that stays, if one can.
    Repartition(Option<usize>),
    /// With the side that is copied.
    Broadcast(usize),
    Lookup(Target<'a>),
}

struct Meeting<'a> {
    join: &'a Join,
    sides: [Part; 2],
}

impl Meeting<'_> {
    fn is_colocated(&self) -> bool {
        let lies = |wanted: &Key, key: &Key| {
            wanted.is_uuid == key.is_uuid && wanted.columns.iter().any(|column| key.columns.contains(column))
        };
        let keys = self.sides[1].place.keys();
        let wanted = self.join.partner_keys(0, &self.sides[0].place);
        wanted.is_some_and(|it| it.len() == keys.len() && it.iter().zip(keys).all(|(wanted, key)| lies(wanted, key)))
    }

    /// What it takes to send a side, in bytes. One that is everywhere needs no sending.
    fn cost(&self, side: usize) -> f64 {
        if self.sides[side].place == Place::Everywhere { 0.0 } else { self.sides[side].bytes() }
    }

    /// The side that is partitioned on the join's columns; the larger, if both are.
    fn anchor(&self) -> Option<usize> {
        let in_place = (0..2).filter(|&side| self.join.partner_keys(side, &self.sides[side].place).is_some());
        in_place.max_by(|&one, &other| self.cost(one).total_cmp(&self.cost(other)))
    }

    /// The cheaper of the sides that may be copied.
    fn copied(&self) -> Option<usize> {
        (0..2).filter(|&side| !self.join.keeps(side)).min_by(|&one, &other| self.cost(one).total_cmp(&self.cost(other)))
    }

    fn size(&self, side: usize) -> String {
        format!("{} (about {:.0} rows)", self.sides[side].name(), self.sides[side].estimate.rows)
    }

    fn describe(&self, choice: &Choice<'_>) -> (Strategy, String, String) {
        let names = self.sides.each_ref().map(Part::name);
        let ([left, right], nothing) = (&names, "Nothing moves.".to_owned());
        let replicated = (0..2).rfind(|&side| self.sides[side].place == Place::Everywhere);
        let lies_everywhere = |side: usize| format!("{} is replicated, so every node has it.", names[side]);
        match *choice {
            Choice::Together => match replicated {
                Some(side) => (Strategy::Broadcast, lies_everywhere(side), nothing),
                None => (Strategy::Colocated, format!("{left} and {right} are both on the coordinator."), nothing),
            },
            Choice::Colocated => {
                (Strategy::Colocated, format!("{left} and {right} are both partitioned on the join key."), nothing)
            }
            Choice::Repartition(anchor) => {
                let moving =
                    (0..2).filter(|&side| Some(side) != anchor && self.cost(side) > 0.0 && !self.is_colocated());
                let target = anchor
                    .map_or("the node of its join key".to_owned(), |it| format!("the partitions of {}", names[it]));
                let moves = match moving.collect::<Vec<_>>()[..] {
                    [] => nothing,
                    [side] => format!("Only {} moves: each row goes to {target}.", names[side]),
                    _ => format!("Both {left} and {right} move: each row goes to {target}."),
                };
                let reason = match anchor {
                    Some(side) => format!("{} is partitioned on the join key.", names[side]),
                    None => format!("Neither {left} nor {right} is partitioned on the join key."),
                };
                (Strategy::Repartition, reason, moves)
            }
            Choice::Broadcast(side) if self.cost(side) == 0.0 => (Strategy::Broadcast, lies_everywhere(side), nothing),
            Choice::Broadcast(side) => {
                let reason = match self.join.on.is_empty() {
                    true => "The join has no equal columns to partition by.".to_owned(),
                    false => format!("Copying {} lets {} stay.", self.size(side), self.size(1 - side)),
                };
                let moves = format!("Only {} moves: it goes to each node that has {}.", names[side], names[1 - side]);
                (Strategy::Broadcast, reason, moves)
            }
            Choice::Lookup(ref target) => {
                let (other, table, way) = (1 - target.side, target.table.name(), &target.words);
                let reason = format!("{table} can find the matches of {} by {way}.", self.size(other));
                let moves = format!("Keys of {} go to {table} in batches, and the rows found come back.", names[other]);
                (Strategy::Lookup, reason, moves)
            }
        }
    }
}

impl<'a> Planner<'a> {
    pub(super) fn join(&mut self, join: &Join) -> Result<Part> {
        let sides = [self.place(&join.inputs[0])?, self.place(&join.inputs[1])?];
        self.join_parts(join, sides)
    }

    pub(super) fn join_parts(&mut self, join: &Join, sides: [Part; 2]) -> Result<Part> {
        let meeting = Meeting { join, sides };
        let forced = if join.on.is_empty() || self.is_local { Strategy::Auto } else { self.scope.strategy };
        let choice = self.force(&meeting, forced)?;
        let Some(choice) = choice else {
            let [left, right] = meeting.sides.map(|side| self.gather(side));
            let (reason, moves) = ("A full join has no equal columns.", "Both sides go to the coordinator.");
            let words = self.note(Strategy::Repartition, reason.to_owned(), moves.to_owned());
            return join.assemble([left?, right?], 0, None, words);
        };
        let (strategy, reason, moves) = meeting.describe(&choice);
        let reason = if forced == Strategy::Auto { reason } else { format!("It was asked for. {reason}") };
        let words = self.note(strategy, reason, moves);
        let sides = self.bring_together(meeting, &choice)?;
        let bytes_on_a_node =
            |side: &Part| side.bytes() / if self.is_apart(side) { self.layout.slots.len() as f64 } else { 1.0 };
        let (held, lookup) = match choice {
            Choice::Lookup(target) => (1 - target.side, Some(target.lookup)),
            _ => (usize::from(bytes_on_a_node(&sides[1]) < bytes_on_a_node(&sides[0])), None),
        };
        join.assemble(sides, held, lookup, words)
    }

    /// Returns the strategy's name.
    fn note(&mut self, strategy: Strategy, reason: String, moves: String) -> String {
        let strategy = strategy.as_str_name().to_lowercase();
        self.joins.push(explain_response::Join { strategy: strategy.clone(), reason, moves });
        strategy
    }

    /// `None` if only one node can join the sides.
    fn force(&self, meeting: &Meeting<'_>, strategy: Strategy) -> Result<Option<Choice<'a>>> {
        let [left, right] = meeting.sides.each_ref().map(Part::name);
        let choice = match strategy {
            Strategy::Auto => return Ok(self.choose(meeting)),
            Strategy::Repartition => Ok(Choice::Repartition(meeting.anchor())),
            Strategy::Colocated if meeting.is_colocated() => Ok(Choice::Colocated),
            Strategy::Colocated if let Some(side) = meeting.copied().filter(|&it| meeting.cost(it) == 0.0) => {
                Ok(Choice::Broadcast(side))
            }
            Strategy::Colocated => Err(format!(
                "{left} and {right} are not both hashed on columns that the join makes equal, in one order and of one type"
            )),
            Strategy::Broadcast => meeting.copied().map(Choice::Broadcast).ok_or_else(|| {
                "a full join keeps the unmatched rows of both sides, and no node could tell which of a copy's those are".to_owned()
            }),
            Strategy::Lookup => self.best_target(meeting).map(Choice::Lookup).ok_or_else(|| {
                format!(
                    "neither {left} nor {right} is a table that has a key or a global index on the join's columns, and \
                     whose rows count only when they are looked for"
                )
            }),
        };
        let name = strategy.as_str_name().to_lowercase();
        choice.map(Some).map_err(|why| to_datafusion(Error::invalid(format!("the join cannot use {name}: {why}"))))
    }

    /// Of the sides that can be looked up, the one with fewer keys to look for.
    fn best_target(&self, meeting: &Meeting<'_>) -> Option<Target<'a>> {
        let keys = |target: &Target<'_>| meeting.sides[1 - target.side].estimate.rows;
        (0..2).filter_map(|side| self.target(meeting.join, side)).min_by(|one, other| keys(one).total_cmp(&keys(other)))
    }

    fn choose(&self, meeting: &Meeting<'_>) -> Option<Choice<'a>> {
        let (sides, copied, anchor) = (&meeting.sides, meeting.copied(), meeting.anchor());
        let is_worth_it = |target: &Target<'_>| {
            let (keys, found) = (sides[1 - target.side].estimate.rows, &sides[target.side]);
            let is_scanned = found.place.is_spread() || self.is_local;
            let share = if target.is_by_prefix { PREFIX_SHARE } else { LOOKUP_SHARE };
            is_scanned && keys <= LOOKUP_ROWS && keys * share < found.estimate.unfiltered
        };
        let is_small = |&side: &usize| {
            let moved: f64 = (0..2).filter(|&it| Some(it) != anchor).map(|it| meeting.cost(it)).sum();
            let gain = if anchor.is_some() { BROADCAST_GAIN } else { 2.0 }.max(self.layout.slots.len() as f64);
            sides[1 - side].place.is_spread() && meeting.cost(side) <= BROADCAST_BYTES.min(moved / gain)
        };
        Some(if meeting.is_colocated() {
            Choice::Colocated
        } else if let Some(side) = copied.filter(|&it| meeting.cost(it) == 0.0 && sides[1 - it].place.is_spread()) {
            Choice::Broadcast(side)
        } else if let Some(target) = self.best_target(meeting).filter(is_worth_it) {
            Choice::Lookup(target)
        } else if !sides.iter().any(|side| side.place.is_spread()) {
            Choice::Together
        } else if meeting.join.on.is_empty() {
            Choice::Broadcast(copied?)
        } else {
            copied.filter(is_small).map_or(Choice::Repartition(anchor), Choice::Broadcast)
        })
    }

    fn bring_together(&self, meeting: Meeting<'_>, choice: &Choice<'_>) -> Result<[Part; 2]> {
        let is_colocated = meeting.is_colocated();
        let Meeting { join, mut sides } = meeting;
        let all_keys = |side: usize| join.pairs().iter().map(|pair| Key::plain(pair[side])).collect::<Vec<_>>();
        match *choice {
            Choice::Together | Choice::Colocated => {}
            Choice::Repartition(_) if is_colocated => {}
            Choice::Repartition(Some(anchor)) => {
                let keys = join.partner_keys(anchor, &sides[anchor].place).unwrap_or_default();
                // The columns that pair with one key are equal only in rows that match.
                let keys = keys.iter().map(|key| Key { columns: vec![key.columns[0]], ..*key }).collect();
                sides[1 - anchor] = self.spread(sides[1 - anchor].clone(), keys)?;
            }
            Choice::Repartition(None) => {
                sides = [self.spread(sides[0].clone(), all_keys(0))?, self.spread(sides[1].clone(), all_keys(1))?];
            }
            Choice::Broadcast(copied) => {
                let kept = 1 - copied;
                if sides[kept].place == Place::Everywhere && sides[copied].place.is_spread() && !join.on.is_empty() {
                    sides[kept] = self.spread(sides[kept].clone(), all_keys(kept))?;
                }
                if sides[kept].place.is_spread() {
                    sides[copied] = self.copy(sides[copied].clone())?;
                } else if sides[copied].place.is_spread() {
                    sides[copied] = self.gather(sides[copied].clone())?;
                }
            }
            Choice::Lookup(ref target) => {
                // Any node can look up any row.
                (sides[target.side].plan, sides[target.side].place) = (target.plan(join)?, Place::Everywhere);
                sides[1 - target.side].place = sides[1 - target.side].place.clone().once();
            }
        }
        Ok(sides)
    }
}
