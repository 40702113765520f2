//! withy's definitions as PostgreSQL thinks of them: *classes*, which are tables, views and indexes, and
//! constraints. Each has an oid, which is the same on every node.

use std::collections::HashMap;

use sqlparser::keywords::{
    ALL_KEYWORDS, ALL_KEYWORDS_INDEX, RESERVED_FOR_COLUMN_ALIAS, RESERVED_FOR_TABLE_ALIAS,
};
use withy_model::{Column, ColumnDefault, Table};
use withy_node::handle::PlanningSnapshot;
use withy_query::sessions::{default_of, key_name};
use xxhash_rust::xxh3::xxh3_64;

use super::schemas::SCHEMAS;
use crate::types::Ty;

pub(super) const PG_CATALOG: i64 = 11;
pub(super) const PUBLIC: i64 = 2_200;
pub(super) const NAMESPACES: [(i64, &str); 3] = [
    (PG_CATALOG, "pg_catalog"),
    (PUBLIC, "public"),
    (13_000, "information_schema"),
];
pub(crate) const DATABASE: &str = "withy";
/// The one role, which owns everything.
pub(super) const OWNER: &str = "withy";
/// PostgreSQL keeps the oids below this for itself.
const FIRST_OID: i64 = 16_384;

#[derive(Clone)]
pub(super) struct Attribute {
    pub name: String,
    pub ty: Ty,
    pub modifier: i64,
    pub not_null: bool,
    pub default: Option<String>,
    pub is_identity: bool,
}

pub(super) enum Kind {
    Table {
        rows: u64,
        bytes: u64,
        has_index: bool,
        checks: usize,
    },
    View(String),
    Index(Index),
}

pub(super) struct Index {
    pub table: i64,
    /// The numbers of its columns in the table. The included ones come last. An expression has 0.
    pub numbers: Vec<i64>,
    /// One for each 0 of `numbers`, with its text as its name.
    pub expressions: Vec<Attribute>,
    pub condition: Option<String>,
    pub key_count: usize,
    pub is_unique: bool,
    pub is_primary: bool,
    pub is_ready: bool,
}

pub(super) struct Class {
    pub oid: i64,
    pub name: String,
    pub namespace: i64,
    pub attributes: Vec<Attribute>,
    pub kind: Kind,
}

pub(super) struct Constraint {
    pub oid: i64,
    pub name: String,
    pub table: i64,
    /// `p`, `u` or `c`.
    pub letter: &'static str,
    /// 0 for a check.
    pub index: i64,
    pub numbers: Vec<i64>,
    pub definition: String,
}

#[derive(Default)]
pub(super) struct Objects {
    pub classes: Vec<Class>,
    pub constraints: Vec<Constraint>,
    /// The place of each class, and of each constraint.
    places: HashMap<i64, usize>,
}

/// In double quotes, unless PostgreSQL would read it the same without.
pub(super) fn quoted(name: &str) -> String {
    let is_plain = !name.starts_with(|it: char| it.is_ascii_digit())
        && name
            .bytes()
            .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || it == b'_');
    let keyword = ALL_KEYWORDS
        .binary_search(&name.to_uppercase().as_str())
        .map(|it| ALL_KEYWORDS_INDEX[it]);
    let is_reserved = keyword.is_ok_and(|it| {
        RESERVED_FOR_COLUMN_ALIAS.contains(&it) || RESERVED_FOR_TABLE_ALIAS.contains(&it)
    });
    if is_plain && !is_reserved {
        name.to_owned()
    } else {
        format!("\"{}\"", name.replace('"', "\"\""))
    }
}

fn attribute(table: &str, column: &Column) -> Attribute {
    let (ty, modifier) = Ty::of_column(column);
    Attribute {
        name: column.name.clone(),
        ty,
        modifier,
        not_null: column.not_null,
        default: default_of(table, column),
        is_identity: column.default == Some(ColumnDefault::Identity),
    }
}

/// For a table or an index. The next three oids are free for what belongs to it.
fn oid_of(id: withy_model::TableId) -> i64 {
    FIRST_OID + 4 * i64::from(id.0)
}

