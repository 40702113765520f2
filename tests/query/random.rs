//! Random joins give what plain DataFusion does, whatever the types, layouts and strategy.

use std::collections::HashSet;

use rand::Rng;
use rand::rngs::StdRng;
use uuid::Uuid;
use withy_client::Strategy::{Broadcast, Colocated, Lookup};
use withy_client::{
    Client, Column, Comparison, Decimal, Filter, IndexKind, IndexSpec, Join, JoinType,
    Partitioning, Row, TableSpec, Type, Value,
};

use super::answer::{Query, line};
use super::case::{Case, Mismatches, STRATEGIES};
use super::layouts::hashed;
use super::reference::Reference;
use crate::harness::{Setup, build_index, put_all, seeded_rng};

const CENTS: Type = Type::Decimal {
    precision: 12,
    scale: 2,
};
const FINE: Type = Type::Decimal {
    precision: 20,
    scale: 5,
};

/// The types of a join column on the left and on the right. Each comes first in two pairs of
/// tables.
const TYPES: [[Type; 2]; 13] = [
    [Type::Bool; 2],
    [Type::Int; 2],
    [Type::Float; 2],
    [CENTS; 2],
    [Type::Text; 2],
    [Type::Bytes; 2],
    [Type::Date; 2],
    [Type::Timestamp; 2],
    [Type::Uuid; 2],
    [Type::Int, CENTS],
    [CENTS, Type::Float],
    [Type::Float, Type::Int],
    [FINE, CENTS],
];

const JOIN_TYPES: [(JoinType, &str); 6] = [
    (JoinType::Inner, "inner"),
    (JoinType::Left, "left"),
    (JoinType::Right, "right"),
    (JoinType::Full, "full"),
    (JoinType::Semi, "left semi"),
    (JoinType::Anti, "left anti"),
];

/// Values are made from the numbers from its negative up to it.
const SPAN: i64 = 12;
const JOIN_COLUMNS: [&str; 2] = ["a", "b"];

/// Where a table's join columns stand in its key. Those outside the key hold NULLs too.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Layout {
    HashedAsKey,
    HashedAsPrefix,
    HashedOnFirst,
    HashedOnId,
    Indexed,
    RangedAsKey,
    RangedOnId,
    RoundRobin,
    Replicated,
}

use Layout::*;

const LAYOUTS: [Layout; 9] = [
    HashedAsKey,
    HashedAsPrefix,
    HashedOnFirst,
    HashedOnId,
    Indexed,
    RangedAsKey,
    RangedOnId,
    RoundRobin,
    Replicated,
];

/// A table with the columns `id` and `size`, and then its join columns.
struct Side {
    name: String,
    layout: Layout,
    types: Vec<Type>,
    rows: Vec<Vec<Value>>,
}

#[tokio::test]
async fn random_joins_equal_plain_datafusion() {
    let mut rng = seeded_rng();
    let cluster = Setup::nodes(4).start().await;
    let client = cluster.client().await;
    let reference = Reference::new();
    // Lists are walked from a random start, so that each run meets every entry, and runs differ in
    // what meets what.
    let start = rng.random_range(0..LAYOUTS.len() * JOIN_TYPES.len());
    let pairs: Vec<[Side; 2]> = (0..2 * TYPES.len())
        .map(|number| make_pair(&mut rng, number, start))
        .collect();
    for side in pairs.iter().flatten() {
        side.load(&client).await;
        reference.add_rows(&side.name, &side.columns(), &side.rows);
    }
    cluster.rebalance().await;

    let mut mismatches = Mismatches::default();
    for (number, [left, right]) in pairs.iter().enumerate() {
        mismatches.setting = format!("{} with {},", left.describe(), right.describe());
        for join_type in [
            (start + number) % JOIN_TYPES.len(),
            rng.random_range(0..JOIN_TYPES.len()),
        ] {
            let case = make_case(&mut rng, &reference, [left, right], JOIN_TYPES[join_type]).await;
            mismatches.check(&client, &case, &STRATEGIES).await;
        }
    }
}

