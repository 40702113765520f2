//! The writes to one table: of every ten, eight update a row, one inserts and one deletes.
//!
//! They fall on a random sample of the table's rows, and on those inserted since. New values come
//! from other rows of the sample, so the data keeps its distribution. A row has at most one write
//! in flight, so its last state is known without reading it back.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufWriter, Write as _};
use std::path::Path;

use futures::{FutureExt, TryStreamExt, future::BoxFuture};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::{IndexedRandom, SliceRandom};
use serde::Deserialize;
use withy_client::{Client, Condition, Row, Scan, TableClient, Update, Value};

use crate::Result;

/// How many rows are tried in search of values that differ from those of the row to update.
const DONOR_TRIES: usize = 100;

#[derive(Deserialize)]
pub struct Spec {
    pub table: String,
    /// The table that holds the sample.
    sample: String,
    key: Vec<String>,
    /// The columns that an update sets.
    updated: Vec<String>,
    /// The integer column of the key that makes an inserted row new.
    serial: String,
    /// A value above all in that column.
    next_serial: i64,
}

/// What an acknowledged write left.
pub enum Outcome {
    Stored(Row),
    Deleted(Row),
}

pub type Request = BoxFuture<'static, withy_client::Result<Outcome>>;

pub struct Changes {
    spec: Spec,
    table: TableClient,
    random: SmallRng,
    sample: Vec<Row>,
    /// Rows of the sample that were not written yet. They go first.
    untouched: Vec<Row>,
    /// Written rows with no write in flight, oldest first.
    stored: VecDeque<Row>,
    deleted: Vec<Row>,
    sent: u64,
}

impl Changes {
    pub async fn open(client: &Client, spec: Spec) -> Result<Self> {
        let scan = client.table(&spec.sample).await?.scan(Scan::default());
        let mut sample: Vec<Row> = scan.try_collect().await?;
        let mut random = SmallRng::seed_from_u64(1);
        sample.shuffle(&mut random);
        Ok(Self {
            table: client.table(&spec.table).await?,
            spec,
            random,
            untouched: sample.clone(),
            sample,
            stored: VecDeque::new(),
            deleted: Vec::new(),
            sent: 0,
        })
    }

    /// The next write. Its outcome must be given to [`Self::record`].
    pub fn next_request(&mut self) -> Result<Request> {
        self.sent += 1;
        match self.sent % 10 {
            0 => self.insert(),
            5 => self.delete(),
            _ => self.update(),
        }
    }

    pub fn record(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Stored(row) => self.stored.push_back(row),
            Outcome::Deleted(row) => self.deleted.push(row),
        }
    }

    /// Writes the last state of every changed row, as JSON Lines.
    pub fn save(&self, folder: &Path) -> Result<()> {
        let file = |kind: &str| folder.join(format!("{}.{kind}.jsonl", self.spec.table));
        save_rows(&file("stored"), &self.stored)?;
        save_rows(&file("deleted"), &self.deleted)
    }

    fn insert(&mut self) -> Result<Request> {
        let serial = Row::from([(&self.spec.serial, Value::Int(self.spec.next_serial))]);
        self.spec.next_serial += 1;
        let donor = self.sample.choose(&mut self.random);
        let row = overlay(donor.ok_or("the sample is empty")?, &serial)?;
        let table = self.table.clone();
        let request = async move {
            table.put(row.clone(), Condition::absent()).await?;
            Ok(Outcome::Stored(row))
        };
        Ok(request.boxed())
    }

    fn delete(&mut self) -> Result<Request> {
        let row = self.take_row()?;
        let key = project(&row, &self.spec.key)?.into_values();
        let table = self.table.clone();
        let request = async move {
            table.delete(key, Condition::exists()).await?;
            Ok(Outcome::Deleted(row))
        };
        Ok(request.boxed())
    }

    fn update(&mut self) -> Result<Request> {
        let old = self.take_row()?;
        let key = project(&old, &self.spec.key)?.into_values();
        let cells = self.other_values(&old)?;
        let new = overlay(&old, &cells)?;
        let mut update = Update::default();
        for (name, value) in cells.iter() {
            update = update.set(name, value.clone());
        }
        let table = self.table.clone();
        let request = async move {
            table.update(key, update, Condition::default()).await?;
            Ok(Outcome::Stored(new))
        };
        Ok(request.boxed())
    }

    fn take_row(&mut self) -> Result<Row> {
        let row = self.untouched.pop().or_else(|| self.stored.pop_front());
        row.ok_or_else(|| format!("every row of {} has a write in flight", self.spec.table).into())
    }

    /// Values for the updated columns that are not all the same as those of `row`.
    fn other_values(&mut self, row: &Row) -> Result<Row> {
        let current = project(row, &self.spec.updated)?;
        for _ in 0..DONOR_TRIES {
            let donor = self.sample.choose(&mut self.random);
            let cells = project(donor.ok_or("the sample is empty")?, &self.spec.updated)?;
            if cells != current {
                return Ok(cells);
            }
        }
        Err(format!("the rows of {} are too alike to update", self.spec.table).into())
    }
}

fn project(row: &Row, columns: &[String]) -> Result<Row> {
    let cell = |name: &String| match row.get(name) {
        Some(value) => Ok((name.clone(), value.clone())),
        None => Err(format!("there is no column {name}").into()),
    };
    columns.iter().map(cell).collect()
}

/// `row`, with the values of `cells` in place of its own.
fn overlay(row: &Row, cells: &Row) -> Result<Row> {
    let values = row
        .iter()
        .map(|(name, value)| cells.get(name).unwrap_or(value).clone());
    Ok(Row::new(row.names().clone(), values.collect())?)
}

fn save_rows<'a>(path: &Path, rows: impl IntoIterator<Item = &'a Row>) -> Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    for row in rows {
        serde_json::to_writer(&mut file, row)?;
        writeln!(file)?;
    }
    Ok(file.flush()?)
}
