//! A refusal names the real cause, the flag that it suggests works, and a flag that would do
//! nothing is refused.

use withy_model::parse_columns;

use super::{assert_refused, infer, keyed, load, plain, table};
use crate::{Format, FormulaGuard, ImportOptions, OnDuplicate};

fn refusal(file: &str, columns: &str) -> String {
    load(file, Some(&table(columns, &[])), plain())
        .err()
        .expect("the file should be refused")
        .message
}

fn with_formats(formats: &[&str]) -> ImportOptions {
    ImportOptions {
        date_formats: formats.iter().copied().map(String::from).collect(),
        ..plain()
    }
}

/// The options of a user who takes the first suggestion in `message`.
fn follow(message: &str) -> ImportOptions {
    let first = message.split(" if the day comes first").next().unwrap();
    let formats: Vec<&str> = first
        .split("--date-format '")
        .skip(1)
        .map(|it| it.split('\'').next().unwrap())
        .collect();
    assert!(!formats.is_empty(), "{message:?} suggests no format");
    with_formats(&formats)
}

#[test]
fn a_comma_before_three_digits_is_ambiguous() {
    let counts = table("n int", &[]);
    let thousands = || ImportOptions {
        thousands: true,
        ..plain()
    };
    let file = "n\n\"6,718\"\n12\n";
    for existing in [None, Some(&counts)] {
        assert_refused(
            load(file, existing, plain()),
            &["line 2", "ambiguous", "--thousands", "--decimal-comma"],
        );
        assert_eq!(
            load(file, existing, thousands()).unwrap().text(),
            "6718 / 12"
        );
        assert_refused(
            load("n\n\"1,5\"\n", existing, thousands()),
            &["line 2", "1,5", "--thousands"],
        );
    }

    let settled = "n\n\"6,718\"\n\"1,234.5\"\n";
    let message = load(settled, None, plain()).err().unwrap().message;
    assert!(
        message.contains("--thousands") && !message.contains("--decimal-comma"),
        "{message}"
    );
    assert_eq!(
        load(settled, None, thousands()).unwrap().text(),
        "6718.0 / 1234.5"
    );
    assert_refused(
        load("n\n\"1,5\"\n\"1,234.5\"\n", None, plain()),
        &["line 2", "line 3"],
    );
}

#[test]
fn a_number_is_refused_for_its_own_fault() {
    for (cell, cause) in [
        ("$12.50", "sign or unit \"$\""),
        ("12.50 €", "sign or unit \"€\""),
        ("12%", "sign or unit \"%\""),
        ("19.989999999999998", "more places after the point"),
        ("123456789.00", "more digits before the point"),
        ("1'234.50", "--thousands"),
    ] {
        let message = refusal(&format!("price\n{cell}\n"), "price decimal(10,2)");
        assert!(
            message.contains(cause) && !message.contains("--null"),
            "{message}"
        );
    }
    assert!(refusal("n\n#DIV/0!\n", "n int").contains("spreadsheet's error"));
    assert!(refusal("n\nunknown\n", "n int").contains("--null"));
}

#[test]
fn a_hinted_date_format_works() {
    for (cell, ty, value) in [
        ("31.01.2024", "date", "2024-01-31"),
        ("1/31/2024", "date", "2024-01-31"),
        ("31/01/24", "date", "2024-01-31"),
        ("01-02-2024", "date", "2024-02-01"),
        ("2024/01/31", "date", "2024-01-31"),
        ("3 April 2021", "date", "2021-04-03"),
        ("03-Apr-21", "date", "2021-04-03"),
        ("31.01.2024 09:30:15", "timestamp", "2024-01-31T09:30:15Z"),
        ("1/31/2024 1:45 PM", "timestamp", "2024-01-31T13:45:00Z"),
    ] {
        let file = format!("at\n{cell}\n");
        let declared = table(&format!("at {ty}"), &[]);
        for existing in [None, Some(&declared)] {
            let message = load(&file, existing, plain()).err().unwrap().message;
            assert_eq!(
                load(&file, existing, follow(&message)).unwrap().text(),
                value,
                "{message}"
            );
        }
    }
}

#[test]
fn a_hint_suits_the_whole_column() {
    let file = "at\n01/02/2025\n01/31/2025 13:45\n01/03/2025\n";
    let message = load(file, None, plain()).err().unwrap().message;
    let loaded = load(file, None, follow(&message)).unwrap();
    assert_eq!(
        loaded.text(),
        "2025-01-02T00:00:00Z / 2025-01-31T13:45:00Z / 2025-01-03T00:00:00Z"
    );
    assert_refused(
        load("at\n31/01/2025\n01/31/2025\n", None, plain()),
        &["both orders"],
    );
}

#[test]
fn date_formats_may_be_several_but_must_agree() {
    let file = "day,at\n01/02/2025,01/02/2025 13:45\n";
    assert_refused(
        load(file, None, with_formats(&["%d/%m/%Y"])),
        &["column at", "repeated", "'%d/%m/%Y %H:%M'"],
    );
    let loaded = load(file, None, with_formats(&["%d/%m/%Y", "%d/%m/%Y %H:%M"])).unwrap();
    assert_eq!(loaded.columns(), "day date, at timestamp");
    assert_eq!(loaded.text(), "2025-02-01|2025-02-01T13:45:00Z");

    let both_orders = with_formats(&["%d/%m/%Y", "%m/%d/%Y"]);
    assert_refused(
        load("day\n01/02/2025\n", None, both_orders),
        &["line 2", "2025-02-01", "2025-01-02"],
    );
}

