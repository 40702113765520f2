//! Sample data with every feature that a data folder or a backup must keep, and a text dump of a
//! cluster's contents to compare.

use withy_client::{
    Client, Condition, IndexKind, IndexSpec, Partitioning, Row, Scan, Value, parse_columns,
};

use super::{build_index, create_items, create_table, put_all, scan_values};

const EVERY_TYPE: &str = r#"id int, flag bool default true, ratio float default 1.5, price decimal(10,2) default 9.99,
    "odd, name" text not null default 'it''s, odd', raw bytes, day date default '2024-02-29',
    seen timestamp default now(), token uuid default uuid(), extra json default '{"a":[1,null]}'"#;

/// A row of text values, which withy converts to the columns' types.
fn row(cells: &[(&str, &str)]) -> Row {
    cells
        .iter()
        .map(|&(name, text)| (name, Value::from(text)))
        .collect()
}

pub async fn create_sample(client: &Client) {
    client.put("greeting", "hello").await.unwrap();
    client.put("zero\0byte", vec![0u8, 255]).await.unwrap();
    create_every_type(client).await;

    let log = create_table(
        client,
        "log",
        "line text, size int default 3",
        &[],
        Partitioning::RoundRobin,
    )
    .await;
    put_all(&log, (0..20).map(|_| row(&[("line", "the same again")]))).await;

    let columns = "region text, name text, code int";
    let ranges = Partitioning::Range(vec![Value::from("m")]);
    let towns = create_table(client, "towns", columns, &["region", "name"], ranges).await;
    let places = [
        ["east", "Ely", "1"],
        ["north", "Hull", "2"],
        ["north", "York", "3"],
        ["west", "Bath", "4"],
    ];
    put_all(
        &towns,
        places
            .map(|[region, name, code]| row(&[("region", region), ("name", name), ("code", code)])),
    )
    .await;
    towns
        .split(vec![Value::from("north"), Value::from("Leeds")])
        .await
        .unwrap();
    towns.split(vec![Value::from("t")]).await.unwrap();

    let by_guest = Partitioning::Hash(vec!["guest".to_owned()]);
    let visits = create_table(
        client,
        "visits",
        "day date, guest text",
        &["guest", "day"],
        by_guest,
    )
    .await;
    put_all(
        &visits,
        ["1969-12-31", "2024-01-01"].map(|day| row(&[("guest", "g"), ("day", day)])),
    )
    .await;

    create_items(client, "everywhere", Partitioning::Replicated, 3).await;
    create_items(client, "empty", Partitioning::Hash(Vec::new()), 0).await;
    for spec in [
        IndexSpec::new("by_code", "towns", &["code"], IndexKind::GlobalHash).unique(),
        IndexSpec::new("by_name", "towns", &["name"], IndexKind::GlobalRange).include("code"),
        IndexSpec::new("by_line", "log", &["line", "size"], IndexKind::Local),
    ] {
        build_index(client, spec).await.unwrap();
    }
}

async fn create_every_type(client: &Client) {
    let table = create_table(
        client,
        "every type",
        EVERY_TYPE,
        &["id"],
        Partitioning::Hash(Vec::new()),
    )
    .await;
    let unset =
        ["flag", "ratio", "price", "day", "seen", "token", "extra"].map(|name| (name, Value::Null));
    let nulls: Row = unset.into_iter().chain([("id", Value::Int(2))]).collect();
    let extremes = row(&[
        ("id", "-9223372036854775808"),
        ("ratio", "NaN"),
        ("price", "-99999999.99"),
        ("odd, name", "NULL\n\"é\""),
        ("raw", "AP8A"),
        ("day", "0001-01-01"),
        ("seen", "2999-12-31T23:59:59.999999Z"),
        ("extra", r#"[12345678901234567890,"x"]"#),
    ]);
    for written in [row(&[("id", "1")]), nulls, extremes] {
        table.put(written, Condition::default()).await.unwrap();
    }
    for column in
        parse_columns("late int not null default 7, since timestamp default now()").unwrap()
    {
        client.add_column("every type", column).await.unwrap();
    }
    table
        .put(
            row(&[("id", "3"), ("ratio", "-0.0"), ("late", "8")]),
            Condition::default(),
        )
        .await
        .unwrap();
}

fn format_values(values: &[Value]) -> String {
    let cells: Vec<_> = values
        .iter()
        .map(|value| (!value.is_null()).then(|| value.to_string()))
        .collect();
    serde_json::to_string(&cells).unwrap()
}

/// Every definition, boundary, row and index, a line each. Fixtures hold this text, so its form
/// must stay.
pub async fn contents(client: &Client) -> String {
    let mut lines = Vec::new();
    for table in client.tables().await.unwrap() {
        lines.push(format!(
            "table {}, key {}, {}",
            table.name(),
            table.spec().key.join(" "),
            table.partitioning()
        ));
        lines.extend(
            table
                .columns()
                .iter()
                .map(|column| format!("  column {column}")),
        );
        let handle = client.table(table.name()).await.unwrap();
        if matches!(table.partitioning(), Partitioning::Range(_)) {
            let ranges = handle.partitions().await.unwrap();
            lines.extend(
                ranges
                    .iter()
                    .map(|range| format!("  range from {}", format_values(&range.from))),
            );
        }
        let mut scan = Scan::default();
        scan.columns = table
            .columns()
            .iter()
            .map(|column| column.name.clone())
            .collect();
        let mut rows: Vec<_> = scan_values(&handle, scan)
            .await
            .iter()
            .map(|it| format!("  row {}", format_values(it)))
            .collect();
        rows.sort();
        lines.extend(rows);
    }
    for index in client.indexes().await.unwrap() {
        let IndexSpec {
            name,
            table,
            columns,
            kind,
            unique,
            include,
            ..
        } = index.spec;
        let columns = columns.join(" ");
        let include = include.join(" ");
        let state = index.state;
        lines
            .push(format!("index {name} on {table} ({columns}), {kind:?}, unique {unique}, with ({include}), {state}"));
    }
    lines.join("\n") + "\n"
}
