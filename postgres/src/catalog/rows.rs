//! The rows of the catalog's tables.

use super::Facts;
use super::objects::{Class, DATABASE, Kind, NAMESPACES, OWNER, PUBLIC};
use super::schemas::Schema;
use super::values::{Row, Val};
use crate::types::{Base, Ty};

const HEAP: i64 = 2;
const BTREE: i64 = 403;

/// The columns of a row that differ from their defaults.
type Cells = Vec<(&'static str, Val)>;

macro_rules! cells {
    ($($name:ident: $value:expr),* $(,)?) => { vec![$((stringify!($name), Val::from($value))),*] };
}

fn class_cells(class: &Class) -> Cells {
    let mut cells = cells![oid: class.oid, relname: &*class.name, relnamespace: class.namespace, relnatts: class.attributes.len()];
    cells.extend(match class.kind {
        Kind::Table { rows, has_index, checks, .. } => {
            cells![relkind: "r", relam: HEAP, reltuples: rows as i64, relhasindex: has_index, relchecks: checks]
        }
        Kind::View(_) => cells![relkind: "v", relreplident: "n"],
        Kind::Index(_) => cells![relkind: "i", relam: BTREE, relreplident: "n"],
    });
    cells
}

fn attribute_cells(class: &Class) -> impl Iterator<Item = Cells> {
    (1_i64..).zip(&class.attributes).map(|(number, it)| {
        cells![
            attrelid: class.oid, attname: &*it.name, atttypid: i64::from(it.ty.oid()), attlen: i64::from(it.ty.size()),
            attnum: number, atttypmod: it.modifier, attnotnull: it.not_null, atthasdef: it.default.is_some(),
            attidentity: if it.is_identity { "d" } else { "" },
        ]
    })
}

fn default_cells(class: &Class) -> impl Iterator<Item = Cells> {
    let numbered = (1_i64..).zip(&class.attributes);
    numbered.filter_map(|(number, it)| {
        Some(cells![adrelid: class.oid, adnum: number, adbin: it.default.as_deref()?])
    })
}

fn index_cells(class: &Class) -> Option<Cells> {
    let Kind::Index(index) = &class.kind else {
        return None;
    };
    let zeros = &vec![0; index.key_count][..];
    Some(cells![
        indexrelid: class.oid, indrelid: index.table, indnatts: index.numbers.len(), indnkeyatts: index.key_count,
        indisunique: index.is_unique, indisprimary: index.is_primary, indisvalid: index.is_ready,
        indkey: &index.numbers[..], indcollation: zeros, indclass: zeros, indoption: zeros,
        indexprs: Some(Vec::from_iter(index.expressions.iter().map(|it| &*it.name)).join(", ")).filter(|it| !it.is_empty()),
        indpred: index.condition.as_ref().map(|it| format!("({it})")),
    ])
}

fn type_cells(ty: Ty) -> Cells {
    let facts = ty.base.facts();
    let mut cells = cells![oid: i64::from(ty.oid()), typlen: i64::from(ty.size()), typbyval: (1..=8).contains(&ty.size())];
    cells.extend(match ty.is_array {
        true => cells![typname: format!("_{}", facts.name), typcategory: "A", typelem: i64::from(facts.oid), typinput: "array_in"],
        false => cells![
            typname: facts.name, typcategory: facts.category, typarray: i64::from(facts.array_oid), typinput: format!("{}in", facts.name),
            typtype: if matches!(ty.base, Base::Record | Base::Unknown) { "p" } else { "b" },
        ],
    });
    cells
}

/// The row of a class in `pg_tables`, `pg_views` or `pg_indexes`, if it belongs in `table`.
fn summary_cells(table: &str, class: &Class, facts: &Facts) -> Option<Cells> {
    let mut cells = match (table, &class.kind) {
        ("pg_tables", &Kind::Table { has_index, .. }) => {
            cells![tablename: &*class.name, tableowner: OWNER, hasindexes: has_index]
        }
        ("pg_views", Kind::View(query)) => {
            cells![viewname: &*class.name, viewowner: OWNER, definition: &**query]
        }
        ("pg_indexes", Kind::Index(index)) => cells![
            tablename: &*facts.objects.class(index.table)?.name, indexname: &*class.name,
            indexdef: facts.objects.index_definition(class)?,
        ],
        _ => return None,
    };
    cells.extend(cells![schemaname: NAMESPACES.iter().find(|it| it.0 == class.namespace)?.1]);
    Some(cells)
}

fn cells_of(table: &str, facts: &Facts) -> Vec<Cells> {
    let classes = facts.objects.classes.iter();
    let caller = facts.caller.borrow();
    match table {
        "pg_am" => vec![cells![oid: HEAP, amname: "heap", amtype: "t"], cells![oid: BTREE, amname: "btree", amtype: "i"]],
        "pg_attrdef" => classes.flat_map(default_cells).collect(),
        "pg_attribute" => classes.flat_map(attribute_cells).collect(),
        "pg_class" => classes.map(class_cells).collect(),
        "pg_constraint" => Vec::from_iter(facts.objects.constraints.iter().map(|it| {
            let key = (!it.numbers.is_empty()).then_some(&it.numbers[..]);
            cells![oid: it.oid, conname: &*it.name, connamespace: PUBLIC, contype: it.letter, conrelid: it.table, conindid: it.index, conkey: key]
        })),
        "pg_database" => vec![cells![oid: 5_i64, datname: DATABASE]],
        "pg_index" => classes.filter_map(index_cells).collect(),
        "pg_indexes" | "pg_tables" | "pg_views" => classes.filter_map(|it| summary_cells(table, it, facts)).collect(),
        "pg_namespace" => NAMESPACES.map(|(oid, name)| cells![oid: oid, nspname: name]).into(),
        "pg_roles" => vec![cells![oid: 10_i64, rolname: OWNER, rolsuper: caller.is_admin]],
        "pg_settings" => caller.settings.all().map(|(name, value)| cells![name: name, setting: value]).collect(),
        "pg_type" => Ty::all().map(type_cells).collect(),
        _ => Vec::new(),
    }
}

pub(super) fn rows_of(schema: &Schema, facts: &Facts) -> Vec<Row> {
    let (fields, defaults): (Vec<_>, Vec<_>) = schema.columns().into_iter().unzip();
    let row = |cells: Cells| {
        let mut row = defaults.clone();
        for (name, value) in cells {
            let place = fields.iter().position(|it| it.name == name);
            row[place.expect("a row has only its table's columns")] = value;
        }
        row.into()
    };
    cells_of(schema.name, facts).into_iter().map(row).collect()
}
