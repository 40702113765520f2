//! The files that people bring: each gives the right rows, or a message with the cause and the
//! flag.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use withy_model::{Reason, Value, parse_columns};

use super::{Loaded, assert_refused, infer, keyed, load, plain, table};
use crate::ImportOptions;

#[test]
fn layouts_give_the_same_rows() {
    let clean = "id,town\n1,Leeds\n2,York\n";
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(clean.as_bytes()).unwrap();
    let utf16: Vec<u8> = format!("\u{feff}{clean}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let texts = [
        clean,
        "\u{feff}id,town\r\n1,Leeds\r\n2,York",
        "id,town\r1,Leeds\r2,York\r",
        "id;town\n1;Leeds\n2;York\n",
        "id\ttown\n1\tLeeds\n2\tYork\n",
        "sep=;\nid;town\n1;Leeds\n2;York\n",
        "\n,\n id , town \n\n1,Leeds\n  \n,\n2,York\n\n",
        "id, town\n1, Leeds\n2, \"York\"\n",
        "id,town,\n1,Leeds,\n2,York,\n",
        "\"id\";\"town\"\n\"1\";\"Leeds\"\n\"2\";\"York\"\n",
        "{\"id\":1,\"town\":\"Leeds\"}\n\n{\"Town\":\"\\u0059ork\",\"id\":2}\n",
    ];
    for file in texts
        .map(|text| text.as_bytes().to_vec())
        .into_iter()
        .chain([gzip.finish().unwrap(), utf16])
    {
        let loaded = infer(&file);
        let shown = String::from_utf8_lossy(&file);
        assert_eq!(loaded.columns(), "id int, town text", "{shown:?}");
        assert_eq!(loaded.text(), "1|Leeds / 2|York", "{shown:?}");
    }
}

#[test]
fn an_existing_table_takes_any_order_and_case() {
    let towns = table("id int, town text, size int default 7", &["id"]);
    let loaded = load(
        "TOWN,Id\n\"Le\n\"\"eds\"\", UK\",1\n",
        Some(&towns),
        keyed("ID"),
    )
    .unwrap();
    assert_eq!(loaded.text(), "1|Le\n\"eds\", UK");
    assert!(loaded.notices.contains("size"));
    assert_eq!(
        load("id,size\n1,\n", Some(&towns), plain()).unwrap().text(),
        "1|NULL|NULL"
    );
    assert_refused(
        load("id,twon\n1,a\n", Some(&towns), plain()),
        &["line 1", "twon"],
    );
    assert_refused(
        load("town\na\n", Some(&towns), plain()),
        &["line 2", "column id"],
    );
    assert_refused(
        load("id\n1\n", Some(&towns), keyed("town")),
        &["the key id", "--key"],
    );
}

#[test]
fn types_come_from_the_whole_column() {
    for (cells, ty, rows) in [
        ("1 -2 NA", "int", "1 / -2 / NULL"),
        ("1 007", "text", "1 / 007"),
        ("1 +4420", "text", "1 / +4420"),
        (
            "1 123456789012345678901234567890",
            "text",
            "1 / 123456789012345678901234567890",
        ),
        ("1.50 -2.25", "decimal(18,2)", "1.50 / -2.25"),
        ("66 510.94 3.5", "decimal(18,2)", "66.00 / 510.94 / 3.50"),
        ("1.5 2.03125 3", "float", "1.5 / 2.03125 / 3.0"),
        (
            "2024-01-31T09:30:00.000000000Z",
            "timestamp",
            "2024-01-31T09:30:00Z",
        ),
        (
            "2024-01-31T09:30:00.500000000000Z",
            "timestamp",
            "2024-01-31T09:30:00.5Z",
        ),
        ("1012 1e3", "float", "1012.0 / 1000.0"),
        (
            "10.357019999999999 NaN",
            "float",
            "10.357019999999999 / NaN",
        ),
        (
            "0.5 9007199254740993",
            "decimal(38,1)",
            "0.5 / 9007199254740993.0",
        ),
        ("1 1e999", "text", "1 / 1e999"),
        ("TRUE false null", "bool", "true / false / NULL"),
        ("2024-01-31 N/A", "date", "2024-01-31 / NULL"),
        (
            "2024-01-31 2024-01-31T09:30:00+01:00",
            "timestamp",
            "2024-01-31T00:00:00Z / 2024-01-31T08:30:00Z",
        ),
        (
            "67e55044-10b1-426f-9247-bb680e5fe0c8",
            "uuid",
            "67e55044-10b1-426f-9247-bb680e5fe0c8",
        ),
        ("1.2.3 10.0.0.1", "text", "1.2.3 / 10.0.0.1"),
    ] {
        let loaded = infer(format!("x\n{}\n", cells.replace(' ', "\n")));
        assert_eq!(
            (loaded.columns(), loaded.text()),
            (format!("x {ty}"), rows.to_owned())
        );
    }
    let zips = ImportOptions {
        columns: parse_columns("ZIP text").unwrap(),
        ..plain()
    };
    assert_eq!(
        load("zip,n\n12345,1\n", None, zips).unwrap().columns(),
        "ZIP text, n int"
    );
    assert!(infer("x\n1\n2\noops\n").notices.contains("line 4"));
}

