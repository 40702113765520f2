//! The columns and rows of each view. The generated `_id` of a round-robin table is in none of
//! them.

use withy_model::Type::{self, Int, Text};
use withy_model::{Column, ColumnDefault, Table, Value, limits};
use withy_node::handle::PlanningSnapshot;

use super::spelling::{default_of, is_nullable, key_name, short_type_name, type_name};
use super::{INFORMATION_SCHEMA, view_names};
use crate::plan::{CATALOG, SCHEMA};

type Row = Vec<Value>;

#[derive(Debug)]
pub(super) struct View {
    pub name: &'static str,
    pub columns: &'static [(&'static str, Type)],
    /// Makes the rows, each with a value for every column.
    pub rows: fn(&PlanningSnapshot) -> Vec<Row>,
}

pub(super) static VIEWS: [View; 6] = [
    View {
        name: "schemata",
        columns: &[
            ("catalog_name", Text),
            ("schema_name", Text),
            ("schema_owner", Text),
            ("default_character_set_catalog", Text),
            ("default_character_set_schema", Text),
            ("default_character_set_name", Text),
            ("sql_path", Text),
        ],
        rows: schemata,
    },
    View {
        name: "tables",
        columns: &[
            ("table_catalog", Text),
            ("table_schema", Text),
            ("table_name", Text),
            ("table_type", Text),
        ],
        rows: tables,
    },
    View {
        name: "columns",
        columns: &[
            ("table_catalog", Text),
            ("table_schema", Text),
            ("table_name", Text),
            ("column_name", Text),
            ("ordinal_position", Int),
            ("column_default", Text),
            ("is_nullable", Text),
            ("data_type", Text),
            ("character_maximum_length", Int),
            ("character_octet_length", Int),
            ("numeric_precision", Int),
            ("numeric_precision_radix", Int),
            ("numeric_scale", Int),
            ("datetime_precision", Int),
            ("interval_type", Text),
            ("udt_name", Text),
            ("is_identity", Text),
            ("is_generated", Text),
        ],
        rows: columns,
    },
    View {
        name: "table_constraints",
        columns: &[
            ("constraint_catalog", Text),
            ("constraint_schema", Text),
            ("constraint_name", Text),
            ("table_catalog", Text),
            ("table_schema", Text),
            ("table_name", Text),
            ("constraint_type", Text),
            ("is_deferrable", Text),
            ("initially_deferred", Text),
            ("enforced", Text),
        ],
        rows: table_constraints,
    },
    View {
        name: "key_column_usage",
        columns: &[
            ("constraint_catalog", Text),
            ("constraint_schema", Text),
            ("constraint_name", Text),
            ("table_catalog", Text),
            ("table_schema", Text),
            ("table_name", Text),
            ("column_name", Text),
            ("ordinal_position", Int),
            ("position_in_unique_constraint", Int),
        ],
        rows: key_column_usage,
    },
    View {
        name: "views",
        columns: &[
            ("table_catalog", Text),
            ("table_schema", Text),
            ("table_name", Text),
            ("view_definition", Text),
        ],
        rows: views,
    },
];

fn texts(cells: &[&str]) -> Row {
    cells.iter().copied().map(Value::from).collect()
}

fn schemata(_: &PlanningSnapshot) -> Vec<Row> {
    let row = |schema: &str| [texts(&[CATALOG, schema]), vec![Value::Null; 5]].concat();
    vec![row(SCHEMA), row(INFORMATION_SCHEMA)]
}

fn tables(snapshot: &PlanningSnapshot) -> Vec<Row> {
    let stored = snapshot
        .tables()
        .map(|table| texts(&[CATALOG, SCHEMA, table.name(), "BASE TABLE"]));
    stored
        .chain(snapshot.views().map(|view| {
            texts(&[
                CATALOG,
                SCHEMA,
                &view.name,
                view.files.map_or("VIEW", |_| "FOREIGN"),
            ])
        }))
        .chain(view_names().map(|name| texts(&[CATALOG, INFORMATION_SCHEMA, name, "VIEW"])))
        .collect()
}

