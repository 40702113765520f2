//! The plans of tickets that were just given out. A client asks for a result's columns and then for
//! its rows, and mostly of the same node, which so plans the query only once.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prost::Message;
use withy_proto::v1::SqlRequest;

use crate::plan::Query;

const MOST_PLANS: usize = 32;
const MOST_REQUEST_BYTES: usize = 32 << 10;
/// A plan has the catalog and the `now()` of the time at which it was made, so it is used only soon.
const LIFETIME: Duration = Duration::from_millis(250);

#[derive(Default)]
pub(crate) struct Plans(Mutex<VecDeque<Kept>>);

struct Kept {
    number: u64,
    request: SqlRequest,
    query: Query,
    since: Instant,
}

impl Plans {
    /// Returns the number for the ticket, which is 0 if the plan is not kept.
    pub fn keep(&self, request: SqlRequest, query: Query) -> u64 {
        if request.encoded_len() > MOST_REQUEST_BYTES {
            return 0;
        }
        let number = rand::random();
        let mut plans = self.0.lock();
        plans.retain(|it| it.since.elapsed() < LIFETIME);
        plans.truncate(MOST_PLANS - 1);
        plans.push_front(Kept {
            number,
            request,
            query,
            since: Instant::now(),
        });
        number
    }

    pub fn take(&self, number: u64, request: &SqlRequest) -> Option<Query> {
        let mut plans = self.0.lock();
        let place = plans.iter().position(|it| it.number == number)?;
        let kept = plans.remove(place)?;
        (kept.request == *request && kept.since.elapsed() < LIFETIME).then_some(kept.query)
    }
}
