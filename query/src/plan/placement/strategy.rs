//! Choosing a join's strategy (colocated, repartition, broadcast or lookup) from where its sides
//! lie and their estimated sizes, and explaining the choice.

use datafusion::error::Result;
use withy_model::Error;

use super::join::Join;
use super::layout::Layout;
use super::lookup::{self, Target};
use super::moves;
use super::part::{Distribution, Key, Part};
use crate::errors::to_datafusion;
use crate::plan::scope::{Scope, Strategy};

/// A table is looked up if the other side has at most this many rows, and fewer than one for every
/// `LOOKUP_SHARE` rows of the table.
const LOOKUP_ROWS: f64 = 10_000.0;
const LOOKUP_SHARE: f64 = 100.0;
/// In place of `LOOKUP_SHARE` for a prefix of a key. Such a lookup takes about as long as reading
/// this many rows from the engine.
const PREFIX_SHARE: f64 = 500.0;
/// The largest side that is broadcast in place of a repartition.
const BROADCAST_BYTES: f64 = 64e6;
/// A broadcast side must be this many times smaller than what a repartition would move, since every
/// node also builds a hash table of all of it.
const BROADCAST_GAIN: f64 = 8.0;

const NOTHING_MOVES: &str = "Nothing moves.";

/// How one join runs, for EXPLAIN and for a query's statistics.
pub(crate) struct JoinExplanation {
    /// Never `Auto`.
    pub strategy: Strategy,
    /// Why, as a sentence.
    pub reason: String,
    /// What crosses between nodes, as a sentence.
    pub moves: String,
}

enum Choice<'a> {
    /// Both sides are whole on the node that joins them.
    Local,
    Colocated,
    /// With the side that stays, if one can.
    Repartition(Option<usize>),
    /// With the side that is copied.
    Broadcast(usize),
    Lookup(Target<'a>),
}

/// A join, and its two sides as they are placed.
struct JoinInputs<'a> {
    join: &'a Join,
    sides: [Part; 2],
}

