//! After random writes of every kind, random index lookups return what filtered scans do, for each
//! kind of index under each partitioning.

use std::cmp::Ordering;

use futures::TryStreamExt;
use futures::future::join_all;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use withy_client::{
    Client, Comparison, Condition, Filter, IndexKind, IndexSpec, Partitioning, Reason, Row, Scan,
    TableClient, Txn, Update, Value, Write, parse_columns,
};

use crate::harness::{
    Cluster, INDEX_KINDS, Setup, assert_refused, build_index, count_found, create_table, ensure,
    eventually, find_values, in_one_group_and_several, seeded_rng,
};

in_one_group_and_several!(lookups_equal_filtered_scans);

const TOWNS: [&str; 5] = ["", "a", "a\0", "ab", "b"];
const ROWS_BY_PATH: usize = 5;
const LOOKUPS_BY_INDEX: usize = 8;

/// One table, and the dice that drive it.
struct Trial<'a> {
    cluster: &'a Cluster,
    client: Client,
    name: &'a str,
    table: TableClient,
    rng: StdRng,
    /// The rows that lookups have found.
    found: usize,
}

async fn lookups_equal_filtered_scans(setup: impl Fn(usize) -> Setup) {
    let cluster = setup(1).flag("--partitions", "12").start().await;
    let client = cluster.client().await;
    let mut rng = seeded_rng();
    let mut trials = Vec::new();
    for (name, partitioning) in [
        ("hashed", Partitioning::Hash(Vec::new())),
        ("leading", Partitioning::Hash(vec!["region".to_owned()])),
        ("ranged", Partitioning::Range(vec![Value::Int(0)])),
        ("dealt", Partitioning::RoundRobin),
        ("replicated", Partitioning::Replicated),
    ] {
        let key: &[&str] = if partitioning == Partitioning::RoundRobin {
            &[]
        } else {
            &["region", "id"]
        };
        let table = create_table(
            &client,
            name,
            "region int, id int, town text, size int, note text",
            key,
            partitioning,
        )
        .await;
        let rng = StdRng::from_rng(&mut rng);
        trials.push(Trial {
            cluster: &cluster,
            client: client.clone(),
            name,
            table,
            rng,
            found: 0,
        });
    }
    join_all(trials.iter_mut().map(Trial::run)).await;
    cluster.intents_resolved().await;
    assert_eq!(cluster.verified().await["indexes"], 30);

    for trial in trials {
        client.drop_table(trial.name).await.unwrap();
    }
    eventually("the indexes go with their tables", async || {
        ensure(client.indexes().await?.is_empty(), "some")
    })
    .await;
}

