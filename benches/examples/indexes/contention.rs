//! Transactions that each add to three of five rows, so that any two of them conflict.

use std::time::{Duration, Instant};

use rand::seq::index::sample;
use tokio::task::JoinSet;
use withy_client::{Client, IndexKind, Txn, Update, Value};

use crate::cluster::Result;
use crate::{CLIENTS, rows};

const TABLE: &str = "contended";
const ROWS: usize = 5;
const ROWS_EACH: usize = 3;

/// The commits in a second: of one client, and of all.
pub async fn measure(client: &Client, duration: Duration) -> Result<[f64; 2]> {
    let index = rows::index("contended_by_tag", TABLE, IndexKind::Local);
    let table = rows::create(client, TABLE, vec![index], ROWS as i64).await?;
    let mut rates = [0.0; 2];
    let mut all_commits = 0;
    for (rate, clients) in rates.iter_mut().zip([1, CLIENTS]) {
        let began = Instant::now();
        let mut tasks = JoinSet::new();
        for _ in 0..clients {
            tasks.spawn(keep_committing(client.clone(), began + duration));
        }
        let mut commits = 0;
        while let Some(joined) = tasks.join_next().await {
            commits += joined??;
        }
        *rate = commits as f64 / began.elapsed().as_secs_f64();
        all_commits += commits;
    }

    let mut added = 0;
    for number in 0..ROWS as i64 {
        let row = table.get(vec![Value::Int(number)]).await?;
        let Some(&Value::Int(tag)) = row.as_ref().and_then(|row| row.get("tag")) else {
            return Err(format!("row {number} is gone").into());
        };
        added += tag - rows::tag(number);
    }
    if added != all_commits * ROWS_EACH as i64 {
        return Err(format!("{all_commits} commits added {added}").into());
    }
    Ok(rates)
}

/// Returns how many transactions it committed.
async fn keep_committing(client: Client, end: Instant) -> withy_client::Result<i64> {
    let mut commits = 0;
    while Instant::now() < end {
        let mut txn = Txn::default();
        for number in sample(&mut rand::rng(), ROWS, ROWS_EACH) {
            let add = Update::default().plus("tag", 1);
            txn = txn.update(TABLE, vec![Value::Int(number as i64)], add);
        }
        commits += i64::from(client.txn(txn).await?.committed);
    }
    Ok(commits)
}
