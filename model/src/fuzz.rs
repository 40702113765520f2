//! Fuzz targets: what must hold of the parsers and decoders for any input. `fuzz/` drives them, and
//! so do the tests below.

use std::sync::LazyLock;

use crate::{
    Check, Comparison, Filter, Partitioning, Row, Table, TableId, TableSpec, Value, key, packed,
    parse_columns, parse_names, stored,
};

static EVERY_TYPE: LazyLock<Table> = LazyLock::new(|| {
    let columns = "id int, a bool, b float, c decimal(10,2), d text, e bytes, f date, \
                   g timestamp, h uuid, i json";
    let spec = TableSpec::new(
        "t",
        parse_columns(columns).expect("they are sound"),
        &["id"],
    );
    Table::new(TableId::default(), 1, spec).expect("it is sound")
});

/// A key that decodes can be printed, and its value survives being encoded again.
pub fn keys(input: &[u8]) {
    let encode = |value: &Value| {
        let mut bytes = Vec::new();
        key::encode(value, &mut bytes);
        bytes
    };
    for column in EVERY_TYPE.columns() {
        let Some(value) = key::decode(&mut &*input, column.ty) else {
            continue;
        };
        let encoded = encode(&value);
        assert_eq!(
            key::decode(&mut &*encoded, column.ty).as_ref().map(encode),
            Some(encoded),
            "{value}"
        );
        std::hint::black_box(value.to_string());
    }
}

/// A stored or packed row that decodes is the same after it is encoded and decoded again.
pub fn rows(input: &[u8]) {
    let table = &*EVERY_TYPE;
    let key = [0x80; 8];
    let spell = |row: Vec<Value>| {
        row.iter()
            .map(|value| format!("{value} {value:?}"))
            .collect::<Vec<_>>()
    };
    let after_tick = stored::split(input).ok().map(|(_, body)| body);
    for body in after_tick.into_iter().chain([input]) {
        let Ok(row) = table.decode_row(&key, body) else {
            continue;
        };
        assert_eq!(
            table
                .decode_row(&key, &table.reencode_body(&row))
                .map(spell),
            Ok(spell(row))
        );
    }
    for row in (0..4).filter_map(|count| packed::unpack(input, count).ok()) {
        for value in &row {
            for column in table.columns() {
                column.admit(value.clone()).ok();
            }
        }
        assert_eq!(
            packed::unpack(&packed::pack(&row), row.len()).map(spell),
            Ok(spell(row))
        );
    }
}

/// Columns, checks, partitionings, filters, values and JSON rows. What is accepted prints as text
/// that reads the same.
pub fn syntax(input: &[u8]) {
    let Ok(text) = std::str::from_utf8(input) else {
        return;
    };
    for column in parse_columns(text).into_iter().flatten() {
        let printed = column.to_string();
        assert_eq!(
            parse_columns(&printed).map(|again| again[0].to_string()),
            Ok(printed)
        );
    }
    let mut checked = EVERY_TYPE.spec().clone();
    checked.checks.push(Check::from(text));
    if let Ok(table) = Table::new(TableId::default(), 1, checked) {
        let check = &table.spec().checks[0];
        assert_eq!(Check::from(check.to_string().as_str()), *check);
        table.enforce_checks(|_| Some(&Value::Null)).ok();
    }
    if let Ok(partitioning) = text.parse::<Partitioning>() {
        assert_eq!(partitioning.to_string().parse(), Ok(partitioning));
    }
    for column in EVERY_TYPE.columns() {
        if let Ok(filter) = column.normalize(Filter::new(&column.name, Comparison::Less, text)) {
            assert!(
                EVERY_TYPE.bind(vec![filter]).is_ok(),
                "{text} against {column}"
            );
        }
        let from_text = Value::parse(text, column.ty);
        let from_json = Value::from_json(text, column.ty);
        for value in [from_text, from_json].into_iter().flatten() {
            let printed = value.to_string();
            assert!(
                value.is_null()
                    || Value::parse(&printed, column.ty).is_ok_and(|it| it.to_string() == printed)
            );
        }
    }
    text.parse::<Filter>()
        .and_then(|filter| EVERY_TYPE.normalize(vec![filter]))
        .ok();
    Filter::parse_all(text, &[&*EVERY_TYPE]).ok();
    EVERY_TYPE.parse_assignment(text).ok();
    parse_names(text).ok();
    Row::from_json(text, &EVERY_TYPE).ok();
}

#[test]
fn they_hold_of_a_real_row_with_any_bit_flipped() {
    let uuid = "0f8fad5b-d9cb-469f-a165-70867728950e";
    let texts = [
        "1",
        "true",
        "0.5",
        "12.34",
        "é",
        "00ff",
        "2024-02-29",
        "2024-02-29 23:59:59",
        uuid,
        "[1]",
    ];
    let row: Vec<_> = EVERY_TYPE
        .columns()
        .iter()
        .zip(texts)
        .map(|(it, text)| Value::parse(text, it.ty).unwrap())
        .collect();
    let stored_body = EVERY_TYPE.encode_body(&row).unwrap();
    for body in row.chunks(2).map(packed::pack).chain([stored_body]) {
        for bit in 0..8 * body.len() {
            let mut changed = body.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            rows(&changed);
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn they_hold_of_random_input(
        bytes: Vec<u8>,
        text in r#"(a |int|text| default |hash:|[-.,e019'"=\[\]]){0,9}"#
    ) {
        keys(&bytes);
        rows(&bytes);
        syntax(text.as_bytes());
    }
}