fn make_pair(rng: &mut StdRng, number: usize, start: usize) -> [Side; 2] {
    let mut types = vec![TYPES[number % TYPES.len()]];
    if rng.random_bool(0.35) {
        types.push(TYPES[rng.random_range(0..TYPES.len())]);
    }
    if rng.random_bool(0.5) {
        types.iter_mut().for_each(|pair| pair.reverse());
    }
    let walked = LAYOUTS[(start + number) % LAYOUTS.len()];
    // The first three layouts can join in place, so they get more than their share.
    let choices = if rng.random_bool(0.4) {
        3
    } else {
        LAYOUTS.len()
    };
    let mut layouts = [walked, LAYOUTS[rng.random_range(0..choices)]];
    if rng.random_bool(0.5) {
        layouts.reverse();
    }
    [0, 1].map(|side| {
        let is_empty = (start + number) % 8 == side;
        let count = if is_empty {
            0
        } else {
            [3, 40, 150][rng.random_range(0..3usize)]
        };
        Side {
            name: format!("{}{number}", ["l", "r"][side]),
            layout: layouts[side],
            types: types.iter().map(|pair| pair[side]).collect(),
            rows: make_rows(rng, count, layouts[side], &types, side),
        }
    })
}

fn make_rows(
    rng: &mut StdRng,
    count: i64,
    layout: Layout,
    types: &[[Type; 2]],
    side: usize,
) -> Vec<Vec<Value>> {
    let is_in_key = matches!(
        layout,
        HashedAsKey | HashedAsPrefix | HashedOnFirst | RangedAsKey
    );
    let null_share = if is_in_key {
        0.0
    } else {
        [0.0, 0.1, 0.6][rng.random_range(0..3usize)]
    };
    let hot_share = if rng.random_bool(0.3) { 0.5 } else { 0.0 };
    let mut rows = Vec::new();
    let mut keys = HashSet::new();
    for id in 0..count {
        let mut row = vec![Value::Int(id), Value::Int(rng.random_range(0..10))];
        // A second column has few values, or next to nothing would match.
        for (pair, span) in types.iter().zip([SPAN, 1]) {
            let number = if rng.random_bool(hot_share) {
                0
            } else {
                rng.random_range(-span..=span)
            };
            let is_null = rng.random_bool(null_share);
            row.push(if is_null {
                Value::Null
            } else {
                make_value(pair[side], number, pair[0] == pair[1])
            });
        }
        if keys.insert(line(&row[2..])) || !matches!(layout, HashedAsKey | RangedAsKey) {
            rows.push(row);
        }
    }
    rows
}

/// Only a column that meets its own type gets the values that other types lack.
fn make_value(ty: Type, number: i64, has_extremes: bool) -> Value {
    let is_extreme = has_extremes && number.abs() == SPAN;
    match ty {
        Type::Bool => Value::Bool(number > 0),
        Type::Int if is_extreme => Value::Int(if number < 0 { i64::MIN } else { i64::MAX }),
        Type::Int => Value::Int(number),
        Type::Float if is_extreme => Value::Float(if number < 0 {
            f64::NEG_INFINITY
        } else {
            f64::NAN
        }),
        Type::Float if number == -1 => Value::Float(-0.0),
        Type::Float => Value::Float(number as f64 / 2.0),
        Type::Decimal { scale, .. } => Value::Decimal(Decimal {
            units: i128::from(number) * 10i128.pow(u32::from(scale)) / 2,
            scale,
        }),
        Type::Text | Type::Json => Value::Text(
            (if number < 0 { "é\0" } else { "ab" }).repeat(number.unsigned_abs() as usize),
        ),
        Type::Bytes => Value::Bytes(vec![
            if number < 0 { 0 } else { 255 };
            number.unsigned_abs() as usize
        ]),
        Type::Date => Value::Date(number as i32 * 4_001),
        Type::Timestamp => Value::Timestamp(number * 100_000_000_000_001),
        Type::Uuid => Value::Uuid(Uuid::from_u128(
            (number as u128).wrapping_mul(u128::MAX / 29),
        )),
    }
}

