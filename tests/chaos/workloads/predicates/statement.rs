//! The statements of the workload: what each means, and how it is written in SQL.

use std::collections::BTreeMap;

use serde::Serialize;
use withy_client::{Row, Sql, Value};

use crate::harness::int_in;

pub const TABLE: &str = "parcels";

/// The rows of the table, by id.
pub type Parcels = BTreeMap<i64, Parcel>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Parcel {
    pub id: i64,
    pub color: i64,
    pub shape: i64,
    pub weight: i64,
    /// Every write sets it or adds to it, so that a write which is lost or repeated shows.
    pub stamp: i64,
}

/// The columns that a predicate can test.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Column {
    Id,
    /// It has a global index.
    Color,
    /// It has a local index.
    Shape,
    /// It has no index.
    Weight,
}

/// Holds for the rows whose `column` is from `low` to `high`, both included.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Predicate {
    pub column: Column,
    pub low: i64,
    pub high: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnConflict {
    Fail,
    Skip,
    Replace,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Statement {
    Select(Predicate),
    SelectForUpdate(Predicate),
    Insert(Parcel, OnConflict),
    /// Sets a column other than the id, and adds to the stamp.
    Update {
        rows: Predicate,
        column: Column,
        value: i64,
        added: i64,
    },
    Delete(Predicate),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    /// In the order of their ids.
    Rows(Vec<Parcel>),
    Written(u64),
}

pub struct Text {
    pub text: String,
    pub parameters: Vec<i64>,
}

impl Parcel {
    pub fn from_row(row: &Row) -> Self {
        Self {
            id: int_in(row, "id"),
            color: int_in(row, "color"),
            shape: int_in(row, "shape"),
            weight: int_in(row, "weight"),
            stamp: int_in(row, "stamp"),
        }
    }

    pub fn to_row(self) -> Row {
        Row::from([
            ("id", Value::Int(self.id)),
            ("color", Value::Int(self.color)),
            ("shape", Value::Int(self.shape)),
            ("weight", Value::Int(self.weight)),
            ("stamp", Value::Int(self.stamp)),
        ])
    }

    fn cell(&mut self, column: Column) -> &mut i64 {
        match column {
            Column::Id => &mut self.id,
            Column::Color => &mut self.color,
            Column::Shape => &mut self.shape,
            Column::Weight => &mut self.weight,
        }
    }
}

impl Column {
    fn name(self) -> &'static str {
        match self {
            Self::Id => "id",
            Self::Color => "color",
            Self::Shape => "shape",
            Self::Weight => "weight",
        }
    }
}

impl Predicate {
    pub fn equal(column: Column, value: i64) -> Self {
        Self {
            column,
            low: value,
            high: value,
        }
    }

    fn holds_for(self, mut parcel: Parcel) -> bool {
        (self.low..=self.high).contains(parcel.cell(self.column))
    }

    /// Makes `HEAD where .. TAIL`, whose first parameters are the `values` of `head`.
    fn to_sql(self, head: &str, values: &[i64], tail: &str) -> Text {
        let column = self.column.name();
        let first = values.len() + 1;
        let (condition, bounds) = if self.low == self.high {
            (format!("{column} = ${first}"), vec![self.low])
        } else {
            let between = format!("{column} between ${first} and ${}", first + 1);
            (between, vec![self.low, self.high])
        };
        let text = format!("{head} where {condition} {tail}");
        Text {
            text,
            parameters: [values, &bounds].concat(),
        }
    }
}

impl Statement {
    /// Whether it neither writes nor locks.
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Select(_))
    }

    pub fn returns_rows(self) -> bool {
        matches!(self, Self::Select(_) | Self::SelectForUpdate(_))
    }

    /// Runs it on `parcels`. `None` means that it is refused, for a key that is taken.
    pub fn apply(self, parcels: &mut Parcels) -> Option<Answer> {
        let written = match self {
            Self::Select(rows) | Self::SelectForUpdate(rows) => {
                let found = parcels.values().copied().filter(|&it| rows.holds_for(it));
                return Some(Answer::Rows(found.collect()));
            }
            Self::Insert(parcel, on_conflict) => {
                match (parcels.contains_key(&parcel.id), on_conflict) {
                    (true, OnConflict::Fail) => return None,
                    (true, OnConflict::Skip) => 0,
                    (true, OnConflict::Replace) | (false, _) => {
                        parcels.insert(parcel.id, parcel);
                        1
                    }
                }
            }
            Self::Update {
                rows,
                column,
                value,
                added,
            } => {
                let mut updated = 0;
                for parcel in parcels.values_mut().filter(|it| rows.holds_for(**it)) {
                    *parcel.cell(column) = value;
                    parcel.stamp += added;
                    updated += 1;
                }
                updated
            }
            Self::Delete(rows) => {
                let before = parcels.len();
                parcels.retain(|_, parcel| !rows.holds_for(*parcel));
                before - parcels.len()
            }
        };
        Some(Answer::Written(written as u64))
    }

    pub fn to_sql(self) -> Sql {
        let Text { text, parameters } = self.to_text();
        parameters.into_iter().fold(Sql::new(text), Sql::bind)
    }

    pub fn to_text(self) -> Text {
        let select = format!("select id, color, shape, weight, stamp from {TABLE}");
        match self {
            Self::Select(rows) => rows.to_sql(&select, &[], ""),
            Self::SelectForUpdate(rows) => rows.to_sql(&select, &[], "for update"),
            Self::Insert(parcel, on_conflict) => insert_sql(parcel, on_conflict),
            Self::Update {
                rows,
                column,
                value,
                added,
            } => {
                let column = column.name();
                let head = format!("update {TABLE} set {column} = $1, stamp = stamp + $2");
                rows.to_sql(&head, &[value, added], "")
            }
            Self::Delete(rows) => rows.to_sql(&format!("delete from {TABLE}"), &[], ""),
        }
    }
}

fn insert_sql(parcel: Parcel, on_conflict: OnConflict) -> Text {
    let tail = match on_conflict {
        OnConflict::Fail => "",
        OnConflict::Skip => "on conflict do nothing",
        OnConflict::Replace => {
            "on conflict (id) do update set color = excluded.color, shape = excluded.shape, \
             weight = excluded.weight, stamp = excluded.stamp"
        }
    };
    let text = format!("insert into {TABLE} values ($1, $2, $3, $4, $5) {tail}");
    let parameters = vec![
        parcel.id,
        parcel.color,
        parcel.shape,
        parcel.weight,
        parcel.stamp,
    ];
    Text { text, parameters }
}
