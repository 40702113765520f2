//! Format 1, worked out by hand from the tables in `key`, `stored` and `packed`. A change here
//! needs a new format number.

use withy_model::{Table, TableId, Value, packed, parse_columns, stored};

use crate::define;

const UUID: &str = "00112233-4455-6677-8899-aabbccddeeff";

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace([' ', '-'], "");
    (0..digits.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap())
        .collect()
}

/// Checks both directions. `cells` has `None` for NULL.
fn check_row(table: &Table, cells: &[Option<&str>], key: &str, body: &str) {
    let columns = table.columns().iter().zip(cells);
    let row: Vec<_> = columns
        .map(|(column, &cell)| column.admit(Value::from(cell)).unwrap())
        .collect();
    assert_eq!(table.row_key(&row).unwrap(), hex(key));
    assert_eq!(table.encode_body(&row).unwrap(), hex(body));
    assert_eq!(table.decode_row(&hex(key), &hex(body)).unwrap(), row);
}

#[test]
fn keys_of_every_type() {
    for (ty, text, bytes) in [
        ("bool", "false", "00"),
        ("bool", "true", "01"),
        ("int", "-9223372036854775808", "00000000 00000000"),
        ("int", "-1", "7fffffff ffffffff"),
        ("int", "0", "80000000 00000000"),
        ("int", "258", "80000000 00000102"),
        ("float", "-Infinity", "000fffff ffffffff"),
        ("float", "-1.0", "400fffff ffffffff"),
        ("float", "0.0", "80000000 00000000"),
        ("float", "1.0", "bff00000 00000000"),
        ("float", "Infinity", "fff00000 00000000"),
        ("float", "NaN", "ffffffff ffffffff"),
        (
            "decimal(6,2)",
            "-0.01",
            "7fffffff ffffffff ffffffff ffffffff",
        ),
        (
            "decimal(6,2)",
            "12.50",
            "80000000 00000000 00000000 000004e2",
        ),
        ("text", "", "0001"),
        ("text", "a\0b", "61 00ff 62 0001"),
        ("text", "é", "c3a9 0001"),
        ("bytes", "/wA=", "ff 00ff 0001"),
        ("date", "1969-12-31", "7fffffff"),
        ("date", "1970-01-02", "80000001"),
        ("timestamp", "1970-01-01T00:00:01Z", "80000000 000f4240"),
        ("uuid", UUID, UUID),
    ] {
        let table = define(&format!("k {ty}"), &["k"]).unwrap();
        assert_eq!(
            table.encode_key(vec![text.into()]).unwrap(),
            hex(bytes),
            "{ty} {text}"
        );
        assert_eq!(table.decode_key_prefix(&hex(bytes))[0].to_string(), text);
    }
}

#[test]
fn a_composite_key_is_in_the_order_of_the_key_and_not_in_the_body() {
    let table = define("flight int, carrier text", &["carrier", "flight"]).unwrap();
    check_row(
        &table,
        &[Some("1545"), Some("UA")],
        "5541 0001 80000000 00000609",
        "01",
    );
}

#[test]
fn rows_of_every_type() {
    let columns = "k bool, b bool, i int, f float, d decimal(6,2), t text, \
                   y bytes, a date, m timestamp, u uuid, j json";
    let table = define(columns, &["k"]).unwrap();
    let cells = [
        "true",
        "true",
        "-3",
        "1.5",
        "12.50",
        "hé",
        "AP8=",
        "1969-12-31",
        "1970-01-01T00:00:01Z",
        UUID,
        "[1]",
    ];
    let body =
        format!("01 0000 01 05 000000000000f83f c413 0368c3a9 0200ff 01 80897a {UUID} 035b315d");
    check_row(&table, &cells.map(Some), "01", &body);

    let row = table.decode_row(&[1], &hex(&body)).unwrap();
    let kinds = format!(
        "0101 0101 0205 03000000000000f83f 0402c413 050368c3a9 060200ff 0701 0880897a 09{UUID} \
         0a035b315d"
    );
    assert_eq!(packed::pack(&row), hex(&kinds));
    assert_eq!(
        packed::unpack(&hex("02 06 05 02 68 69 00"), 3).unwrap(),
        [3.into(), "hi".into(), Value::Null]
    );
    for malformed in ["01 07".to_owned(), format!("02 {} 04", "80".repeat(18))] {
        assert!(packed::unpack(&hex(&malformed), 1).is_err(), "{malformed}");
    }

    let mut sparse = [None; 11];
    sparse[0] = Some("true");
    sparse[2] = Some("-9223372036854775808");
    sparse[10] = Some("[1]");
    check_row(
        &table,
        &sparse,
        "01",
        "01 fd01 ffffffffffffffffff01 035b315d",
    );
}

#[test]
fn the_version_is_a_varint_and_decides_the_columns() {
    let old = Table::new(
        TableId(7),
        300,
        define("k bool, i int", &["k"]).unwrap().spec().clone(),
    )
    .unwrap();
    check_row(&old, &[Some("false"), Some("64")], "00", "ac02 00 8001");
    let new = old
        .with_column(parse_columns("t text default 'x'").unwrap().remove(0), 0)
        .unwrap();
    check_row(
        &new,
        &[Some("false"), Some("64"), None],
        "00",
        "ad02 02 8001",
    );
    assert_eq!(
        new.decode_row(&[0], &hex("ac02 00 8001")).unwrap(),
        [Value::Bool(false), 64.into(), "x".into()]
    );
}

#[test]
fn a_stored_row_of_kv() {
    check_row(
        &Table::kv(),
        &[Some("k"), Some("aGk=")],
        "6b 0001",
        "01 00 026869",
    );
    assert_eq!(
        stored::join(258, &hex("01 00 026869")),
        hex("00000000 00000102 01 00 026869")
    );
}
