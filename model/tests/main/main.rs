//! The model's promises, as properties over seeded values and as bytes written out by hand.

mod arbitrary;
mod arithmetic;
mod constraints;
mod expressions;
mod golden;
mod keys;
mod ranges;
mod rows;
mod syntax;
mod tables;
mod text;

use withy_model::{Result, Table, TableId, TableSpec, parse_columns};

/// A table hashed on `key`.
fn define(columns: &str, key: &[&str]) -> Result<Table> {
    Table::new(
        TableId(7),
        1,
        TableSpec::new("t", parse_columns(columns)?, key),
    )
}

/// Unlike `==`, this tells -0 from 0 and finds NaN equal to itself.
fn spelling(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}")
}