impl Side {
    fn join_columns(&self) -> &'static [&'static str] {
        let all: &'static [&'static str] = &JOIN_COLUMNS;
        &all[..self.types.len()]
    }

    fn columns(&self) -> Vec<Column> {
        let joined = self
            .join_columns()
            .iter()
            .zip(&self.types)
            .map(|(&name, &ty)| Column::new(name, ty));
        [Column::new("id", Type::Int), Column::new("size", Type::Int)]
            .into_iter()
            .chain(joined)
            .collect()
    }

    fn describe(&self) -> String {
        format!(
            "{} ({:?}, {:?}, {} rows)",
            self.name,
            self.layout,
            self.types,
            self.rows.len()
        )
    }

    async fn load(&self, client: &Client) {
        let joined = self.join_columns();
        let columns = self.columns();
        let with_id = [joined, &["id"][..]].concat();
        let cuts = |ty: Type| {
            Partitioning::Range(vec![make_value(ty, 2, false), make_value(ty, 9, false)])
        };
        let (key, partitioning) = match self.layout {
            HashedAsKey => (joined.to_vec(), hashed(&[])),
            HashedAsPrefix => (with_id, hashed(joined)),
            HashedOnFirst => (with_id, hashed(&["a"])),
            HashedOnId | Indexed => (vec!["id"], hashed(&[])),
            RangedAsKey => (joined.to_vec(), cuts(self.types[0])),
            RangedOnId => (vec!["id"], cuts(Type::Int)),
            RoundRobin => (Vec::new(), Partitioning::RoundRobin),
            Replicated => (vec!["id"], Partitioning::Replicated),
        };
        let spec = TableSpec::new(&self.name, columns.clone(), &key).partitioned(partitioning);
        let table = client.create_table(spec).await.unwrap();
        let named = |row: &Vec<Value>| {
            columns
                .iter()
                .map(|it| it.name.clone())
                .zip(row.clone())
                .collect::<Row>()
        };
        put_all(&table, self.rows.iter().map(named)).await;
        if self.layout == Indexed {
            let kind = if self.rows.len() > 100 {
                IndexKind::GlobalRange
            } else {
                IndexKind::GlobalHash
            };
            let index = format!("{}_joined", self.name);
            let table = self.name.as_str();
            build_index(client, IndexSpec::new(index, table, joined, kind))
                .await
                .unwrap();
        }
    }

    /// How many of its join columns decide its hash partition.
    fn hashed_columns(&self) -> Option<usize> {
        match self.layout {
            HashedAsKey | HashedAsPrefix => Some(self.types.len()),
            HashedOnFirst => Some(1),
            _ => None,
        }
    }

    fn can_be_looked_up(&self) -> bool {
        self.hashed_columns().is_some() || matches!(self.layout, Indexed | RangedAsKey)
    }
}

async fn make_case(
    rng: &mut StdRng,
    reference: &Reference,
    [left, right]: [&Side; 2],
    (join_type, words): (JoinType, &str),
) -> Case {
    let shown = if matches!(join_type, JoinType::Semi | JoinType::Anti) {
        vec![left]
    } else {
        vec![left, right]
    };
    let columns: Vec<String> = shown
        .iter()
        .flat_map(|side| ["id", "a"].map(|it| format!("{}.{it}", side.name)))
        .collect();
    let l = left.name.as_str();
    let r = right.name.as_str();
    let mut join = Join::new(l, r)
        .join_type(join_type)
        .columns(columns.clone());
    join = left
        .join_columns()
        .iter()
        .fold(join, |join, &name| join.on(name, name));

    let selected: Vec<String> = columns
        .iter()
        .enumerate()
        .map(|(place, name)| format!("{name} as c{place}"))
        .collect();
    let on: Vec<String> = left
        .join_columns()
        .iter()
        .map(|name| format!("{l}.{name} = {r}.{name}"))
        .collect();
    let mut statement = format!(
        "select {} from {l} {words} join {r} on {}",
        selected.join(", "),
        on.join(" and ")
    );
    if rng.random_bool(0.3) {
        let column = format!("{}.size", shown[rng.random_range(0..shown.len())].name);
        statement.push_str(&format!(" where {column} < 7"));
        join = join.filter(Filter::new(column, Comparison::Less, 7));
    }
    let expected = reference.lines(&statement).await;
    let query = if rng.random_bool(0.5) {
        Query::from(join)
    } else {
        Query::from(statement)
    };

    // A side whose unmatched rows are not kept can be sent to every node, or be looked up.
    let is_left_free = matches!(join_type, JoinType::Inner | JoinType::Right);
    let is_right_free = !matches!(join_type, JoinType::Right | JoinType::Full);
    let has_free = |is_fit: fn(&Side) -> bool| {
        (is_left_free && is_fit(left)) || (is_right_free && is_fit(right))
    };
    let are_alike = left.types == right.types;
    let are_together = are_alike
        && left.hashed_columns().is_some()
        && left.hashed_columns() == right.hashed_columns();
    let applies = [
        (
            Colocated,
            are_together || has_free(|side| side.layout == Replicated),
        ),
        (Broadcast, has_free(|_| true)),
        (Lookup, are_alike && has_free(Side::can_be_looked_up)),
    ];
    let optional: Vec<_> = applies
        .into_iter()
        .filter(|(_, applies)| !applies)
        .map(|(strategy, _)| strategy)
        .collect();
    Case::new(query, expected).perhaps_refusing(&optional)
}
