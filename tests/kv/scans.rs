//! Random scans return what a sorted map would, under every partitioning.

use std::collections::BTreeMap;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use withy_client::{
    Comparison, Condition, Filter, Partitioning, Reason, Row, Scan, TableClient, Value, Write,
};

use crate::harness::{
    Setup, assert_refused, create_table, on_both_engines, put_all, scan_values, seeded_rng,
};

on_both_engines!(random_scans_equal_a_sorted_map, odd_keys_have_one_order);

const COLUMNS: [&str; 4] = ["region", "day", "tag", "score"];
/// Some are the start of others.
const WORDS: [&str; 7] = ["", "a", "a\0", "ab", "abc", "b", "é"];
const WRITES: usize = 250;
const SCANS: usize = 40;

/// A value of the key, in an order that owes nothing to the product's encoding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Int(i64),
    Text(&'static str),
}

/// Scores by region, day and tag.
type Model = BTreeMap<Vec<Part>, Option<i64>>;

#[derive(Debug, Default)]
struct Query {
    equal: Vec<Part>,
    prefix: Option<&'static str>,
    from: Vec<Part>,
    to: Vec<Part>,
    /// Tests of the score.
    filters: Vec<(Comparison, i64)>,
    /// Positions in [`COLUMNS`].
    columns: Vec<usize>,
    reverse: bool,
    unordered: bool,
    limit: Option<usize>,
    page_size: u32,
}

fn values_of(parts: &[Part]) -> Vec<Value> {
    let value = |part: &Part| match *part {
        Part::Int(int) => Value::Int(int),
        Part::Text(text) => Value::from(text),
    };
    parts.iter().map(value).collect()
}

fn row_of(key: &[Part], score: Option<i64>) -> Row {
    COLUMNS
        .into_iter()
        .zip(values_of(key).into_iter().chain([Value::from(score)]))
        .collect()
}

fn random_key(rng: &mut StdRng) -> Vec<Part> {
    let region = *WORDS.choose(rng).unwrap();
    let tag = *WORDS.choose(rng).unwrap();
    vec![
        Part::Text(region),
        Part::Int(rng.random_range(-2..=2)),
        Part::Text(tag),
    ]
}

/// Values for some of the key's columns after the first `fixed`, or none.
fn random_bound(rng: &mut StdRng, fixed: usize) -> Vec<Part> {
    let end = if rng.random_bool(0.4) {
        rng.random_range(fixed..=3)
    } else {
        fixed
    };
    random_key(rng)[fixed..end].to_vec()
}

impl Query {
    fn random(rng: &mut StdRng, has_key: bool) -> Self {
        use Comparison::*;
        let mut query = Self {
            unordered: true,
            page_size: *[1, 2, 7, 5_000].choose(rng).unwrap(),
            ..Self::default()
        };
        if has_key {
            let fixed: usize = *[0, 0, 0, 1, 1, 2, 3].choose(rng).unwrap();
            query.equal = random_key(rng)[..fixed].to_vec();
            if matches!(fixed, 0 | 2) && rng.random_bool(0.3) {
                query.prefix = WORDS.choose(rng).copied();
            }
            query.from = random_bound(rng, fixed);
            query.to = random_bound(rng, fixed);
            query.unordered = rng.random_bool(0.25);
            query.reverse = !query.unordered && rng.random_bool(0.5);
        }
        let comparisons = [
            Equal,
            NotEqual,
            Less,
            LessOrEqual,
            Greater,
            GreaterOrEqual,
            IsNull,
            IsNotNull,
        ];
        while rng.random_bool(0.3) {
            query
                .filters
                .push((*comparisons.choose(rng).unwrap(), rng.random_range(0..10)));
        }
        if rng.random_bool(0.4) {
            query.columns = (0..COLUMNS.len()).collect();
            query.columns.shuffle(rng);
            query.columns.truncate(rng.random_range(1..=COLUMNS.len()));
        }
        query.limit = rng.random_bool(0.3).then(|| rng.random_range(0..20));
        query
    }

