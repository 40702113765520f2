//! Merging calls that are made at the same time.
//!
//! A call that finds its lane free goes at once, by itself. Those that come meanwhile go together in the next request,
//! which is sent only after each of them began, so each is as linearizable as it would be alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};
use withy_model::{Error, GroupId, Reason, Result, TableId};

use crate::Client;
use crate::retry::Aim;

const CALLS_AT_ONCE: usize = 256;
/// How long a call waits behind a request that is slow, before it is sent beside it.
const PATIENCE: Duration = Duration::from_millis(100);

/// A kind of call of which several fit in one request.
pub(crate) trait Call: Sized + Send + 'static {
    type Reply: Send;

    fn lanes(client: &Client) -> &Lanes<Self>;

    /// Whether it names its row by a plain key of `kv`.
    fn is_plain(&self) -> bool;

    fn is_small(&self) -> bool;

    fn send_alone(self, client: &Client, aim: Aim) -> impl Future<Output = Result<Self::Reply>> + Send;

    /// Returns one result for each call.
    fn send_together(
        calls: Vec<Self>,
        client: &Client,
        group: GroupId,
    ) -> impl Future<Output = Vec<Result<Self::Reply>>> + Send;
}

type LaneId = (TableId, GroupId, bool);
type Waiting<C> = (C, Instant, oneshot::Sender<Result<<C as Call>::Reply>>);

/// The lanes that are busy, each with the calls that wait in it.
pub(crate) struct Lanes<C: Call>(Mutex<HashMap<LaneId, Vec<Waiting<C>>>>);

/// Keeps a lane busy. Dropping it hands the lane to those who wait, even if its own call was abandoned.
struct Turn<'a, C: Call>(&'a Client, &'a Lanes<C>, LaneId);

impl<C: Call> Default for Lanes<C> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<C: Call> Lanes<C> {
    /// Takes the next calls. If there are none and the caller has the turn, the lane becomes free.
    fn take(&self, id: LaneId, has_turn: bool) -> Option<Vec<Waiting<C>>> {
        let mut lanes = self.0.lock();
        let waiting = lanes.get_mut(&id)?;
        waiting.retain(|(.., reply)| !reply.is_closed());
        let next: Vec<_> = waiting.drain(..waiting.len().min(CALLS_AT_ONCE)).collect();
        if next.is_empty() && has_turn {
            lanes.remove(&id);
        }
        Some(next).filter(|next| !next.is_empty())
    }
}

impl<C: Call> Drop for Turn<'_, C> {
    fn drop(&mut self) {
        let (client, id) = (self.0, self.2);
        if let Some(first) = self.1.take(id, true) {
            let (own, mut next) = (client.clone(), Some(first));
            client.shared.runtime.spawn(async move {
                while let Some(waiting) = next {
                    send(&own, id.1, waiting).await;
                    // Those who just got their answers often call again at once.
                    tokio::task::yield_now().await;
                    next = C::lanes(&own).take(id, true);
                }
            });
        }
    }
}

async fn send<C: Call>(client: &Client, group: GroupId, waiting: Vec<Waiting<C>>) {
    let waited = waiting.first().map_or(Duration::ZERO, |(_, since, _)| since.elapsed());
    let client = Client { timeout: client.timeout.saturating_sub(waited), shared: Arc::clone(&client.shared) };
    let (calls, replies): (Vec<_>, Vec<_>) = waiting.into_iter().map(|(call, _, reply)| (call, reply)).unzip();
    let results = match <[C; 1]>::try_from(calls) {
        Ok([call]) => vec![call.send_alone(&client, Aim::Direct(group)).await],
        Err(calls) => C::send_together(calls, &client, group).await,
    };
    replies.into_iter().zip(results).for_each(|(reply, result)| drop(reply.send(result)));
}

impl Client {
    pub(crate) async fn merged<C: Call>(&self, table: TableId, aim: Aim, call: C) -> Result<C::Reply> {
        let (Aim::Direct(group), true) = (aim, call.is_small()) else {
            return Box::pin(call.send_alone(self, aim)).await;
        };
        let (lanes, id, (reply, mut result)) = (C::lanes(self), (table, group, call.is_plain()), oneshot::channel());
        let alone = {
            let mut busy = lanes.0.lock();
            if let Some(waiting) = busy.get_mut(&id) {
                waiting.push((call, Instant::now(), reply));
                None
            } else {
                busy.insert(id, Vec::new());
                Some(call)
            }
        };
        if let Some(call) = alone {
            let _turn = Turn(self, lanes, id);
            return Box::pin(call.send_alone(self, aim)).await;
        }
        let result = match timeout(PATIENCE.min(self.timeout / 8), &mut result).await {
            Ok(result) => result,
            Err(_) => {
                while let Some(waiting) = lanes.take(id, false) {
                    let client = self.clone();
                    self.shared.runtime.spawn(async move { send(&client, group, waiting).await });
                }
                result.await
            }
        };
        result.unwrap_or_else(|_| Err(Error::new(Reason::OutcomeUnknown, "the client's runtime has stopped")))
    }
}
