//! Random tables to write to. All have the same columns, and differ in their keys, partitioning,
//! constraints and indexes.
//!
//! A column can fail in one way only, so that a statement's columns decide its kind of error.
//!
//! | Columns | May break |
//! |---|---|
//! | `id`, `g`, `u` | The key, or UNIQUE |
//! | `n`, `w` | A CHECK |
//! | `r`, `v` | NOT NULL, or the length of a `varchar` |
//! | `p` | The range of a decimal |
//! | `a` | Nothing |

use crate::query::oracle::dice::Dice;

const COLUMNS: &str = "id bigint not null default 7, g bigint not null default 1, u bigint, \
                       a bigint default 5, r bigint not null default 0, v varchar(4) default 'v', \
                       p decimal(6,2), w text";

/// The partitioning, and the columns of the key.
const LAYOUTS: [(&str, Option<&str>); 8] = [
    ("hash", Some("id")),
    ("range", Some("id")),
    ("hash:g", Some("g, id")),
    ("round-robin", None),
    ("replicated", Some("id")),
    ("range", Some("g, id")),
    ("hash", Some("id")),
    ("hash", Some("g, id")),
];

/// Each passes if `n` is NULL or from 1 to 3.
const COLUMN_CHECKS: [&str; 7] = [
    "n >= 0",
    "n between -2 and 6",
    "n * 2 - 1 < 10",
    "n in (0, 1, 2, 3, 5, 8)",
    "n not in (4, 7) and n not between -9 and -1",
    "not (n = 4 or n = 5)",
    "n is null or n + 1 <> 5",
];

/// Each passes if `w` is `a` or `ab`. One that names `n` also passes with the values above.
const TABLE_CHECKS: [&str; 5] = [
    "length(w) < 4",
    "w <> 'b' and w <> ''",
    "w in ('a', 'ab', 'aab', 'b')",
    "n < 5 or length(w) < 3",
    "not (w is null and n > 3)",
];

const INDEX_COLUMNS: [&str; 5] = ["a", "a", "n", "v", "p, a"];
const INDEX_KINDS: [&str; 3] = ["local", "global-hash", "global-range"];

/// The ids of a table's first rows go from 1 to this.
pub const FIRST_IDS: usize = 8;

pub struct Table {
    pub name: String,
    /// The columns of the key, as in SQL.
    pub key: Option<&'static str>,
    /// The columns of the UNIQUE constraint.
    pub unique: Option<&'static str>,
    partition: &'static str,
    column_check: &'static str,
    table_check: &'static str,
    /// The columns and the kind of each.
    indexes: Vec<(&'static str, &'static str)>,
}

impl Table {
    /// Consecutive values of `layout` give different keys and partitionings.
    pub fn random(dice: &mut Dice, name: String, layout: usize) -> Self {
        let (partition, key) = LAYOUTS[layout % LAYOUTS.len()];
        let indexes = (0..dice.below(3))
            .map(|_| (dice.one_of(&INDEX_COLUMNS), dice.one_of(&INDEX_KINDS)))
            .collect();
        Self {
            name,
            key,
            unique: dice.one_of(&[None, Some("u"), Some("u"), Some("g, u")]),
            partition,
            column_check: dice.one_of(&COLUMN_CHECKS),
            table_check: dice.one_of(&TABLE_CHECKS),
            indexes,
        }
    }

    /// Where its range is split, if it has one.
    pub fn split_point(&self) -> Option<i64> {
        (self.partition == "range" && self.key == Some("id")).then_some(5)
    }

    fn create_statement(&self) -> String {
        let mut parts = vec![
            COLUMNS.to_owned(),
            format!("n bigint default 1 check ({})", self.column_check),
            format!("check ({})", self.table_check),
        ];
        parts.extend(self.key.map(|key| format!("primary key ({key})")));
        parts.extend(self.unique.map(|columns| format!("unique ({columns})")));
        format!("create table {} ({})", self.name, parts.join(", "))
    }

    /// Inserts those of the first rows that are missing. A table with no key gets them all again.
    pub fn fill_statement(&self) -> String {
        let row = |id: usize| {
            let price = ["1.25", "9999.99", "null", "-20.10"][id % 4];
            let word = ["'a'", "'ab'", "null"][id % 3];
            let group = id % 3;
            format!("({id}, {group}, {id}, {}, {price}, {word})", id % 5)
        };
        let rows: Vec<String> = (1..=FIRST_IDS).map(row).collect();
        format!(
            "insert into {} (id, g, u, a, p, w) values {} on conflict do nothing",
            self.name,
            rows.join(", ")
        )
    }

    pub fn postgres_script(&self) -> Vec<String> {
        vec![self.create_statement(), self.fill_statement()]
    }

    pub fn withy_script(&self) -> Vec<String> {
        let name = &self.name;
        let create = self.create_statement();
        let mut script = vec![format!("{create} with (partition = '{}')", self.partition)];
        for (number, (columns, kind)) in self.indexes.iter().enumerate() {
            script.push(format!(
                "create index {name}_{number} on {name} ({columns}) with (kind = '{kind}')"
            ));
        }
        script.push(self.fill_statement());
        script
    }
}