    fn scan(&self) -> Scan {
        let mut scan = Scan::default();
        scan.equal = values_of(&self.equal);
        scan.prefix = self.prefix.map(Value::from);
        scan.from = values_of(&self.from);
        scan.to = values_of(&self.to);
        scan.filters = self
            .filters
            .iter()
            .map(|&(comparison, bound)| Filter::new("score", comparison, bound))
            .collect();
        scan.columns = self
            .columns
            .iter()
            .map(|&position| COLUMNS[position].to_owned())
            .collect();
        scan.reverse = self.reverse;
        scan.unordered = self.unordered;
        scan.limit = self.limit.map(|rows| rows as u64);
        scan.page_size = Some(self.page_size);
        scan
    }

    fn matches(&self, key: &[Part], score: Option<i64>) -> bool {
        let Some(rest) = key.strip_prefix(self.equal.as_slice()) else {
            return false;
        };
        let passes = |&(comparison, bound): &(Comparison, i64)| match (comparison, score) {
            (Comparison::IsNull, _) => score.is_none(),
            (_, None) => false,
            (Comparison::IsNotNull, Some(_)) => true,
            (Comparison::Equal, Some(score)) => score == bound,
            (Comparison::NotEqual, Some(score)) => score != bound,
            (Comparison::Less, Some(score)) => score < bound,
            (Comparison::LessOrEqual, Some(score)) => score <= bound,
            (Comparison::Greater, Some(score)) => score > bound,
            (Comparison::GreaterOrEqual, Some(score)) => score >= bound,
        };
        self.prefix
            .is_none_or(|prefix| matches!(rest[0], Part::Text(text) if text.starts_with(prefix)))
            && rest >= self.from.as_slice()
            && (self.to.is_empty() || rest < self.to.as_slice())
            && self.filters.iter().all(passes)
    }

    /// The rows that the scan would return if it had no limit.
    fn answer(&self, model: &Model) -> Vec<Vec<Value>> {
        let mut rows = Vec::new();
        for (key, &score) in model {
            if self.matches(key, score) {
                let row = row_of(key, score).into_values();
                let picked: Vec<Value> = self
                    .columns
                    .iter()
                    .map(|&position| row[position].clone())
                    .collect();
                rows.push(if picked.is_empty() { row } else { picked });
            }
        }
        if self.reverse {
            rows.reverse();
        }
        rows
    }

    async fn check(&self, table: &TableClient, model: &Model) {
        let context = format!("{self:?} on {}", table.definition().partitioning());
        let mut expected = self.answer(model);
        let count = expected.len().min(self.limit.unwrap_or(usize::MAX));
        assert_eq!(
            table.count(self.scan()).await.unwrap(),
            count as u64,
            "{context}"
        );
        let found = scan_values(table, self.scan()).await;
        if self.unordered {
            assert_eq!(found.len(), count, "{context}");
            for row in found {
                let place = expected.iter().position(|it| *it == row);
                expected.swap_remove(
                    place.unwrap_or_else(|| panic!("{row:?} is one too many for {context}")),
                );
            }
        } else {
            expected.truncate(count);
            assert_eq!(found, expected, "{context}");
        }
    }
}

/// Puts, overwrites and deletes, with the rows that they leave.
fn random_history(rng: &mut StdRng) -> (Vec<Write>, Model) {
    let mut writes = Vec::new();
    let mut model = Model::new();
    for _ in 0..WRITES {
        let key = random_key(rng);
        if rng.random_bool(0.25) {
            writes.push(Write::Delete(values_of(&key), Condition::default()));
            model.remove(&key);
        } else {
            let score: Option<i64> = rng.random_bool(0.8).then(|| rng.random_range(0..10));
            writes.push(Write::Put(row_of(&key, score), Condition::default()));
            model.insert(key, score);
        }
    }
    (writes, model)
}

