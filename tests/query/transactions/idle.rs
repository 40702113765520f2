//! A transaction whose client goes silent is rolled back. The limit is fixed, so this takes a minute.

use withy_client::Reason;

use super::stream::SessionStream;
use crate::harness::Setup;
use crate::query::answer::lines_of;

#[tokio::test]
#[cfg_attr(not(has_time), ignore = "needs WITHY_LONG")]
async fn an_idle_transaction_gives_up_its_rows_and_cannot_commit() {
    let cluster = Setup::nodes(1).start().await;
    let client = cluster.client().await;
    lines_of(&client, "create table t (id int primary key, n int)").await;
    lines_of(&client, "insert into t values (1, 10)").await;
    let mut silent = SessionStream::open(&cluster.nodes[0]).await;
    silent.run("begin").await;
    silent.run("select n from t where id = 1 for update").await;
    silent.run("update t set n = 11 where id = 1").await;

    let mut waiting = SessionStream::open(&cluster.nodes[0]).await;
    let take = "select n from t where id = 1 for update";
    waiting.send(&format!("{take} nowait"));
    assert_eq!(waiting.answer().await.unwrap_err().reason, Reason::LockHeld);
    assert_eq!(waiting.run(take).await, ["10"]);

    silent.send("commit");
    let refusal = silent.answer().await.unwrap_err();
    assert_eq!(refusal.reason, Reason::TransactionFailed);
    assert!(refusal.to_string().contains("idle"), "{refusal}");
    assert_eq!(lines_of(&client, "select n from t").await, ["10"]);
}
