//! Rows expire on time through splits, moves and restarts, and whatever one node's clock says.

use std::time::Duration;

use withy_client::{Condition, Partitioning, Reason, Scan, TableClient, Txn, Update, Value, Write};
use withy_model::EXPIRY_COLUMN;

use super::time::{HOUR, micros, now_micros};
use super::{create_expiring, expiring_at, hashed, stored_rows};
use crate::harness::{
    Hold, Setup, ensure, eventually, item, key, partition_of, put_all, scan_values,
};

/// The expiries of all rows, in order of key.
async fn expiries(table: &TableClient) -> Vec<Value> {
    let mut scan = Scan::default().from(0);
    scan.columns = vec![EXPIRY_COLUMN.to_owned()];
    scan_values(table, scan).await.concat()
}

#[tokio::test]
async fn rows_still_expire_after_splits_a_move_and_a_restart() {
    let mut cluster = Setup::nodes(4).faults().start().await;
    let sweep = Hold::at("sweep", &cluster.nodes);
    let client = cluster.client().await;
    let table = create_expiring(&client, "items", Partitioning::Range(Vec::new())).await;
    let soon = now_micros() + 1_000_000;
    let later = now_micros() + micros(HOUR);
    let row = |id: i64| expiring_at(item(id, 1), Some(if id % 2 == 0 { soon } else { later }));
    put_all(&table, (0..200).map(row)).await;

    table.split(key(100)).await.unwrap();
    let leaving = partition_of(&table, 0).await;
    let staying = partition_of(&table, 100).await;
    cluster.move_partition(leaving, "n0", "n3").await;
    let view = cluster.quiescent().await;
    assert_ne!(view.group_of(leaving), view.group_of(staying));
    cluster.kill_all();
    cluster.restart(&[0, 1, 2, 3]).await;
    cluster.healthy().await;

    let until_stored = async |wanted: u64| {
        eventually(&format!("{wanted} rows take space"), async || {
            let rows = stored_rows(&table).await;
            ensure(rows == wanted, rows)
        })
        .await;
    };
    until_stored(200).await;
    drop(sweep);
    until_stored(100).await;
    assert_eq!(expiries(&table).await, vec![Value::Timestamp(later); 100]);
    cluster.verified().await;
}

#[tokio::test]
async fn a_clock_an_hour_ahead_ends_no_row_early() {
    check_wrong_clock(micros(HOUR)).await;
}

#[tokio::test]
async fn a_clock_an_hour_behind_keeps_no_row_late() {
    check_wrong_clock(-micros(HOUR)).await;
}

async fn check_wrong_clock(error_micros: i64) {
    const ROWS: i64 = 100;
    let mut cluster = Setup::nodes(0).faults().prepare();
    let error = error_micros.to_string();
    cluster.spare_node("n1").set_fault("clock", &error);
    for _ in 0..3 {
        cluster.add_node(&[]).await;
    }
    cluster
        .quiescent_where("the wrong node leads its share", |view| {
            view.node("n1").leaders >= 2 && view.node("n2").leaders >= 2
        })
        .await;
    let table = create_expiring(&cluster.client().await, "items", hashed()).await;
    let put_rows = async |first: i64, ttl: Duration| {
        let put = |id: i64| Write::PutExpiring(item(id, 1), ttl, Condition::default());
        let writes = (first..first + ROWS).map(put).collect();
        assert!(table.batch_write(writes).await.iter().all(Result::is_ok));
    };

    // A leader that has yet to hear all three clocks may give a row too long, but never too little.
    let ttl = HOUR / 2;
    let lasting = eventually("each time to live counts from the true time", async || {
        let least = now_micros() + micros(ttl);
        put_rows(0, ttl).await;
        let most = now_micros() + micros(ttl) + 1_000_000;
        let found = expiries(&table).await;
        assert_eq!(found.len(), ROWS as usize);
        for expiry in &found {
            assert!(matches!(expiry, Value::Timestamp(at) if *at >= least));
            ensure(
                matches!(expiry, Value::Timestamp(at) if *at <= most),
                expiry,
            )?;
        }
        Ok(found)
    })
    .await;

    put_rows(ROWS, Duration::from_millis(300)).await;
    eventually("the brief rows are swept", async || {
        let rows = stored_rows(&table).await;
        ensure(rows <= ROWS as u64, rows)
    })
    .await;
    assert_eq!(expiries(&table).await, lasting);
}

#[tokio::test]
async fn a_write_does_not_see_a_row_that_was_due_while_it_was_an_intent() {
    let cluster = Setup::nodes(1).faults().start().await;
    let client = cluster.client().await;
    let table = create_expiring(&client, "items", Partitioning::Range(vec![1.into()])).await;
    let _sweep = Hold::at("sweep", &cluster.nodes);
    let hold = Hold::at("committed", &cluster.nodes);
    let txn = Txn::default()
        .put("items", item(0, 7))
        .put("items", expiring_at(item(1, 7), Some(now_micros())));
    let writing = async {
        hold.reached().await;
        let update = Update::default().set("size", 8);
        let updated = table.update(key(1), update, Condition::default()).await;
        drop(hold);
        updated
    };
    let (outcome, updated) = tokio::join!(client.txn(txn), writing);
    assert!(outcome.unwrap().committed);
    assert_eq!(updated.unwrap_err().reason, Reason::RowNotFound);
}