#[test]
fn json_keeps_its_own_types() {
    let loaded =
        infer("{\"zip\":\"12345\",\"tags\":[1, 2]}\n{\"day\":\"2024-01-31\",\"tags\":\"x\"}\n");
    assert_eq!(loaded.columns(), "zip text, tags json, day date");
    assert_eq!(loaded.text(), "12345|[1,2]|NULL / NULL|\"x\"|2024-01-31");
    assert_refused(load("[{\"a\":1}]", None, plain()), &["line 1", "jq"]);
}

#[test]
fn na_is_text_in_a_text_column() {
    let file = "code,n\nNA,NA\nGB,1\n,2\n\"\",\"\"\n";
    let column = |loaded: &Loaded| {
        loaded
            .rows
            .iter()
            .map(|row| row.values()[0].clone())
            .collect::<Vec<_>>()
    };
    let loaded = infer(file);
    assert_eq!(loaded.columns(), "code text, n int");
    assert_eq!(
        column(&loaded),
        [Value::from("NA"), "GB".into(), Value::Null, "".into()]
    );
    assert!(loaded.notices.contains("--null"));
    let loaded = load(
        file,
        None,
        ImportOptions {
            nulls: vec!["NA".into()],
            ..plain()
        },
    )
    .unwrap();
    assert_eq!(column(&loaded)[0], Value::Null);
    assert_eq!(loaded.notices, "");
}

#[test]
fn a_title_needs_skip_rows() {
    for file in [
        "Towns\n\nid,town\n1,Leeds\n",
        "Towns,\n,\nid,town\n1,Leeds\n",
        "# a\n# b\nid;town\n1;Leeds\n",
    ] {
        assert_refused(load(file, None, plain()), &["--skip-rows 2"]);
        assert_refused(
            load(file, Some(&table("id int, town text", &["id"])), plain()),
            &["--skip-rows"],
        );
        assert_eq!(
            load(
                file,
                None,
                ImportOptions {
                    skip_rows: 2,
                    ..plain()
                }
            )
            .unwrap()
            .text(),
            "1|Leeds"
        );
    }
}

#[test]
fn a_decimal_comma_needs_its_flag() {
    let file = "id;price\n1;2,50\n2;1.234,75\n";
    let comma = ImportOptions {
        decimal_comma: true,
        ..plain()
    };
    assert_refused(
        load(file, None, plain()),
        &["line 2", "price", "2,50", "--decimal-comma"],
    );
    assert_refused(
        load(file, Some(&table("id int, price float", &["id"])), plain()),
        &["line 2", "--decimal-comma"],
    );
    assert_eq!(
        load(file, None, comma.clone()).unwrap().text(),
        "1|2.50 / 2|1234.75"
    );
    assert_eq!(
        load("price\n2,5\n3,5\n", None, comma.clone())
            .unwrap()
            .text(),
        "2.5 / 3.5"
    );
    assert_refused(
        load("id;price\n1;2,5\n2;1.5\n", None, comma),
        &["line 3", "1.5", "--decimal-comma"],
    );
}

#[test]
fn a_date_in_another_order_needs_its_format() {
    let format = |format: &str| ImportOptions {
        date_formats: vec![format.into()],
        ..plain()
    };
    let file = "day\n03/04/2021\n25/04/2021\n";
    assert_refused(
        load(file, None, plain()),
        &["line 2", "03/04/2021", "--date-format", "--columns"],
    );
    assert_refused(
        load(file, Some(&table("day date", &["day"])), plain()),
        &["line 2", "--date-format"],
    );
    assert_refused(
        load(file, None, format("%m/%d/%Y")),
        &["line 3", "25/04/2021"],
    );
    assert_refused(
        load("day\n03/04/21\n", None, format("%d/%m/%Y")),
        &["line 2"],
    );
    assert_eq!(
        load(file, None, format("%d/%m/%Y")).unwrap().text(),
        "2021-04-03 / 2021-04-25"
    );
    assert_eq!(
        load("at\n3.4.2021 09:30\n", None, format("%d.%m.%Y %H:%M"))
            .unwrap()
            .text(),
        "2021-04-03T09:30:00Z"
    );
}