impl Trial<'_> {
    async fn run(&mut self) {
        self.add_indexes(&["size"], None).await;
        self.round().await;
        self.add_indexes(&["town", "size"], Some("note")).await;
        self.round().await;

        let grade = parse_columns("grade int default 1").unwrap().remove(0);
        self.client.add_column(self.name, grade).await.unwrap();
        self.add_indexes(&["region", "grade"], None).await;
        self.round().await;

        for (word, _) in INDEX_KINDS {
            let name = format!("{}_{word}_size", self.name);
            self.client.drop_index(&name).await.unwrap();
            let lookup = Scan::default().equal(0);
            assert_refused(
                find_values(&self.client, &name, lookup).await,
                Reason::IndexNotFound,
                &name,
            );
        }
        self.table = self.client.table(self.name).await.unwrap();
        self.round().await;
        assert!(
            self.found > 100,
            "the lookups in {} found only {} rows",
            self.name,
            self.found
        );
    }

    /// One of each kind.
    async fn add_indexes(&mut self, columns: &[&str], include: Option<&str>) {
        for (word, kind) in INDEX_KINDS {
            let mut spec = IndexSpec::new(
                format!("{}_{word}_{}", self.name, columns[0]),
                self.name,
                columns,
                kind,
            );
            spec.include.extend(include.map(str::to_owned));
            build_index(&self.client, spec).await.unwrap();
        }
        self.table = self.client.table(self.name).await.unwrap();
    }

    async fn round(&mut self) {
        self.write().await;
        if matches!(
            self.table.definition().partitioning(),
            Partitioning::Range(_)
        ) {
            let at = vec![self.value("region"), self.value("id")];
            self.table.split(at).await.unwrap();
        }
        let specs: Vec<IndexSpec> = self
            .table
            .definition()
            .indexes()
            .iter()
            .map(|it| it.spec().clone())
            .collect();
        for spec in specs {
            for _ in 0..LOOKUPS_BY_INDEX {
                let (lookup, filters) = self.lookup(&spec);
                self.compare(&spec, lookup, filters).await;
            }
        }
    }

    /// Never NULL.
    fn value(&mut self, column: &str) -> Value {
        match column {
            "town" | "note" => Value::from(*TOWNS.choose(&mut self.rng).unwrap()),
            "id" => Value::Int(self.rng.random_range(0..30)),
            _ => Value::Int(self.rng.random_range(-2..=2)),
        }
    }

    fn cell(&mut self, column: &str) -> Value {
        if !["region", "id"].contains(&column) && self.rng.random_bool(0.15) {
            Value::Null
        } else {
            self.value(column)
        }
    }

    /// Without `_id`.
    fn column_names(&self) -> Vec<String> {
        self.table
            .definition()
            .spec()
            .columns
            .iter()
            .map(|column| column.name.clone())
            .collect()
    }

    fn key_names(&self) -> Vec<String> {
        self.table
            .definition()
            .key_columns()
            .map(|column| column.name.clone())
            .collect()
    }

    fn row(&mut self) -> Row {
        let id = self.value("id");
        self.row_with(&id)
    }

    fn row_with(&mut self, id: &Value) -> Row {
        let names = self.column_names();
        names
            .iter()
            .map(|name| {
                (
                    name.as_str(),
                    if name == "id" {
                        id.clone()
                    } else {
                        self.cell(name)
                    },
                )
            })
            .collect()
    }

    fn update(&mut self) -> Update {
        let column = self.column_names()[2..]
            .choose(&mut self.rng)
            .unwrap()
            .clone();
        if self.rng.random_bool(0.25) {
            return Update::default().plus("size", 1);
        }
        Update::default().set(column.as_str(), self.cell(&column))
    }

    async fn scan(&self, columns: Vec<String>, filters: Vec<Filter>) -> Vec<Row> {
        let mut scan = Scan::default();
        (scan.columns, scan.filters) = (columns, filters);
        self.table.scan(scan).try_collect().await.unwrap()
    }

    async fn write(&mut self) {
        // A file may not hold a key twice.
        let line = |id: i64| serde_json::to_string(&self.row_with(&Value::Int(id))).unwrap();
        let lines: Vec<String> = (0..20).map(line).collect();
        let flags = if self.table.definition().is_round_robin() {
            "--append"
        } else {
            "--on-duplicate replace"
        };
        let import = format!(
            "import - --table {} --format jsonl --timeout 90s {flags}",
            self.name
        );
        self.cluster
            .run_with_input(&import, lines.join("\n").as_bytes())
            .await
            .exits(0);

        let mut stored = self.scan(self.key_names(), Vec::new()).await;
        stored.shuffle(&mut self.rng);
        // Each is used once, so no update meets a row that was deleted.
        let mut keys = stored.into_iter().map(Row::into_values);
        let mut batch = Vec::new();
        let mut txn = Txn::default();
        let always = Condition::default;
        for _ in 0..ROWS_BY_PATH {
            let row = self.row();
            let update = self.update();
            self.table.put(row, always()).await.unwrap();
            batch.push(Write::Put(self.row(), always()));
            txn = txn.put(self.name, self.row());
            let (Some(single), Some(batched), Some(joint)) =
                (keys.next(), keys.next(), keys.next())
            else {
                continue;
            };
            self.table
                .update(single.clone(), update, always())
                .await
                .unwrap();
            batch.push(Write::Update(batched.clone(), self.update(), always()));
            txn = txn.update(self.name, joint.clone(), self.update());
            if self.rng.random_bool(0.5) {
                self.table.delete(single, always()).await.unwrap();
                batch.push(Write::Delete(batched, always()));
                txn = txn.delete(self.name, joint);
            }
        }
        for result in self.table.batch_write(batch).await {
            result.unwrap();
        }
        assert!(self.client.txn(txn).await.unwrap().committed);
    }

    /// A lookup that the index can answer, and the filters that ask the same of the table.
    fn lookup(&mut self, spec: &IndexSpec) -> (Scan, Vec<Filter>) {
        let mut lookup = Scan::default();
        let mut filters = vec![Filter::new(
            &spec.columns[0],
            Comparison::IsNotNull,
            Value::Null,
        )];
        let all = spec.columns.len();
        let fixed = if spec.kind == IndexKind::GlobalHash {
            all
        } else {
            self.rng.random_range(0..=all)
        };
        for column in &spec.columns[..fixed] {
            let value = self.value(column);
            lookup.equal.push(value.clone());
            filters.push(Filter::new(column, Comparison::Equal, value));
        }
        if let Some(column) = spec.columns.get(fixed) {
            let from = self.value(column);
            let to = self.value(column);
            if let Value::Text(start) = &from
                && self.rng.random_bool(0.5)
            {
                lookup.prefix = Some(from.clone());
                filters.push(Filter::new(
                    column,
                    Comparison::GreaterOrEqual,
                    from.clone(),
                ));
                filters.push(Filter::new(
                    column,
                    Comparison::Less,
                    format!("{start}{}", char::MAX),
                ));
            } else if self.rng.random_bool(0.5) {
                lookup.from.push(from.clone());
                filters.push(Filter::new(column, Comparison::GreaterOrEqual, from));
            }
            if self.rng.random_bool(0.4) {
                lookup.to.push(to.clone());
                filters.push(Filter::new(column, Comparison::Less, to));
            }
        }
        if self.rng.random_bool(0.3) {
            lookup.filters.push(Filter::new(
                "note",
                Comparison::NotEqual,
                self.value("note"),
            ));
            filters.extend(lookup.filters.clone());
        }
        if self.rng.random_bool(0.5) {
            lookup.columns =
                [self.key_names(), spec.columns.clone(), spec.include.clone()].concat();
            lookup.columns.sort_unstable();
            lookup.columns.dedup();
        }
        lookup.reverse = self.rng.random_bool(0.5);
        lookup.page_size = *[Some(1), Some(4), None].choose(&mut self.rng).unwrap();
        lookup.limit = self.rng.random_bool(0.2).then_some(3);
        (lookup, filters)
    }

    async fn compare(&mut self, spec: &IndexSpec, lookup: Scan, filters: Vec<Filter>) {
        let every_column = self
            .table
            .definition()
            .columns()
            .iter()
            .map(|column| column.name.clone())
            .collect();
        let mut rows = self.scan(every_column, filters).await;
        let sorted_by = [spec.columns.clone(), self.key_names()].concat();
        rows.sort_by(|one, other| order(&cells(one, &sorted_by), &cells(other, &sorted_by)));
        if lookup.reverse {
            rows.reverse();
        }
        rows.truncate(lookup.limit.map_or(usize::MAX, |limit| limit as usize));
        let shown = if lookup.columns.is_empty() {
            self.column_names()
        } else {
            lookup.columns.clone()
        };
        let expected: Vec<Vec<Value>> = rows.iter().map(|row| cells(row, &shown)).collect();

        let context = format!("{}: {lookup:?}", spec.name);
        assert_eq!(
            find_values(&self.client, &spec.name, lookup.clone())
                .await
                .unwrap(),
            expected,
            "{context}"
        );
        assert_eq!(
            count_found(&self.client, &spec.name, lookup).await,
            expected.len() as u64,
            "{context}"
        );
        self.found += expected.len();
    }
}

fn cells(row: &Row, columns: &[String]) -> Vec<Value> {
    columns
        .iter()
        .map(|name| row.get(name).unwrap().clone())
        .collect()
}

/// NULL comes first.
fn order(one: &[Value], other: &[Value]) -> Ordering {
    let cells = one.iter().zip(other).map(|(a, b)| {
        a.compare(b)
            .unwrap_or_else(|| b.is_null().cmp(&a.is_null()))
    });
    cells.fold(Ordering::Equal, Ordering::then)
}
