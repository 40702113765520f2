//! `withy import` and `withy export`: round trips, type inference, existing rows and bad files.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use withy_client::{Partitioning, Row, Scan, TableClient, Value};

use crate::harness::{Setup, create_table, put_all, scan_values};

const EVERY_TYPE: &str = "id int, flag bool, whole int, real float, money decimal(38,4), words text, raw bytes, \
    day date, at timestamp, tag uuid, tree json";

/// For each column after `id`, values that are easy to get wrong, as text.
const AWKWARD: [(&str, &[&str]); 10] = [
    ("flag", &["true", "false"]),
    (
        "whole",
        &["-9223372036854775808", "9223372036854775807", "0"],
    ),
    (
        "real",
        &[
            "-0.0",
            "NaN",
            "Infinity",
            "-Infinity",
            "5e-324",
            "0.30000000000000004",
            "1e300",
        ],
    ),
    (
        "money",
        &["-9999999999999999999999999999999999.9999", "0.0001"],
    ),
    (
        "words",
        &[
            "",
            " ",
            "NA",
            "NULL",
            "007",
            "a,\"b\";\tc",
            "two\r\nlines\n",
            "=1+1",
            "\u{feff}é\0",
            "\\N",
        ],
    ),
    ("raw", &["", "AP8K"]),
    ("day", &["0001-01-01", "9999-12-31"]),
    (
        "at",
        &[
            "0001-01-01T00:00:00Z",
            "1969-12-31T23:59:59.999999Z",
            "9999-12-31T23:59:59.999999Z",
        ],
    ),
    (
        "tag",
        &[
            "00000000-0000-0000-0000-000000000000",
            "123e4567-e89b-12d3-a456-426614174000",
        ],
    ),
    (
        "tree",
        &[
            r#"{"b":[1,null],"a":"x,\"y\"\n"}"#,
            "123456789012345678901234567890",
            r#""null""#,
            r#""""#,
            "null",
        ],
    ),
];

/// As `Debug` text, where NaN equals itself and -0 differs from 0.
async fn spelled_rows(table: &TableClient) -> Vec<String> {
    scan_values(table, Scan::default())
        .await
        .iter()
        .map(|row| format!("{row:?}"))
        .collect()
}

#[tokio::test]
async fn export_then_import_gives_the_same_rows_for_every_type() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    let original = create_table(
        &client,
        "original",
        EVERY_TYPE,
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let row = |id: usize| -> Row {
        let cells = AWKWARD.map(|(name, values)| (name, Value::from(values.get(id).copied())));
        cells
            .into_iter()
            .chain([("id", Value::Int(id as i64))])
            .collect()
    };
    put_all(&original, (0..11).map(row)).await;
    let expected = spelled_rows(&original).await;
    assert_eq!(expected.len(), 11);

    for format in ["csv", "jsonl"] {
        let filed = create_table(
            &client,
            format,
            EVERY_TYPE,
            &["id"],
            Partitioning::Hash(Vec::new()),
        )
        .await;
        cluster
            .run(&format!("export --table original rows.{format}"))
            .await
            .exits(0);
        assert_eq!(
            cluster
                .report(&format!("import rows.{format} --table {format}"))
                .await["rows"],
            11
        );
        assert_eq!(
            spelled_rows(&filed).await,
            expected,
            "through a {format} file"
        );

        let name = format!("piped_{format}");
        let piped = create_table(
            &client,
            &name,
            EVERY_TYPE,
            &["id"],
            Partitioning::Replicated,
        )
        .await;
        let exported = cluster
            .run(&format!("export --table original --format {format}"))
            .await
            .exits(0)
            .stdout;
        cluster
            .run_with_input(
                &format!("import - --table {name} --format {format}"),
                &exported,
            )
            .await
            .exits(0);
        assert_eq!(
            spelled_rows(&piped).await,
            expected,
            "through a {format} pipe"
        );
    }

    let safe = cluster
        .run("export --table original --spreadsheet-safe")
        .await
        .exits(0)
        .text();
    assert!(safe.contains("'=1+1"), "{safe}");
}

#[tokio::test]
async fn all_csv_guards_formulas_unless_it_is_verbatim() {
    let cluster = Setup::nodes(1).start().await;
    let verbatim = "id,=note\n1,=1+1\n2,'=1+1\n3,@ann\n";
    let guarded = "id,'=note\n1,'=1+1\n2,''=1+1\n3,@ann\n";
    let strict = "id,'=note\n1,'=1+1\n2,''=1+1\n3,'@ann\n";
    for (table, file, flag) in [
        ("a", verbatim, "--verbatim"),
        ("b", guarded, ""),
        ("c", strict, "--spreadsheet-safe"),
    ] {
        cluster
            .run_with_input(
                &format!("import - --table {table} --key id {flag}"),
                file.as_bytes(),
            )
            .await
            .exits(0);
        assert_eq!(
            cluster
                .run(&format!("export --table {table} --verbatim"))
                .await
                .exits(0)
                .text(),
            verbatim
        );
        assert_eq!(
            cluster
                .run(&format!("export --table {table} {flag}"))
                .await
                .exits(0)
                .text(),
            file
        );
    }
    assert_eq!(
        cluster
            .run("scan --table a --output csv")
            .await
            .exits(0)
            .text(),
        guarded
    );
    assert_eq!(
        cluster
            .run("--verbatim scan --table a --output csv")
            .await
            .exits(0)
            .text(),
        verbatim
    );

    for line in [
        "scan --table a",
        "export --table a --format jsonl",
        "export --table a --spreadsheet-safe",
    ] {
        cluster
            .run(&format!("{line} --verbatim"))
            .await
            .exits(2)
            .says("--verbatim");
    }
}

