//! Random statements within one slice of the table.
//!
//! A slice is a few ids, and a few values of the other columns, that no other slice uses. So no
//! statement of one slice reads or writes a row of another.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::statement::{Column, OnConflict, Parcel, Predicate, Statement};

/// So few that transactions often meet.
const IDS: i64 = 8;
const VALUES: i64 = 3;

pub struct Generator<'a> {
    pub slice: i64,
    pub rng: &'a mut StdRng,
}

pub fn all_rows_of(slice: i64) -> Predicate {
    Predicate {
        column: Column::Id,
        low: slice * IDS,
        high: (slice + 1) * IDS - 1,
    }
}

impl Generator<'_> {
    /// One read or two, and then writes, perhaps with a read that must see them. One in five only
    /// reads, and one in five starts with its writes.
    pub fn transaction(&mut self) -> Vec<Statement> {
        let form = self.rng.random_range(0..5);
        if form == 0 {
            return vec![self.select(), self.select()];
        }
        let mut statements = Vec::new();
        if form != 1 {
            for _ in 0..self.rng.random_range(1..=2) {
                statements.push(match self.rng.random_range(0..8) {
                    0 => Statement::SelectForUpdate(self.predicate()),
                    _ => self.select(),
                });
            }
        }
        for _ in 0..self.rng.random_range(1..=2) {
            statements.push(self.write());
        }
        if self.rng.random_ratio(1, 4) {
            statements.push(self.select());
        }
        statements
    }

    pub fn write(&mut self) -> Statement {
        match self.rng.random_range(0..10) {
            0 => Statement::Insert(self.parcel(), OnConflict::Fail),
            1 => Statement::Insert(self.parcel(), OnConflict::Skip),
            2 | 3 => Statement::Insert(self.parcel(), OnConflict::Replace),
            4 => Statement::Delete(self.one_row()),
            5 => Statement::Delete(self.predicate()),
            6 | 7 => {
                let row = self.one_row();
                self.update(row)
            }
            _ => {
                let rows = self.predicate();
                self.update(rows)
            }
        }
    }

    /// A put, a delete and a get of different rows, which is what one request can hold.
    pub fn one_request(&mut self) -> (Parcel, [i64; 2]) {
        let parcel = self.parcel();
        let others = [1, 2].map(|distance| self.slice * IDS + (parcel.id + distance) % IDS);
        (parcel, others)
    }

    pub fn parcel(&mut self) -> Parcel {
        Parcel {
            id: self.id(),
            color: self.value(),
            shape: self.value(),
            weight: self.value(),
            stamp: self.stamp(),
        }
    }

    fn select(&mut self) -> Statement {
        Statement::Select(self.predicate())
    }

    fn update(&mut self, rows: Predicate) -> Statement {
        Statement::Update {
            rows,
            column: self.column(),
            value: self.value(),
            added: self.stamp(),
        }
    }

    fn one_row(&mut self) -> Predicate {
        Predicate::equal(Column::Id, self.id())
    }

    fn predicate(&mut self) -> Predicate {
        let (column, one, other) = if self.rng.random_ratio(1, 3) {
            (Column::Id, self.id(), self.id())
        } else {
            (self.column(), self.value(), self.value())
        };
        Predicate {
            column,
            low: one.min(other),
            high: one.max(other),
        }
    }

    fn column(&mut self) -> Column {
        let columns = [Column::Color, Column::Shape, Column::Weight];
        *columns.choose(self.rng).unwrap()
    }

    fn id(&mut self) -> i64 {
        self.slice * IDS + self.rng.random_range(0..IDS)
    }

    fn value(&mut self) -> i64 {
        self.slice * VALUES + self.rng.random_range(0..VALUES)
    }

    fn stamp(&mut self) -> i64 {
        self.rng.random_range(1..1_000_000)
    }
}