#[test]
fn a_value_that_would_change_is_refused_or_stays_text() {
    for (cell, ty, cause) in [
        ("2024-01-31T09:30:00+25:00", "timestamp", "offset"),
        ("2016-12-31T23:59:60Z", "timestamp", "leap second"),
        ("2024-01-31T09:30:00.000000001Z", "timestamp", "microsecond"),
        ("1e-400", "float", "too close to zero"),
    ] {
        let file = format!("x\n{cell}\n");
        let message = refusal(&file, &format!("x {ty}"));
        assert!(message.contains(cause), "{message}");
        let loaded = infer(&file);
        assert_eq!(loaded.columns(), "x text");
        assert_eq!(loaded.text(), cell);
        assert!(loaded.notices.contains(cause), "{}", loaded.notices);
    }

    let seconds = || with_formats(&["%d/%m/%Y %H:%M:%S"]);
    assert_refused(
        load("at\n31/12/2016 23:59:60\n", None, seconds()),
        &["line 2", "23:59:60"],
    );
    assert_eq!(
        load("at\n31/12/1960 23:59:59\n", None, seconds())
            .unwrap()
            .text(),
        "1960-12-31T23:59:59Z"
    );
    let offsets = with_formats(&["%d/%m/%Y %H:%M %z"]);
    assert_refused(
        load("at\n31/12/2016 23:59 +2500\n", None, offsets),
        &["line 2", "+2500"],
    );
}

#[test]
fn a_file_of_another_kind_is_named() {
    assert_refused(
        load(b"PK\x03\x04\x14\0\x06\0\xa4\x9b", None, plain()),
        &[".xlsx", "as CSV"],
    );
    assert_refused(
        load(b"\xd0\xcf\x11\xe0\xa1\xb1", None, plain()),
        &[".xls", "as CSV"],
    );
    assert_refused(load(b"PAR1\x15\x04\x15\xa0", None, plain()), &["Parquet"]);
    assert_eq!(infer("PAR1,PK\n1,2\n").text(), "1|2");
}

#[test]
fn a_bare_nan_in_json_is_named() {
    for file in ["{\"x\": NaN}\n", "{\"a\": \"\\\"\", \"x\": -Infinity}\n"] {
        let message = load(file, None, plain()).err().unwrap().message;
        assert!(
            message.contains("bare NaN") && !message.contains("--skip-rows"),
            "{message}"
        );
    }
    let message = load("{\"x\": \"NaN\",}\n", None, plain())
        .err()
        .unwrap()
        .message;
    assert!(!message.contains("bare NaN"), "{message}");
    assert_eq!(
        infer("{\"x\": \"NaN\"}\n{\"x\": 1.5}\n").columns(),
        "x float"
    );
}

#[test]
fn a_flag_that_would_do_nothing_is_refused() {
    let csv = "id\n1\n";
    let json = "{\"id\":1}\n";
    let delimited = |format| ImportOptions {
        format: Some(format),
        delimiter: Some(b';'),
        ..plain()
    };
    for (file, options, flag) in [
        (json, delimited(Format::Jsonl), "--delimiter"),
        (
            json,
            ImportOptions {
                delimiter: Some(b','),
                ..plain()
            },
            "--delimiter",
        ),
        (csv, delimited(Format::Tsv), "--delimiter"),
        (
            json,
            ImportOptions {
                guard: FormulaGuard::Off,
                ..plain()
            },
            "--verbatim",
        ),
        (
            json,
            ImportOptions {
                guard: FormulaGuard::Strict,
                ..plain()
            },
            "--spreadsheet-safe",
        ),
        (
            "\u{feff}id\n1\n",
            ImportOptions {
                encoding: Some("latin1".into()),
                ..plain()
            },
            "--encoding",
        ),
        (csv, with_formats(&["%H:%M"]), "--date-format"),
        (csv, with_formats(&["dd/mm/yyyy"]), "--date-format"),
        (
            csv,
            ImportOptions {
                on_duplicate: OnDuplicate::Replace,
                ..plain()
            },
            "--on-duplicate",
        ),
        (
            csv,
            ImportOptions {
                overwrite_missing: true,
                ..keyed("id")
            },
            "--overwrite-missing",
        ),
        (
            csv,
            ImportOptions {
                append: true,
                ..keyed("id")
            },
            "--append",
        ),
    ] {
        assert_refused(load(file, None, options), &[flag]);
    }
}

#[test]
fn all_that_columns_says_must_be_true_of_a_table_that_exists() {
    let stock = table("id int, n int default 7", &["id"]);
    let declared = |columns: &str| {
        let options = ImportOptions {
            columns: parse_columns(columns).unwrap(),
            ..plain()
        };
        load("id,n\n1,2\n", Some(&stock), options)
    };
    assert_refused(
        declared("n int not null"),
        &["n int default 7", "--columns"],
    );
    assert_refused(
        declared("n int default 8"),
        &["n int default 7", "--columns"],
    );
    assert_eq!(declared("id int, n int default 7").unwrap().text(), "1|2");
}

#[test]
fn a_flag_about_commas_holds_for_json_strings() {
    let file = "{\"zip\":\"12345\",\"price\":\"2,50\"}\n{\"zip\":\"54321\",\"price\":\"3\"}\n";
    let loaded = load(
        file,
        None,
        ImportOptions {
            decimal_comma: true,
            ..plain()
        },
    )
    .unwrap();
    assert_eq!(loaded.columns(), "zip text, price decimal(18,2)");
    assert_eq!(loaded.text(), "12345|2.50 / 54321|3.00");
}