#[tokio::test]
async fn a_gap_in_the_file_overwrites_a_value_only_when_asked() {
    let cluster = Setup::nodes(1).start().await;
    let import = async |flags: &str, file: &str| {
        let line = format!("import - --table stock --key id --on-duplicate replace {flags}");
        cluster
            .run_with_input(&line, file.as_bytes())
            .await
            .exits(0)
    };
    let stored = async || cluster.run("export --table stock").await.exits(0).text();
    import("", "id,n,name,shelf\n1,10,nut,A\n2,20,bolt,B\n3,30,pin,C\n").await;

    let gappy = "id,n,name\n1,#N/A,washer\n2,21,#REF!\n3,#N/A,#N/A\n4,#N/A,peg\n";
    import("", gappy).await.says("--overwrite-missing");
    assert_eq!(
        stored().await,
        "id,n,name,shelf\n1,10,washer,A\n2,21,bolt,B\n3,30,pin,C\n4,,peg,\n"
    );

    // A field that is left out is a gap. One that is given as NULL is not.
    import("", "{\"id\":1,\"n\":null}\n{\"id\":2,\"shelf\":\"D\"}\n").await;
    import("--null '#N/A'", "id,n\n3,#N/A\n").await;
    assert_eq!(
        stored().await,
        "id,n,name,shelf\n1,,washer,A\n2,21,bolt,D\n3,,pin,C\n4,,peg,\n"
    );

    import("--overwrite-missing", gappy).await;
    assert_eq!(
        stored().await,
        "id,n,name,shelf\n1,,washer,\n2,21,\"#REF!\",\n3,,\"#N/A\",\n4,,peg,\n"
    );
}

#[tokio::test]
async fn a_new_table_gets_its_types_from_the_whole_file() {
    let cluster = Setup::nodes(1).start().await;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all("\u{feff}id; code ;size;price;opened\r\n".as_bytes())
        .unwrap();
    for id in 0..5_000 {
        write!(gzip, "{id};{id};{id};1.50;2024-01-31\r\n").unwrap();
    }
    gzip.write_all(b"5000;007;1e3;NA;\r\n").unwrap();
    fs::write(cluster.path("shops.csv.gz"), gzip.finish().unwrap()).unwrap();

    assert_eq!(
        cluster
            .report("import shops.csv.gz --table shops --key id")
            .await["rows"],
        5_001
    );
    assert_eq!(
        cluster.rows("scan --table shops --from 4999").await,
        [
            json!({"id": 4999, "code": "4999", "size": 4999.0, "price": "1.50", "opened": "2024-01-31"}),
            json!({"id": 5000, "code": "007", "size": 1000.0, "price": null, "opened": null}),
        ]
    );
}

#[tokio::test]
async fn stored_rows_change_only_when_asked() {
    let cluster = Setup::nodes(1).start().await;
    fs::write(cluster.path("first.csv"), "id,town\n1,Bath\n2,Hull\n").unwrap();
    fs::write(cluster.path("second.csv"), "TOWN,Id\nLeeds,2\nYork,3\n").unwrap();
    cluster
        .run("import first.csv --table towns --key id")
        .await
        .exits(0);

    cluster
        .run("import second.csv --table towns")
        .await
        .exits(1)
        .says("--on-duplicate");
    assert_eq!(cluster.report("get --table towns 2").await["town"], "Hull");
    assert_eq!(
        cluster
            .report("import second.csv --table towns --on-duplicate replace")
            .await["rows"],
        2
    );
    let towns = cluster
        .run("scan --table towns --output csv")
        .await
        .exits(0)
        .text();
    assert_eq!(towns, "id,town\n1,Bath\n2,Leeds\n3,York\n");

    cluster
        .run("import first.csv --table visits")
        .await
        .exits(0);
    cluster
        .run("import second.csv --table visits")
        .await
        .exits(2)
        .says("--append");
    assert_eq!(
        cluster.report("scan --table visits --count").await["count"],
        2
    );
    cluster
        .run("import second.csv --table visits --append")
        .await
        .exits(0);
    assert_eq!(
        cluster.report("scan --table visits --count").await["count"],
        4
    );
}

#[tokio::test]
async fn a_bad_file_loads_nothing() {
    let cluster = Setup::nodes(1).start().await;
    cluster
        .run("table create stock --columns 'id int, amount int' --key id")
        .await
        .exits(0);
    let good: String = (10_000..22_000).map(|id| format!("{id},1\n")).collect();

    fs::write(
        cluster.path("mistyped.csv"),
        format!("id,amount\n{good}7,plenty\n"),
    )
    .unwrap();
    cluster
        .run("import mistyped.csv --table stock")
        .await
        .exits(2)
        .says("line 12002")
        .says("amount")
        .says("plenty");

    fs::write(
        cluster.path("repeated.csv"),
        format!("id,amount\n{good}10005,2\n"),
    )
    .unwrap();
    cluster
        .run("import repeated.csv --table stock")
        .await
        .exits(1)
        .says("12002")
        .says("10005");
    assert_eq!(
        cluster.report("scan --table stock --count").await["count"],
        0
    );

    cluster
        .run("import repeated.csv --table fresh --key id")
        .await
        .exits(1);
    cluster.run("table describe fresh").await.exits(1);
    cluster
        .run("import missing.csv --table stock")
        .await
        .exits(2)
        .says("missing.csv");
}
