//! The end of a job: catching up, and then the short freeze in which the two tables trade places.

use std::time::Duration;

use tokio::time::{Instant, timeout};
use withy_model::{Error, Reason, Result, TableId};
use withy_proto::peer::txn_step::Kind;

use super::replay;
use super::work::{Halt, Work};
use crate::cluster::{Extent, reshapes};
use crate::routing::RetryState;
use crate::txn::holders;

/// How long a driver replays before it looks at its job again.
const ROUND_TIME: Duration = Duration::from_millis(1_500);
/// How long writes may wait, at first and at most.
const FIRST_FREEZE: Duration = Duration::from_millis(600);
const LONGEST_FREEZE: Duration = Duration::from_secs(4);
/// A job begins again this often when its shadow lacks rows, so that it can name them.
const MOST_RESTARTS: u32 = 2;

/// How long the next freeze may last. It grows while none succeeds, so that a slow or busy cluster gets
/// its swap in the end.
pub(super) struct Patience(Duration);

impl Default for Patience {
    fn default() -> Self {
        Self(FIRST_FREEZE)
    }
}

impl Patience {
    fn grow(&mut self, factor: f64) {
        self.0 = self.0.mul_f64(factor).min(LONGEST_FREEZE);
    }
}

/// Replays for a while. Returns how long it took to reach what was the present when it began, if it did.
pub(super) async fn catch_up(work: &mut Work<'_>) -> Result<Option<Duration>, Halt> {
    let began = Instant::now();
    let goal = work.present_tick().await?;
    while work.job.tick < Some(goal) {
        if began.elapsed() > ROUND_TIME {
            return Ok(None);
        }
        replay::advance(work, goal).await?;
    }
    Ok(Some(began.elapsed()))
}

/// Catches up, and swaps if that was quick.
pub(super) async fn advance(work: &mut Work<'_>, patience: &mut Patience) -> Result<(), Halt> {
    // A large transaction would hold the freeze up.
    drain(work, work.source_id()).await?;
    if catch_up(work)
        .await?
        .is_none_or(|time| time > patience.0 / 3)
    {
        patience.grow(1.02);
        return Ok(());
    }
    work.edit(reshapes::freeze).await?;
    work.pause_for_test("reshape-frozen").await;
    let Ok(finished) = timeout(patience.0, finish(work)).await else {
        patience.grow(1.5);
        return Err(Error::new(
            Reason::Unreachable,
            "writes have waited long enough for the swap",
        )
        .into());
    };
    let Some(floor) = finished? else {
        return begin_again(work).await;
    };
    work.pause_for_test("reshape-swap").await;
    Ok(work
        .edit(|state, job| reshapes::swap(state, job, floor))
        .await?)
}

/// Replays all that the frozen table will ever have. Returns a tick that none of its writes has passed, or
/// `None` if the shadow lacks rows.
async fn finish(work: &mut Work<'_>) -> Result<Option<u64>, Halt> {
    work.until_known().await?;
    let (rows, tick) = drain(work, work.source_id()).await?;
    while work.job.tick < Some(tick) {
        replay::advance(work, tick).await?;
    }
    let is_whole = !work.copies() || drain(work, work.target.id()).await?.0 == rows;
    Ok(is_whole.then_some(tick))
}

async fn begin_again(work: &mut Work<'_>) -> Result<(), Halt> {
    if work.job.restarts >= MOST_RESTARTS {
        let key = work.target.spec().key.join(", ");
        let message =
            format!("two rows have had the same values of ({key}) while the table was copied");
        return Err(Halt::Unfit(Error::new(Reason::UniqueViolation, message)));
    }
    tracing::warn!(
        "the copy of table {} lacks rows, and begins again",
        work.target.name()
    );
    Ok(work.edit(reshapes::restart).await?)
}

/// Waits for the transactions that hold a part of the table now, also those that only read it. Returns its
/// rows, and the highest tick of its groups.
async fn drain(work: &Work<'_>, table: TableId) -> Result<(u64, u64)> {
    let router = &work.parts.histories.router;
    let deadline = RetryState::default().deadline;
    match holders::call(
        router,
        &[Extent::whole(table)],
        Kind::Drain(table.0),
        deadline,
    )
    .await
    {
        // A group that has split meanwhile may have counted its child's rows too.
        Ok(replies) if replies.iter().all(|it| it.children.is_empty()) => {
            let rows = replies.iter().map(|it| it.rows).sum();
            Ok((rows, replies.iter().map(|it| it.tick).max().unwrap_or(0)))
        }
        _ => Err(Error::new(
            Reason::Contended,
            "the table's transactions have not ended",
        )),
    }
}