impl JoinInputs<'_> {
    /// Whether both sides are partitioned alike, by columns that the join makes equal.
    fn is_colocated(&self) -> bool {
        let lies = |wanted: &Key, key: &Key| {
            wanted.is_uuid == key.is_uuid
                && wanted
                    .columns
                    .iter()
                    .any(|column| key.columns.contains(column))
        };
        let keys = self.sides[1].distribution.keys();
        let wanted = self.join.partner_keys(0, &self.sides[0].distribution);
        wanted.is_some_and(|it| {
            it.len() == keys.len() && it.iter().zip(keys).all(|(wanted, key)| lies(wanted, key))
        })
    }

    /// The bytes that it takes to send a side. A replicated side needs no sending.
    fn cost(&self, side: usize) -> f64 {
        if self.sides[side].distribution == Distribution::Replicated {
            0.0
        } else {
            self.sides[side].bytes()
        }
    }

    /// The side that need not move in a repartition, since it is partitioned on the join's columns.
    /// If both are, the larger.
    fn staying_side(&self) -> Option<usize> {
        let in_place = (0..2).filter(|&side| {
            self.join
                .partner_keys(side, &self.sides[side].distribution)
                .is_some()
        });
        in_place.max_by(|&one, &other| self.cost(one).total_cmp(&self.cost(other)))
    }

    /// The cheaper of the sides that may be broadcast. A preserved side may not.
    fn broadcast_side(&self) -> Option<usize> {
        (0..2)
            .filter(|&side| !self.join.preserves(side))
            .min_by(|&one, &other| self.cost(one).total_cmp(&self.cost(other)))
    }

    fn size(&self, side: usize) -> String {
        format!(
            "{} (about {:.0} rows)",
            self.sides[side].name(),
            self.sides[side].estimate.rows
        )
    }

    fn explain(&self, choice: &Choice<'_>) -> JoinExplanation {
        let names = self.sides.each_ref().map(Part::name);
        let [left, right] = &names;
        let in_place = |strategy: Strategy, reason: String| JoinExplanation {
            strategy,
            reason,
            moves: NOTHING_MOVES.to_owned(),
        };
        let replicated = |side: usize| {
            let reason = format!("{} is replicated, so every node has it.", names[side]);
            in_place(Strategy::Broadcast, reason)
        };
        match *choice {
            Choice::Local => {
                let is_replicated =
                    |&side: &usize| self.sides[side].distribution == Distribution::Replicated;
                match (0..2).rfind(is_replicated) {
                    Some(side) => replicated(side),
                    None => in_place(
                        Strategy::Colocated,
                        format!("{left} and {right} are both on the coordinator."),
                    ),
                }
            }
            Choice::Colocated => in_place(
                Strategy::Colocated,
                format!("{left} and {right} are both partitioned on the join key."),
            ),
            Choice::Repartition(staying) => self.explain_repartition(staying),
            Choice::Broadcast(side) if self.cost(side) == 0.0 => replicated(side),
            Choice::Broadcast(side) => {
                let reason = if self.join.on.is_empty() {
                    "The join has no equal columns to partition by.".to_owned()
                } else {
                    format!(
                        "Copying {} lets {} stay.",
                        self.size(side),
                        self.size(1 - side)
                    )
                };
                let moves = format!(
                    "Only {} moves: it goes to each node that has {}.",
                    names[side],
                    names[1 - side]
                );
                JoinExplanation {
                    strategy: Strategy::Broadcast,
                    reason,
                    moves,
                }
            }
            Choice::Lookup(ref target) => {
                let other = 1 - target.side;
                let table = target.table.name();
                let way = &target.words;
                let reason = format!(
                    "{table} can find the matches of {} by {way}.",
                    self.size(other)
                );
                let moves = format!(
                    "Keys of {} go to {table} in batches, and the rows found come back.",
                    names[other]
                );
                JoinExplanation {
                    strategy: Strategy::Lookup,
                    reason,
                    moves,
                }
            }
        }
    }

    fn explain_repartition(&self, staying: Option<usize>) -> JoinExplanation {
        let names = self.sides.each_ref().map(Part::name);
        let [left, right] = &names;
        let moving: Vec<usize> = (0..2)
            .filter(|&side| Some(side) != staying && self.cost(side) > 0.0 && !self.is_colocated())
            .collect();
        let target = staying.map_or("the node of its join key".to_owned(), |it| {
            format!("the partitions of {}", names[it])
        });
        let moves = match moving[..] {
            [] => NOTHING_MOVES.to_owned(),
            [side] => format!("Only {} moves: each row goes to {target}.", names[side]),
            _ => format!("Both {left} and {right} move: each row goes to {target}."),
        };
        let reason = match staying {
            Some(side) => format!("{} is partitioned on the join key.", names[side]),
            None => format!("Neither {left} nor {right} is partitioned on the join key."),
        };
        JoinExplanation {
            strategy: Strategy::Repartition,
            reason,
            moves,
        }
    }
}

/// Places one join.
pub(super) struct JoinPlanner<'a> {
    pub scope: &'a Scope,
    pub layout: &'a Layout<'a>,
    /// Whether the join must stay on the coordinator.
    pub is_local: bool,
}

impl<'a> JoinPlanner<'a> {
    pub fn join(&self, join: &Join, sides: [Part; 2]) -> Result<(Part, JoinExplanation)> {
        let inputs = JoinInputs { join, sides };
        let forced = if join.on.is_empty() || self.is_local {
            Strategy::Auto
        } else {
            self.scope.strategy
        };
        let Some(choice) = self.force(&inputs, forced)? else {
            return self.join_on_coordinator(inputs);
        };
        let mut explanation = inputs.explain(&choice);
        if forced != Strategy::Auto {
            explanation.reason = format!("It was asked for. {}", explanation.reason);
        }
        let sides = self.bring_together(inputs, &choice)?;
        let (build_side, lookup) = match choice {
            Choice::Lookup(target) => (1 - target.side, Some(target.lookup)),
            _ => (self.smaller_on_a_node(&sides), None),
        };
        let words = explanation.strategy.name().to_owned();
        Ok((
            join.assemble(sides, build_side, lookup, words)?,
            explanation,
        ))
    }

