//! The steps of a round: statements, and the commands that make transactions of them.

use super::statements::statement;
use super::tables::Table;
use crate::query::oracle::dice::{Choices, Dice};

const BEGINNINGS: [&str; 3] = [
    "begin",
    "start transaction",
    "begin isolation level read committed",
];

/// Whether a session has a transaction open.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Idle,
    Open,
    Failed,
}

/// What a statement does, as its first words tell.
#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Begin,
    Commit,
    Rollback,
    /// SAVEPOINT, RELEASE or ROLLBACK TO.
    Savepoint,
    /// INSERT, UPDATE or DELETE.
    Write,
    Truncate,
    Select,
}

#[derive(Clone)]
pub struct Step {
    pub text: String,
    number: usize,
    state: State,
    choices: Choices,
}

impl Verb {
    pub fn of(statement: &str) -> Self {
        match statement.split(' ').next().unwrap() {
            "begin" | "start" => Self::Begin,
            "commit" => Self::Commit,
            "rollback" if statement == "rollback" => Self::Rollback,
            "rollback" | "savepoint" | "release" => Self::Savepoint,
            "insert" | "update" | "delete" => Self::Write,
            "truncate" => Self::Truncate,
            _ => Self::Select,
        }
    }
}

impl State {
    /// False for a command that is out of place, as one may be in a script that was shrunk.
    pub fn takes(self, verb: Verb) -> bool {
        match verb {
            Verb::Begin => self == Self::Idle,
            Verb::Commit | Verb::Rollback | Verb::Savepoint => self != Self::Idle,
            Verb::Write | Verb::Truncate | Verb::Select => true,
        }
    }

    pub fn after(self, verb: Verb, has_failed: bool) -> Self {
        match verb {
            Verb::Begin => Self::Open,
            Verb::Commit | Verb::Rollback => Self::Idle,
            _ if self == Self::Idle => Self::Idle,
            _ if has_failed => Self::Failed,
            _ => Self::Open,
        }
    }
}

impl Step {
    /// `number` is its place in the round, from 1.
    pub fn random(mut dice: Dice, tables: &[Table], number: usize, state: State) -> Self {
        // Few names, so that they are used again, and now and then one is unknown.
        let savepoint = dice.one_of(&["one", "one", "one", "two"]);
        let text = match (state, dice.below(100)) {
            (State::Idle, 75..) => dice.one_of(&BEGINNINGS).to_owned(),
            (State::Open, 66..80) => format!("savepoint {savepoint}"),
            (State::Open, 80..85) | (State::Failed, 15..60) => format!("rollback to {savepoint}"),
            (State::Open, 85..87) | (State::Failed, 60..63) => format!("release {savepoint}"),
            (State::Open, 87..90) | (State::Failed, 63..85) => "rollback".to_owned(),
            (State::Open, 90..) | (State::Failed, 85..) => "commit".to_owned(),
            _ => statement(&mut dice, tables, number),
        };
        Self {
            text,
            number,
            state,
            choices: dice.into_choices(),
        }
    }

    /// Shorter steps that may stand in its place, the boldest first.
    pub fn simpler(&self, tables: &[Table]) -> Vec<Self> {
        let mut steps: Vec<Self> = Vec::new();
        for choices in self.choices.simpler() {
            let step = Self::random(Dice::replaying(choices), tables, self.number, self.state);
            if step.text.len() < self.text.len() && steps.iter().all(|it| it.text != step.text) {
                steps.push(step);
            }
        }
        steps
    }
}