#[test]
fn other_encodings_need_their_flag() {
    let encoding = |label: &str| ImportOptions {
        encoding: Some(label.into()),
        ..plain()
    };
    let file = b"town\nLeeds\nK\xf6ln\n";
    assert_refused(load(file, None, plain()), &["line 3", "--encoding"]);
    assert_eq!(
        load(file, None, encoding("windows-1252")).unwrap().text(),
        "Leeds / K\u{f6}ln"
    );
    assert_refused(
        load(b"town\n\x81\n", None, encoding("shift_jis")),
        &["line 2", "--encoding"],
    );
    assert_refused(load(b"i\0d\0\n\0", None, plain()), &["--encoding"]);
    assert_eq!(infer("town\n\u{fffd}\n").text(), "\u{fffd}");
}

#[test]
fn a_bad_row_is_named() {
    let towns = table("id int, town text", &["id"]);
    let into_towns = |file: &str| load(file, Some(&towns), plain());
    assert_refused(
        into_towns("id,town\n1,\"a\nb\"\nx,c\n"),
        &["line 4", "column id", "\"x\""],
    );
    assert_refused(into_towns("id,town\n,a\n"), &["line 2", "column id", "key"]);
    assert_refused(into_towns("id,town\n1,a\n2\n"), &["line 3", "1 cells"]);
    assert_refused(
        into_towns("id,town\n1,\"a\n2,b\n"),
        &["line 2", "never closed"],
    );
    assert_refused(
        into_towns(&format!("id,town\n1,{}\n", "x".repeat((4 << 20) + 1))),
        &["line 2", "4 MiB"],
    );
    assert_refused(
        load(format!("k\n{}\n", "x".repeat(5_000)), None, keyed("k")),
        &["line 2", "4 KiB"],
    );
    assert_refused(load("", None, plain()), &["empty"]);
    assert_eq!(into_towns("").unwrap().text(), "");
}

#[test]
fn keys_repeat_by_value_not_by_spelling() {
    let error = load(
        "id\n1\n2\n1.0\n2\n",
        Some(&table("id int", &["id"])),
        plain(),
    )
    .err()
    .unwrap();
    assert_eq!(error.reason, Reason::UniqueViolation);
    assert!(
        error
            .message
            .starts_with("line 4 repeats the key (id = 1) of line 2 (repeats in all: 2)"),
        "{error}"
    );
    assert_eq!(infer("id\n1\n1\n").text(), "1 / 1");
}

#[test]
fn a_word_for_null_counts_in_a_json_column_too() {
    let file = "{\"a\": [1]}\n{\"a\": \"NA\"}\n";
    let options = ImportOptions {
        nulls: vec!["NA".into()],
        ..plain()
    };
    assert_eq!(load(file, None, options).unwrap().text(), "[1] / NULL");
}

#[test]
fn a_guess_never_changes_the_spelling_of_a_key() {
    let upper_uuid = "67E55044-10B1-426F-9247-BB680E5FE0C8";
    for cells in [
        "12E3 45E2 100",
        "1.1 1.10 1.2",
        "1 2.5",
        "+1.5 2.5",
        ".5 0.7",
        "-0 1",
        "1 inf",
        "TRUE",
        upper_uuid,
    ] {
        let loaded = load(
            format!("k\n{}\n", cells.replace(' ', "\n")),
            None,
            keyed("K"),
        )
        .unwrap();
        assert_eq!(loaded.columns(), "k text not null", "{cells}");
        assert_eq!(loaded.text(), cells.replace(' ', " / "));
        assert!(loaded.notices.contains("--columns"), "{cells}");
    }
    for (cells, ty) in [
        ("1 -20", "int"),
        ("1.50 0.25", "decimal(18,2)"),
        ("true false", "bool"),
    ] {
        let loaded = load(
            format!("k\n{}\n", cells.replace(' ', "\n")),
            None,
            keyed("k"),
        )
        .unwrap();
        assert_eq!(loaded.columns(), format!("k {ty} not null"));
        assert_eq!(loaded.text(), cells.replace(' ', " / "));
    }
    assert!(
        infer("code\n12E3\n100\n")
            .notices
            .contains("--columns 'code text'")
    );
}

#[test]
fn only_spaces_between_names_make_a_header_padded() {
    for header in ["id,\"Unit\nname\"", "id,\"Unit\nname, short\""] {
        let loaded = infer(format!("{header}\n1,  b\n"));
        assert_eq!(loaded.text(), "1|  b", "{header:?}");
        assert_eq!(loaded.notices, "", "{header:?}");
    }
    assert_eq!(
        infer("id, \"Unit,name\"\n1, b\n2, \" c\"\n").text(),
        "1|b / 2| c"
    );
}

#[test]
fn a_word_for_null_is_not_taken_for_base64() {
    let blobs = table("raw bytes", &[]);
    assert_refused(
        load("raw\nNULL\n", Some(&blobs), plain()),
        &["line 2", "--null 'NULL'"],
    );
    let loaded = load("raw\n\"NULL\"\n", Some(&blobs), plain()).unwrap();
    assert_eq!(
        loaded.rows[0].values(),
        [Value::Bytes(vec![0x35, 0x42, 0xcb])]
    );
}
