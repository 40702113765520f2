//! Counters in a table whose key, partitioning, types and names keep changing. Each increment must count
//! once, on the row that it meant, and each value must stand under its own column's name.
//!
//! The row with `a` = 3 has `b` = 4. So a request that gives the one key's value to the other key finds a
//! row, but the wrong one.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use rand::Rng;
use tokio::time::sleep;
use withy_client::{
    Alter, Alteration, Client, Condition, Partitioning, Reason, Result, Row, Table, Type, Update,
    Value, parse_columns,
};

use super::counters::{self, Add, COUNTERS};
use super::{Worker, Workload};
use crate::chaos::history::{History, Log};
use crate::harness::{create_table, key, new_key, put_all, retype};

const TABLE: &str = "shapes";
/// One column goes by either of these names.
const LABELS: [&str; 2] = ["label", "title"];
/// These are added and dropped in turn, each with its name as its default.
const SPARES: [&str; 2] = ["one", "other"];

pub struct Shapes {
    log: Log<Add>,
    history: Rc<History>,
}

fn b_of(a: i64) -> i64 {
    (a + 1) % COUNTERS
}

/// The count of a row that was asked for as `a`, or what is wrong with it.
fn count_in(row: &Row, a: i64) -> Result<i64, String> {
    let is_right = |(name, value): (&String, &Value)| match name.as_str() {
        "a" => *value == Value::Int(a),
        "b" => *value == Value::Int(b_of(a)),
        "n" => true,
        _ if LABELS.contains(&name.as_str()) => *value == Value::from(format!("row {a}")),
        _ => *value == Value::from(name.as_str()),
    };
    let count = row.get("n").and_then(|it| it.to_string().parse().ok());
    let is_own = row.names().iter().zip(row.values()).all(is_right);
    count
        .filter(|_| is_own)
        .ok_or_else(|| format!("counter {a} was read as {row:?}"))
}

fn random_change(table: &Table, rng: &mut impl Rng) -> Alteration {
    let has = |name: &str| table.position(name).is_ok();
    let layouts = [
        Partitioning::Hash(Vec::new()),
        Partitioning::Range(vec![4.into(), 8.into()]),
        Partitioning::Replicated,
    ];
    match rng.random_range(0..6) {
        0 | 1 => new_key(&[if table.spec().key == ["a"] { "b" } else { "a" }]),
        2 => Alteration::SetPartitioning(layouts[rng.random_range(0..3)].clone()),
        3 if table.spec().columns[2].ty == Type::Int => retype("n decimal(18,0)"),
        3 => retype("n int"),
        4 => {
            let now = usize::from(has(LABELS[1]));
            Alteration::RenameColumn {
                column: LABELS[now].to_owned(),
                name: LABELS[1 - now].to_owned(),
            }
        }
        _ => match SPARES[rng.random_range(0..2)] {
            spare if has(spare) => Alteration::DropColumn(spare.to_owned()),
            spare => Alteration::AddColumn(
                parse_columns(&format!("{spare} text default '{spare}'"))
                    .unwrap()
                    .remove(0),
            ),
        },
    }
}

impl Shapes {
    pub async fn new(client: &Client, history: &Rc<History>) -> Self {
        let columns = "a int, b int, n int default 0, label text";
        let table = create_table(
            client,
            TABLE,
            columns,
            &["a"],
            Partitioning::Hash(Vec::new()),
        )
        .await;
        let row = |a: i64| {
            Row::from([
                ("a", a.into()),
                ("b", b_of(a).into()),
                ("label", format!("row {a}").into()),
            ])
        };
        put_all(&table, (0..COUNTERS).map(row)).await;
        Self {
            log: Log::new("shapes", history),
            history: history.clone(),
        }
    }

    /// The worker keeps its handle until it is told that the table has changed.
    async fn add(&self, worker: &mut Worker, counter: i64) {
        let process = worker.process;
        let adding = async {
            loop {
                let table = worker.table(TABLE);
                let id = if table.definition().spec().key == ["a"] {
                    counter
                } else {
                    b_of(counter)
                };
                match table
                    .update(
                        key(id),
                        Update::default().plus("n", 1),
                        Condition::default(),
                    )
                    .await
                {
                    Err(error) if error.reason == Reason::TableChanged => {
                        worker
                            .tables
                            .insert(TABLE.to_owned(), worker.client.fetch_table(TABLE).await?);
                    }
                    outcome => return outcome,
                }
            }
        };
        let describe = |row: Option<&Row>| {
            let count = row.map(|row| count_in(row, counter));
            let sum = count.and_then(|it| {
                it.map_err(|what| self.history.violated("shapes", what))
                    .ok()
            });
            Add { counter, sum }
        };
        self.log.record(process, adding, describe).await;
    }

    async fn change(&self, Worker { client, rng, .. }: &mut Worker) -> Result<()> {
        let change = random_change(client.fetch_table(TABLE).await?.definition(), rng);
        client
            .alter_table(Alter::new(TABLE, [change.clone()]))
            .await?;
        self.history.note("operator", "alter", &change.to_string());
        Ok(())
    }
}

#[async_trait(?Send)]
impl Workload for Shapes {
    fn workers(&self) -> usize {
        3
    }

    fn level(&self) -> u32 {
        2
    }

    async fn step(&self, worker: &mut Worker) {
        if !worker.process.is_multiple_of(3) {
            let counter = worker.rng.random_range(0..COUNTERS);
            return self.add(worker, counter).await;
        }
        // A job may still run, and an earlier change whose outcome was unknown may come first.
        let excuses = [
            Reason::Refused,
            Reason::AlreadyExists,
            Reason::ColumnNotFound,
        ];
        if let Err(error) = self.change(worker).await
            && !self.history.tolerates(&error)
            && !excuses.contains(&error.reason)
        {
            self.history.violated("shapes", format!("{error:?}"));
        }
        sleep(Duration::from_millis(500)).await;
    }

    async fn final_reads(&self, worker: &mut Worker) {
        for counter in 0..COUNTERS {
            self.add(worker, counter).await;
        }
    }

    fn check(&self) {
        self.log.check(counters::check);
    }
}

#[test]
fn a_value_must_stand_in_its_own_row_and_column() {
    let count = |b: i64, spare: &str| {
        let row = Row::from([
            ("a", 3.into()),
            ("b", b.into()),
            ("n", 7.into()),
            ("title", "row 3".into()),
            ("one", spare.into()),
        ]);
        count_in(&row, 3).ok()
    };
    assert_eq!(
        [count(4, "one"), count(3, "one"), count(4, "other")],
        [Some(7), None, None]
    );
}
