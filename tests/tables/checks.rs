//! A CHECK holds on every path that writes rows, and survives a backup as serial columns do.

use std::fs;

use serde_json::json;
use withy_client::{
    Condition, IndexKind, IndexSpec, Reason, Row, Scan, TableClient, Txn, Update, Value, Write,
};

use crate::harness::{Cluster, Setup, assert_refused, build_index, key, put_all, scan_values};

const CREATE: &str = "table create items --key id \
                      --columns 'id int default serial(), stock int, most int default 100' \
                      --check 'stock >= 0' --check 'fits: stock <= most'";
const NEGATIVE: &str = "check items_stock_check of table items";
const TOO_MANY: &str = "check fits of table items";
/// Enough for a transaction over all to span several groups.
const ROWS: i64 = 8;

fn stocked(id: i64, stock: i64) -> Row {
    Row::from([("id", Value::Int(id)), ("stock", Value::Int(stock))])
}

fn add(stock: i64) -> Update {
    Update::default().plus("stock", stock)
}

async fn start(nodes: usize) -> (Cluster, TableClient) {
    let cluster = Setup::nodes(nodes).start().await;
    cluster.run(CREATE).await.exits(0);
    let items = cluster.client().await.table("items").await.unwrap();
    put_all(&items, (0..ROWS).map(|id| stocked(id, 5))).await;
    (cluster, items)
}

/// Tries each kind of write with a violating row, and checks that the table stays as it is.
async fn assert_violations_are_refused(cluster: &Cluster) {
    let always = Condition::default;
    let violation = Reason::CheckViolation;
    let client = cluster.client().await;
    let items = client.fetch_table("items").await.unwrap();
    let before = scan_values(&items, Scan::default()).await;

    let put = items.put(stocked(0, -1), always()).await;
    assert_refused(put, violation, NEGATIVE);
    let over_default = items.put(stocked(0, 101), always()).await;
    assert_refused(over_default, violation, TOO_MANY);
    let taken = items.update(key(0), add(-6), always()).await;
    assert_refused(taken, violation, NEGATIVE);
    let lowered = Update::default().set("most", 4);
    let lowered = items.update(key(0), lowered, always()).await;
    assert_refused(lowered, violation, TOO_MANY);

    let batch = vec![
        Write::Put(stocked(0, -1), always()),
        Write::Update(key(1), add(-6), always()),
        Write::Put(stocked(2, 5), always()),
    ];
    let results = items.batch_write(batch).await;
    let reasons: Vec<_> = results
        .into_iter()
        .map(|it| it.err().map(|it| it.reason))
        .collect();
    assert_eq!(reasons, [Some(violation), Some(violation), None]);

    let take_one = |txn: Txn, id| txn.update("items", key(id), add(-1));
    let writes = || (0..ROWS).fold(Txn::default(), take_one);
    let put = writes().put("items", stocked(ROWS, -1));
    assert_refused(client.txn(put).await, violation, NEGATIVE);
    for id in 0..ROWS {
        let overdrawn = writes().update("items", key(id), add(-5));
        assert_refused(client.txn(overdrawn).await, violation, NEGATIVE);
    }
    assert_eq!(scan_values(&items, Scan::default()).await, before);
}

#[tokio::test]
async fn a_check_holds_on_puts_updates_batches_and_transactions() {
    let (cluster, items) = start(3).await;
    assert_violations_are_refused(&cluster).await;
    // A global index sends each write down another path.
    let index = IndexSpec::new("by_stock", "items", &["stock"], IndexKind::GlobalHash);
    build_index(&cluster.client().await, index).await.unwrap();
    assert_violations_are_refused(&cluster).await;

    let always = Condition::default;
    items.update(key(0), add(-5), always()).await.unwrap();
    let unknown = Row::from([("id", Value::Int(ROWS))]);
    items.put(unknown, always()).await.unwrap();
    let no_id = items
        .put(Row::from([("stock", Value::Int(1))]), always())
        .await;
    assert_refused(no_id, Reason::InvalidArgument, "use SQL's INSERT");
    let update = cluster.run("update --table items 0 --add stock=-1").await;
    update.exits(1).says(NEGATIVE);
}

#[tokio::test]
async fn an_import_names_the_violating_line() {
    let (cluster, items) = start(1).await;
    let import = async |lines: &str| {
        fs::write(cluster.path("items.csv"), lines).unwrap();
        cluster.run("import items.csv --table items").await
    };
    let before = scan_values(&items, Scan::default()).await;
    let negative = import("id,stock\n20,1\n21,-1\n").await;
    negative.fails().says("line 3").says(NEGATIVE);
    let no_id = import("stock\n1\n").await;
    no_id.fails().says("line 2").says("use SQL's INSERT");
    let over_default = import("id,stock\n20,101\n").await;
    over_default.fails().says("line 2").says(TOO_MANY);
    assert_eq!(scan_values(&items, Scan::default()).await, before);

    import("id,stock,most\n20,101,200\n").await.exits(0);
    assert_eq!(items.count(Scan::default()).await, Ok(ROWS as u64 + 1));
}

#[tokio::test]
async fn a_restored_table_has_its_checks_and_its_serial_column() {
    let (cluster, _) = start(1).await;
    let described = cluster.report("table describe items").await;
    let checks = json!([
        {"name": "items_stock_check", "expression": "stock >= 0"},
        {"name": "fits", "expression": "stock <= most"},
    ]);
    assert_eq!(described["checks"], checks);
    assert_eq!(described["columns"][0]["default"], "serial()");

    cluster.run("backup saved").await.exits(0);
    cluster.run("table drop items").await.exits(0);
    cluster.run("restore saved").await.exits(0);
    assert_eq!(cluster.report("table describe items").await, described);
    assert_violations_are_refused(&cluster).await;
}