impl Class {
    /// For an index: its columns, as they stand in a definition.
    fn column_lists(&self, index: &Index) -> String {
        let all =
            Vec::from_iter((0..index.numbers.len()).filter_map(|place| self.column_text(place)));
        match all.split_at(index.key_count.min(all.len())) {
            (keys, []) => format!("({})", keys.join(", ")),
            (keys, included) => format!("({}) INCLUDE ({})", keys.join(", "), included.join(", ")),
        }
    }

    /// The name of a column, or the expression that an index has in its place.
    pub fn column_text(&self, place: usize) -> Option<String> {
        let name = &self.attributes.get(place)?.name;
        Some(match &self.kind {
            Kind::Index(index) if index.numbers[place] == 0 => format!("({name})"),
            _ => quoted(name),
        })
    }
}

impl Objects {
    pub fn of(snapshot: &PlanningSnapshot) -> Self {
        let mut objects = Self::default();
        for schema in SCHEMAS {
            let plain = |(field, _): (crate::types::Field, _)| Attribute {
                name: field.name,
                ty: field.ty,
                modifier: -1,
                not_null: false,
                default: None,
                is_identity: false,
            };
            objects.add_class(Class {
                oid: schema.oid,
                name: schema.name.to_owned(),
                namespace: PG_CATALOG,
                attributes: schema.columns().into_iter().map(plain).collect(),
                kind: Kind::Table {
                    rows: 0,
                    bytes: 0,
                    has_index: false,
                    checks: 0,
                },
            });
        }
        snapshot
            .tables()
            .filter(|it| !it.is_hidden())
            .for_each(|table| objects.add_table(snapshot, table));
        for view in snapshot.views() {
            objects.add_class(Class {
                oid: objects.free_oid(&view.name),
                namespace: PUBLIC,
                attributes: view
                    .columns
                    .iter()
                    .map(|it| attribute(&view.name, it))
                    .collect(),
                name: view.name,
                kind: Kind::View(view.query),
            });
        }
        objects
    }

    /// For what has no id in withy. These lie above the others, and within 31 bits.
    fn free_oid(&self, name: &str) -> i64 {
        let first = (1 << 30) + (xxh3_64(name.as_bytes()) >> 35) as i64;
        (first..)
            .find(|oid| !self.places.contains_key(oid))
            .unwrap_or(first)
    }

    fn add_class(&mut self, class: Class) {
        self.places.insert(class.oid, self.classes.len());
        self.classes.push(class);
    }

    fn add_constraint(&mut self, constraint: Constraint) {
        self.places.insert(constraint.oid, self.constraints.len());
        self.constraints.push(constraint);
    }

    fn add_table(&mut self, snapshot: &PlanningSnapshot, table: &Table) {
        let spec = table.spec();
        let oid = oid_of(table.origin());
        let attributes: Vec<_> = spec
            .columns
            .iter()
            .map(|it| attribute(table.name(), it))
            .collect();
        let numbers_of = |names: &[String]| {
            let number = |name: &String| attributes.iter().position(|it| it.name == *name);
            Vec::from_iter(
                names
                    .iter()
                    .map(|it| number(it).map_or(0, |place| place as i64 + 1)),
            )
        };
        let index = |keys: &[String], included: &[String], is_unique| Index {
            table: oid,
            numbers: [numbers_of(keys), numbers_of(included)].concat(),
            expressions: Vec::new(),
            condition: None,
            key_count: keys.len(),
            is_unique,
            is_primary: false,
            is_ready: true,
        };
        if !table.is_round_robin() {
            let primary = Index {
                is_primary: true,
                ..index(&spec.key, &[], true)
            };
            self.add_index(oid + 1, key_name(table.name()), &attributes, primary);
        }
        for own in table.indexes() {
            let is_ready = snapshot.indexes(table).any(|it| it.id() == own.id());
            let its = own.spec();
            let computed = own
                .term()
                .iter()
                .filter(|it| spec.columns.iter().all(|column| column.name != it.name));
            let described = Index {
                is_ready,
                expressions: computed.map(|it| attribute(table.name(), it)).collect(),
                condition: its.condition.clone(),
                ..index(&its.columns, &its.include, its.unique)
            };
            self.add_index(oid_of(own.id()), its.name.clone(), &attributes, described);
        }
        for check in &spec.checks {
            self.add_constraint(Constraint {
                oid: self.free_oid(&format!("{oid} {}", check.name)),
                name: check.name.clone(),
                table: oid,
                letter: "c",
                index: 0,
                numbers: Vec::new(),
                definition: format!("CHECK ({})", check.expression),
            });
        }
        let size = snapshot.size(table.id());
        let has_index = !table.is_round_robin() || !table.indexes().is_empty();
        self.add_class(Class {
            oid,
            name: table.name().to_owned(),
            namespace: PUBLIC,
            attributes,
            kind: Kind::Table {
                rows: size.rows,
                bytes: size.bytes,
                has_index,
                checks: spec.checks.len(),
            },
        });
    }