async fn random_scans_equal_a_sorted_map(engine: &str) {
    let mut rng = seeded_rng();
    let cluster = Setup::nodes(3)
        .engine(engine)
        .flag("--partitions", "16")
        .start()
        .await;
    let client = cluster.client().await;
    let columns = "region text, day int, tag text, score int";
    for (name, partitioning) in [
        ("hashed", Partitioning::Hash(Vec::new())),
        ("by_region", Partitioning::Hash(vec!["region".to_owned()])),
        (
            "by_day",
            Partitioning::Hash(vec!["region".to_owned(), "day".to_owned()]),
        ),
        (
            "ranged",
            Partitioning::Range(["a", "aa", "ab", "b", "c", "d"].map(Value::from).to_vec()),
        ),
        ("everywhere", Partitioning::Replicated),
        ("dealt", Partitioning::RoundRobin),
    ] {
        let has_key = partitioning != Partitioning::RoundRobin;
        let table = create_table(
            &client,
            name,
            columns,
            &COLUMNS[..if has_key { 3 } else { 0 }],
            partitioning,
        )
        .await;
        let (writes, model) = random_history(&mut rng);
        if has_key {
            assert!(table.batch_write(writes).await.iter().all(Result::is_ok));
        } else {
            put_all(&table, model.iter().map(|(key, score)| row_of(key, *score))).await;
        }
        for _ in 0..SCANS {
            Query::random(&mut rng, has_key).check(&table, &model).await;
        }
    }
}

async fn odd_keys_have_one_order(engine: &str) {
    let cluster = Setup::nodes(1).engine(engine).start().await;
    let client = cluster.client().await;
    let floats = [
        f64::NEG_INFINITY,
        f64::MIN,
        -1.5,
        -5e-324,
        0.0,
        5e-324,
        1.5,
        f64::MAX,
        f64::INFINITY,
        f64::NAN,
    ];
    let bytes: [&[u8]; 7] = [&[], &[0], &[0, 0], &[0, 255], &[1], &[255], &[255, 255]];
    let ascending = [
        ("float", floats.map(Value::Float).to_vec()),
        (
            "int",
            [i64::MIN, -256, -1, 0, 1, 255, 256, i64::MAX]
                .map(Value::Int)
                .to_vec(),
        ),
        (
            "text",
            [
                "",
                "\0",
                "\0\0",
                "\0a",
                "a",
                "a\0",
                "a\0b",
                "a\u{1}",
                "\u{10ffff}",
            ]
            .map(Value::from)
            .to_vec(),
        ),
        ("bytes", bytes.map(Value::from).to_vec()),
        (
            "decimal(5,2)",
            ["-999.99", "-1.00", "-0.01", "0.00", "0.01", "999.99"]
                .map(Value::from)
                .to_vec(),
        ),
        (
            "date",
            ["0001-01-01", "1969-12-31", "1970-01-01", "9999-12-31"]
                .map(Value::from)
                .to_vec(),
        ),
    ];
    for (ty, keys) in ascending {
        // As text, NaN equals itself.
        let spelled: Vec<String> = keys.iter().map(Value::to_string).collect();
        let middle = keys.len() / 2;
        for partitioning in [
            Partitioning::Hash(Vec::new()),
            Partitioning::Range(vec![keys[middle].clone()]),
        ] {
            let name = format!("{ty} by {partitioning}");
            let table =
                create_table(&client, &name, &format!("id {ty}"), &["id"], partitioning).await;
            put_all(
                &table,
                keys.iter()
                    .rev()
                    .map(|key| Row::from([("id", key.clone())])),
            )
            .await;

            assert_eq!(
                spelled_keys(&table, Scan::default()).await,
                spelled,
                "{name}"
            );
            let upper = Scan::default().from(keys[middle].clone());
            assert_eq!(
                spelled_keys(&table, upper).await,
                &spelled[middle..],
                "{name}"
            );
            let lower =
                Scan::default().filter(Filter::new("id", Comparison::Less, keys[middle].clone()));
            assert_eq!(
                spelled_keys(&table, lower).await,
                &spelled[..middle],
                "{name}"
            );
            let mut backwards = Scan::default();
            backwards.reverse = true;
            backwards.page_size = Some(1);
            assert!(
                spelled_keys(&table, backwards)
                    .await
                    .iter()
                    .eq(spelled.iter().rev()),
                "{name}"
            );

            if ty == "float" {
                for twin in [-0.0, -f64::NAN, f64::from_bits(f64::NAN.to_bits() + 1)] {
                    let again = table
                        .put(Row::from([("id", Value::Float(twin))]), Condition::absent())
                        .await;
                    assert_refused(again, Reason::ConditionFailed, "");
                }
            }
        }
    }
}

async fn spelled_keys(table: &TableClient, scan: Scan) -> Vec<String> {
    scan_values(table, scan)
        .await
        .iter()
        .map(|row| row[0].to_string())
        .collect()
}