    fn join_on_coordinator(&self, inputs: JoinInputs<'_>) -> Result<(Part, JoinExplanation)> {
        let JoinInputs { join, sides } = inputs;
        let [left, right] = sides.map(|side| moves::gather(self.layout, side));
        let explanation = JoinExplanation {
            strategy: Strategy::Repartition,
            reason: "A full join has no equal columns.".to_owned(),
            moves: "Both sides go to the coordinator.".to_owned(),
        };
        let words = explanation.strategy.name().to_owned();
        Ok((join.assemble([left?, right?], 0, None, words)?, explanation))
    }

    /// The side of which each node has fewer bytes; the left if they are equal.
    fn smaller_on_a_node(&self, sides: &[Part; 2]) -> usize {
        let bytes = |side: &Part| {
            if moves::is_distributed(self.layout, side) {
                side.bytes() / self.layout.slots.len() as f64
            } else {
                side.bytes()
            }
        };
        usize::from(bytes(&sides[1]) < bytes(&sides[0]))
    }

    /// The choice under `strategy`, or an error that says why it cannot be used. `None` if only one
    /// node can join the sides.
    fn force(&self, inputs: &JoinInputs<'_>, strategy: Strategy) -> Result<Option<Choice<'a>>> {
        let [left, right] = inputs.sides.each_ref().map(Part::name);
        let choice = match strategy {
            Strategy::Auto => return Ok(self.choose(inputs)),
            Strategy::Repartition => Ok(Choice::Repartition(inputs.staying_side())),
            Strategy::Colocated if inputs.is_colocated() => Ok(Choice::Colocated),
            Strategy::Colocated
                if let Some(side) =
                    inputs.broadcast_side().filter(|&it| inputs.cost(it) == 0.0) =>
            {
                Ok(Choice::Broadcast(side))
            }
            Strategy::Colocated => Err(format!(
                "{left} and {right} are not both hashed on columns that the join makes equal, in \
                 one order and of one type"
            )),
            Strategy::Broadcast => {
                inputs
                    .broadcast_side()
                    .map(Choice::Broadcast)
                    .ok_or_else(|| {
                        "a full join keeps the unmatched rows of both sides, and no node could \
                         tell which of a copy's those are"
                            .to_owned()
                    })
            }
            Strategy::Lookup => self.best_target(inputs).map(Choice::Lookup).ok_or_else(|| {
                format!(
                    "neither {left} nor {right} is a table that has a key or a global index \
                         on the join's columns, and whose rows count only when they are looked \
                         for"
                )
            }),
        };
        let name = strategy.name();
        choice.map(Some).map_err(|why| {
            to_datafusion(Error::invalid(format!("the join cannot use {name}: {why}")))
        })
    }

    /// Of the sides that can be looked up, the one with fewer keys to look for.
    fn best_target(&self, inputs: &JoinInputs<'_>) -> Option<Target<'a>> {
        let keys = |target: &Target<'_>| inputs.sides[1 - target.side].estimate.rows;
        (0..2)
            .filter_map(|side| lookup::target(self.scope, inputs.join, side))
            .min_by(|one, other| keys(one).total_cmp(&keys(other)))
    }

    /// The choice under `Auto`.
    fn choose(&self, inputs: &JoinInputs<'_>) -> Option<Choice<'a>> {
        let sides = &inputs.sides;
        let copied = inputs.broadcast_side();
        let staying = inputs.staying_side();
        let is_worth_it = |target: &Target<'_>| {
            let keys = sides[1 - target.side].estimate.rows;
            let found = &sides[target.side];
            let is_scanned = found.distribution.is_partitioned() || self.is_local;
            let share = if target.is_by_prefix {
                PREFIX_SHARE
            } else {
                LOOKUP_SHARE
            };
            is_scanned && keys <= LOOKUP_ROWS && keys * share < found.estimate.unfiltered
        };
        let is_small = |&side: &usize| {
            let moved: f64 = (0..2)
                .filter(|&it| Some(it) != staying)
                .map(|it| inputs.cost(it))
                .sum();
            let least_gain = if staying.is_some() {
                BROADCAST_GAIN
            } else {
                2.0
            };
            let gain = f64::max(least_gain, self.layout.slots.len() as f64);
            sides[1 - side].distribution.is_partitioned()
                && inputs.cost(side) <= BROADCAST_BYTES.min(moved / gain)
        };
        Some(if inputs.is_colocated() {
            Choice::Colocated
        } else if let Some(side) = copied
            .filter(|&it| inputs.cost(it) == 0.0 && sides[1 - it].distribution.is_partitioned())
        {
            Choice::Broadcast(side)
        } else if let Some(target) = self.best_target(inputs).filter(is_worth_it) {
            Choice::Lookup(target)
        } else if !sides.iter().any(|side| side.distribution.is_partitioned()) {
            Choice::Local
        } else if inputs.join.on.is_empty() {
            Choice::Broadcast(copied?)
        } else {
            copied
                .filter(is_small)
                .map_or(Choice::Repartition(staying), Choice::Broadcast)
        })
    }

    /// Adds the exchanges that `choice` needs.
    fn bring_together(&self, inputs: JoinInputs<'_>, choice: &Choice<'_>) -> Result<[Part; 2]> {
        let is_colocated = inputs.is_colocated();
        let JoinInputs { join, mut sides } = inputs;
        let all_keys = |side: usize| {
            join.pairs()
                .iter()
                .map(|pair| Key::plain(pair[side]))
                .collect::<Vec<_>>()
        };
        match *choice {
            Choice::Local | Choice::Colocated => {}
            Choice::Repartition(_) if is_colocated => {}
            Choice::Repartition(Some(staying)) => {
                let keys = join
                    .partner_keys(staying, &sides[staying].distribution)
                    .unwrap_or_default();
                // Only one column is kept for each key. Those that pair with the same key are equal
                // only in rows that match.
                let keys = keys
                    .iter()
                    .map(|key| Key {
                        columns: vec![key.columns[0]],
                        ..*key
                    })
                    .collect();
                sides[1 - staying] =
                    moves::repartition(self.layout, sides[1 - staying].clone(), keys)?;
            }
            Choice::Repartition(None) => {
                sides = [
                    moves::repartition(self.layout, sides[0].clone(), all_keys(0))?,
                    moves::repartition(self.layout, sides[1].clone(), all_keys(1))?,
                ];
            }
            Choice::Broadcast(copied) => {
                let kept = 1 - copied;
                if sides[kept].distribution == Distribution::Replicated
                    && sides[copied].distribution.is_partitioned()
                    && !join.on.is_empty()
                {
                    sides[kept] =
                        moves::repartition(self.layout, sides[kept].clone(), all_keys(kept))?;
                }
                if sides[kept].distribution.is_partitioned() {
                    sides[copied] = moves::broadcast(self.layout, sides[copied].clone())?;
                } else if sides[copied].distribution.is_partitioned() {
                    sides[copied] = moves::gather(self.layout, sides[copied].clone())?;
                }
            }
            Choice::Lookup(ref target) => {
                // Any node can look up any row, so the table counts as replicated.
                sides[target.side].plan = target.plan(join)?;
                sides[target.side].distribution = Distribution::Replicated;
                sides[1 - target.side].distribution =
                    sides[1 - target.side].distribution.clone().evaluated_once();
            }
        }
        Ok(sides)
    }
}
