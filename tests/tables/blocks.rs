//! `LoadBlock` stores only what a put could, and only in a table that is hidden and has no index.

use withy_client::{IndexKind, IndexSpec, Reason, Scan, Table, TableSpec, Value, parse_columns};
use withy_model::{Load, LoadKind, block};

use crate::harness::{Setup, assert_refused, build_index};

fn block_of(table: &Table, ids: std::ops::Range<i64>, word: &Value) -> Vec<u8> {
    let mut rows = Vec::new();
    for id in ids {
        let row = [Value::Int(id), word.clone()];
        let (key, body) = (table.row_key(&row), table.encode_body(&row));
        block::push(&mut rows, &key.unwrap(), &body.unwrap());
    }
    rows
}

#[tokio::test]
async fn a_bad_block_stores_nothing_and_a_repeated_one_changes_nothing() {
    let cluster = Setup::nodes(3).start().await;
    let client = cluster.client().await;
    let columns = parse_columns("id int, word varchar(3) not null").unwrap();
    let mut spec = TableSpec::new("words", columns, &["id"]);
    spec.load = Some(Load {
        kind: LoadKind::Restore,
        id: "by hand".to_owned(),
    });
    let table = client.create_table(spec).await.unwrap();
    let definition = table.definition();
    let row = |word: Value| block_of(definition, 9_000..9_001, &word);

    let mut long_key = Vec::new();
    let good = row("ok".into());
    let (key, body) = block::rows(&good).next().unwrap().unwrap();
    block::push(&mut long_key, &[key, &[0]].concat(), body);
    for (last, cause) in [
        (row("four".into()), "row 101 of the block: column word"),
        (row(Value::Null), "cannot be null"),
        (row(Value::Bytes(vec![0xff])), "not encoded"),
        (long_key, "not encoded"),
        (good[..good.len() - 1].to_vec(), "middle of a row"),
    ] {
        let rows = [block_of(definition, 8_000..8_100, &"bad".into()), last].concat();
        assert_refused(table.load_block(rows).await, Reason::InvalidArgument, cause);
    }
    for (ids, word) in [(0..5_000, "old"), (0..5_000, "old"), (4_000..6_000, "new")] {
        let rows = block_of(definition, ids, &word.into());
        table.load_block(rows).await.unwrap();
    }

    let spec = IndexSpec::new("by_word", "words", &["word"], IndexKind::Local);
    build_index(&client, spec).await.unwrap();
    let indexed = table.load_block(good.clone()).await;
    assert_refused(indexed, Reason::Refused, "table words");
    client.publish_tables(&[definition.id()]).await.unwrap();
    assert_refused(table.load_block(good).await, Reason::Refused, "table words");

    assert_eq!(table.count(Scan::default()).await.unwrap(), 6_000);
    let found = cluster
        .report("scan --table words --where word=new --count")
        .await;
    assert_eq!(found["count"], 1_000);
}