    /// A unique index on plain columns is a constraint too.
    fn add_index(&mut self, oid: i64, name: String, of_table: &[Attribute], index: Index) {
        let mut expressions = index.expressions.iter();
        let column = |&number: &i64| {
            let own = if number == 0 {
                expressions.next()
            } else {
                of_table.get(number as usize - 1)
            };
            Some(Attribute {
                default: None,
                not_null: false,
                is_identity: false,
                ..own?.clone()
            })
        };
        let attributes = index.numbers.iter().filter_map(column).collect();
        let class = Class {
            oid,
            name,
            namespace: PUBLIC,
            attributes,
            kind: Kind::Index(index),
        };
        if let Kind::Index(
            index @ Index {
                is_unique: true,
                condition: None,
                ..
            },
        ) = &class.kind
            && index.expressions.is_empty()
        {
            let (letter, words) = if index.is_primary {
                ("p", "PRIMARY KEY")
            } else {
                ("u", "UNIQUE")
            };
            self.add_constraint(Constraint {
                oid: oid + 1,
                name: class.name.clone(),
                table: index.table,
                letter,
                index: oid,
                numbers: index.numbers[..index.key_count].to_vec(),
                definition: format!("{words} {}", class.column_lists(index)),
            });
        }
        self.add_class(class);
    }

    pub fn class(&self, oid: i64) -> Option<&Class> {
        self.classes
            .get(*self.places.get(&oid)?)
            .filter(|it| it.oid == oid)
    }

    pub fn constraint(&self, oid: i64) -> Option<&Constraint> {
        self.constraints
            .get(*self.places.get(&oid)?)
            .filter(|it| it.oid == oid)
    }

    /// `name` is as in a statement, and so in any letter case, perhaps with quotes and a schema.
    pub fn class_named(&self, name: &str) -> Option<&Class> {
        let in_schema = |&(oid, schema): &(i64, &str)| {
            let rest = name.trim_start_matches('"').strip_prefix(schema)?;
            Some((Some(oid), rest.trim_start_matches('"').strip_prefix('.')?))
        };
        let (namespace, name) = NAMESPACES
            .iter()
            .find_map(in_schema)
            .unwrap_or((None, name));
        let inner = name.strip_prefix('"').and_then(|it| it.strip_suffix('"'));
        let name = inner
            .map_or_else(|| name.to_owned(), |it| it.replace("\"\"", "\""))
            .to_lowercase();
        self.classes.iter().find(|it| {
            it.name.to_lowercase() == name && namespace.is_none_or(|oid| oid == it.namespace)
        })
    }

    /// PostgreSQL's nearest index is a B-tree, whatever its kind in withy.
    pub fn index_definition(&self, class: &Class) -> Option<String> {
        let Kind::Index(index) = &class.kind else {
            return None;
        };
        let unique = if index.is_unique { "UNIQUE " } else { "" };
        let [name, table] = [class, self.class(index.table)?].map(|it| quoted(&it.name));
        Some(format!(
            "CREATE {unique}INDEX {name} ON public.{table} USING btree {}{}",
            class.column_lists(index),
            index
                .condition
                .as_ref()
                .map_or(String::new(), |it| format!(" WHERE ({it})"))
        ))
    }
}
