//! Checks and serial columns as parts of a table's definition.

use withy_model::{
    Check, Origin, Reason, RequestId, Result, Table, TableId, TableSpec, Value, block, levels,
    limits, parse_columns,
};

use crate::define;

fn checked(checks: &[&str]) -> Result<Table> {
    let mut spec = TableSpec::new("t", parse_columns("a int, b int")?, &["a"]);
    spec.checks = checks.iter().copied().map(Check::from).collect();
    Table::new(TableId(7), 1, spec)
}

fn names(table: &Table) -> Vec<&str> {
    let checks = table.spec().checks.iter();
    checks.map(|check| check.name.as_str()).collect()
}

#[test]
fn checks_get_the_names_that_postgresql_gives() {
    let table = checked(&["A > 0", "a < b", "a * a < 99", "true", "own: b > 0"]).unwrap();
    let expected = ["t_a_check", "t_check", "t_a_check1", "t_check1", "own"];
    assert_eq!(names(&table), expected);
    assert_eq!(table.spec().newest_feature(), Some(levels::CHECKS));
    assert_eq!(Table::new(TableId(7), 1, table.spec().clone()), Ok(table));

    assert!(checked(&["x: a > 0", "X: b > 0"]).is_err());
    let too_many = checked(&["a > 0"; limits::CHECKS + 1]).unwrap_err();
    assert_eq!(too_many.reason, Reason::LimitExceeded);
}

#[test]
fn a_default_name_is_cut_to_the_limit() {
    let mut spec = checked(&[]).unwrap().spec().clone();
    spec.name = "é".repeat(limits::NAME_BYTES / 2);
    spec.checks = vec![Check::from("a > 0"); 2];
    let table = Table::new(TableId(7), 1, spec).unwrap();
    assert_eq!(Table::new(TableId(7), 1, table.spec().clone()), Ok(table));
}

#[test]
fn a_check_is_read_with_or_without_a_name() {
    for (text, name, expression) in [
        (" a > 0 ", "", "a > 0"),
        ("own : a > 0", "own", "a > 0"),
        (r#""x: ""y""": a > 0"#, r#"x: "y""#, "a > 0"),
        ("'a:b' = c", "", "'a:b' = c"),
        ("a::text = c", "", "a::text = c"),
    ] {
        let check = Check::from(text);
        assert_eq!((&*check.name, &*check.expression), (name, expression));
        assert_eq!(Check::from(check.to_string().as_str()), check);
    }
}

#[test]
fn a_violating_row_is_refused_in_a_body_and_in_a_block_of_any_version() {
    let first = checked(&["a < b"]).unwrap();
    let added = parse_columns("c int").unwrap().remove(0);
    let later = first.with_expiry().unwrap().with_column(added, 0).unwrap();
    for table in [first, later] {
        let mut row = vec![Value::Null; table.columns().len()];
        row[0] = Value::Int(2);
        assert!(table.encode_body(&row).is_ok());
        row[1] = Value::Int(1);
        let error = table.encode_body(&row).unwrap_err();
        assert_eq!(error.reason, Reason::CheckViolation);
        let message = r#"the row violates check t_check of table t: "a < b""#;
        assert_eq!(error.message, message);

        let mut rows = Vec::new();
        let key = table.row_key(&row).unwrap();
        block::push(&mut rows, &key, &table.reencode_body(&row));
        let error = table.check_block(&rows).unwrap_err();
        assert_eq!(error.reason, Reason::CheckViolation);
    }
}

#[test]
fn a_check_of_an_unknown_value_is_left_out() {
    let table = checked(&["a > 0", "b is not null"]).unwrap();
    let only_a = |a: Value| table.enforce_checks(|position| (position == 0).then_some(&a));
    assert!(only_a(Value::Int(1)).is_ok());
    assert!(only_a(Value::Int(0)).is_err());
}

#[test]
fn a_check_cannot_name_a_column_that_nodes_set() {
    for check in ["_id is not null", "_expires is null"] {
        let columns = parse_columns("a int").unwrap();
        let mut spec = TableSpec::new("t", columns, &[] as &[&str]).expiring();
        spec.checks.push(check.into());
        let error = Table::new(TableId(7), 1, spec).unwrap_err();
        assert!(error.message.contains("hidden column"), "{error}");
    }
}

#[test]
fn a_serial_column_is_an_int_that_a_put_must_give() {
    let origin = Origin {
        request: RequestId(uuid::Uuid::from_u128(1)),
        number: 0,
        now_micros: 0,
    };
    for function in ["serial()", "identity()"] {
        let table = define(&format!("a int, b int, id int default {function}"), &["a"]).unwrap();
        let spelled = format!("id int not null default {function}");
        assert_eq!(table.columns()[2].to_string(), spelled);
        assert_eq!(table.spec().newest_feature(), Some(levels::SERIAL_COLUMNS));

        let fill = |positions: &[usize], second| {
            table.fill(positions, vec![Value::Int(1), second], &origin)
        };
        assert!(fill(&[0, 2], Value::Int(5)).is_ok());
        assert!(fill(&[0, 2], Value::Null).is_err());
        let left_out = fill(&[0, 1], Value::Int(5)).unwrap_err();
        assert!(left_out.message.contains("SQL's INSERT"), "{left_out}");

        assert!(define(&format!("a text default {function}"), &["a"]).is_err());
        let mut added = parse_columns(&format!("c int default {function}")).unwrap();
        assert!(table.with_column(added.remove(0), 0).is_err());
    }
}
