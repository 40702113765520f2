//! Read, change, write: a transaction that starts over if what it read has changed.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use withy_model::{Error, Reason, Result, Row, Value};

use crate::{Client, Condition, Txn, TxnOutcome};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
/// Short, or a caller that keeps losing would get few tries beside those that have just begun.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Client {
    /// Reads `keys` at one instant, gives their rows to `change`, and commits the transaction that it returns if none
    /// of them has changed. Otherwise it starts over, and fails with [`Reason::Contended`] after the client's timeout.
    ///
    /// `change` may be called many times. An error from it ends the call. So does a failed condition of its own, whose
    /// place is counted among its conditions.
    pub async fn modify(
        &self,
        keys: &[(&str, Vec<Value>)],
        mut change: impl FnMut(&[Option<Row>]) -> Result<Txn>,
    ) -> Result<TxnOutcome> {
        let deadline = Instant::now() + self.timeout;
        let mut longest = FIRST_PAUSE;
        loop {
            let rows = self.txn(reads(keys)).await?.results;
            // These conditions come first, so that one of the caller's fails only on rows that are still current.
            let txn = unchanged(keys, &rows).followed_by(change(&rows)?);
            let mut outcome = self.txn(txn).await?;
            if outcome.failed_condition.is_none_or(|place| place >= keys.len()) {
                outcome.failed_condition = outcome.failed_condition.map(|place| place - keys.len());
                return Ok(outcome);
            }
            let pause = longest.mul_f64(rand::random::<f64>());
            if Instant::now() + pause >= deadline {
                let (time, last) = (self.timeout, outcome.message);
                let message =
                    format!("others kept changing the rows for {time:?}, so nothing was written; last: {last}");
                return Err(Error::new(Reason::Contended, message));
            }
            sleep(pause).await;
            longest = LONGEST_PAUSE.min(longest * 2);
        }
    }
}

fn reads(keys: &[(&str, Vec<Value>)]) -> Txn {
    keys.iter().fold(Txn::default(), |txn, (table, key)| txn.get(table, key.clone()))
}

fn unchanged(keys: &[(&str, Vec<Value>)], rows: &[Option<Row>]) -> Txn {
    keys.iter().zip(rows).fold(Txn::default(), |txn, ((table, key), row)| {
        let condition = row.as_ref().map_or_else(Condition::absent, |row| Condition::version(row.version()));
        txn.when(table, key.clone(), condition)
    })
}