fn views(snapshot: &PlanningSnapshot) -> Vec<Row> {
    let row = |view: withy_model::View| texts(&[CATALOG, SCHEMA, &view.name, &view.query]);
    snapshot
        .views()
        .filter(|it| it.files.is_none())
        .map(row)
        .collect()
}

/// The precision of a number, the radix in which that is counted, and its scale.
fn digits(ty: Type) -> [Option<i64>; 3] {
    match ty {
        Int => [Some(64), Some(2), Some(0)],
        Type::Float => [Some(53), Some(2), None],
        Type::Decimal { precision, scale } => {
            [Some(precision.into()), Some(10), Some(scale.into())]
        }
        _ => [None; 3],
    }
}

fn column_row(table: &str, position: i64, column: &Column) -> Row {
    let most_chars = column.max_chars.map(i64::from);
    let most_bytes = most_chars.map_or(limits::ROW_BYTES as i64, |chars| 4 * chars);
    let second_places = match column.ty {
        Type::Date => Value::Int(0),
        Type::Timestamp => Value::Int(6),
        _ => Value::Null,
    };
    let mut row = texts(&[CATALOG, SCHEMA, table, column.name.as_str()]);
    row.extend([Value::Int(position), Value::from(default_of(table, column))]);
    row.extend(texts(&[is_nullable(column), type_name(column)]));
    row.extend([most_chars, (column.ty == Text).then_some(most_bytes)].map(Value::from));
    row.extend(digits(column.ty).map(Value::from));
    row.extend([second_places, Value::Null]);
    let is_identity = match column.default {
        Some(ColumnDefault::Identity) => "YES",
        _ => "NO",
    };
    row.extend(texts(&[short_type_name(column), is_identity, "NEVER"]));
    row
}

fn columns(snapshot: &PlanningSnapshot) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in snapshot.tables() {
        for (position, column) in (1..).zip(&table.spec().columns) {
            rows.push(column_row(table.name(), position, column));
        }
    }
    for view in snapshot.views() {
        for (position, column) in (1..).zip(&view.columns) {
            rows.push(column_row(&view.name, position, column));
        }
    }
    rows
}

/// A primary key, a unique index or a check.
struct Constraint<'a> {
    name: String,
    kind: &'static str,
    /// Empty for a check.
    key_columns: &'a [String],
}

impl Constraint<'_> {
    /// The cells that name the constraint and its table.
    fn cells(&self, table: &str) -> Row {
        texts(&[CATALOG, SCHEMA, self.name.as_str(), CATALOG, SCHEMA, table])
    }
}

fn constraints_of(table: &Table) -> Vec<Constraint<'_>> {
    let mut constraints = Vec::new();
    if !table.is_round_robin() {
        constraints.push(Constraint {
            name: key_name(table.name()),
            kind: "PRIMARY KEY",
            key_columns: &table.spec().key,
        });
    }
    for index in table
        .unique_indexes()
        .filter(|it| it.plain_term().is_some())
    {
        constraints.push(Constraint {
            name: index.spec().name.clone(),
            kind: "UNIQUE",
            key_columns: &index.spec().columns,
        });
    }
    for check in &table.spec().checks {
        constraints.push(Constraint {
            name: check.name.clone(),
            kind: "CHECK",
            key_columns: &[],
        });
    }
    constraints
}

fn table_constraints(snapshot: &PlanningSnapshot) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in snapshot.tables() {
        for constraint in constraints_of(table) {
            let mut row = constraint.cells(table.name());
            row.extend(texts(&[constraint.kind, "NO", "NO", "YES"]));
            rows.push(row);
        }
    }
    rows
}

fn key_column_usage(snapshot: &PlanningSnapshot) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in snapshot.tables() {
        for constraint in constraints_of(table) {
            for (position, name) in (1..).zip(constraint.key_columns) {
                let mut row = constraint.cells(table.name());
                row.extend([
                    Value::from(name.as_str()),
                    Value::Int(position),
                    Value::Null,
                ]);
                rows.push(row);
            }
        }
    }
    rows
}
