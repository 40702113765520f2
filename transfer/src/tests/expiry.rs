//! Imports into a table whose rows may expire.

use withy_model::{Column, Table, Type, Value};

use super::{load, plain, table};
use crate::import::rows::RowReader;
use crate::import::source::Source;
use crate::{ImportOptions, OnDuplicate};

/// Its `_expires` lies between `id` and `n`.
fn expiring() -> Table {
    let table = table("id int", &["id"]).with_expiry().unwrap();
    table.with_column(Column::new("n", Type::Int), 0).unwrap()
}

#[test]
fn a_file_without_expiries_leaves_them_to_the_table() {
    let loaded = load("id,n\n1,2\n", Some(&expiring()), plain()).unwrap();
    assert_eq!(loaded.rows[0].names().join(","), "id,n");
    assert_eq!(loaded.notices, "");
}

#[test]
fn a_file_may_give_an_expiry_or_null() {
    let file = "id,n,_expires\n1,2,1970-01-01T00:00:01Z\n2,3,\n";
    let loaded = load(file, Some(&expiring()), plain()).unwrap();
    assert_eq!(loaded.rows[1].names().join(","), "id,_expires,n");
    assert_eq!(loaded.rows[0].values()[1], Value::Timestamp(1_000_000));
    assert_eq!(loaded.rows[1].values()[1], Value::Null);
}

#[test]
fn a_row_that_lacks_only_its_expiry_replaces_a_stored_one_whole() {
    let options = ImportOptions {
        on_duplicate: OnDuplicate::Replace,
        ..plain()
    };
    let source = Source::spool("id,n\n1,2\n".as_bytes(), options).unwrap();
    let table = expiring();
    let mut reader = RowReader::open(&source, &table).unwrap();
    assert!(reader.advance().unwrap());
    assert_eq!(reader.partial_change(), None);
}
