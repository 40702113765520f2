//! The one thread that writes and syncs the logs of all groups.
//!
//! Writes take effect in the order that they were handed in, and all that waited share one sync. After a failure
//! nothing more is reported as synced.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::engine::{Batch, Engine, Slice};

/// How many cut entries go with one batch, so that cutting a long log delays no sync by much.
const ERASED_AT_ONCE: usize = 128;

pub(super) type Done = Box<dyn FnOnce(io::Result<()>) + Send>;

pub(super) enum Order {
    Write(Vec<(Slice, Option<Slice>)>, Done),
    /// Removes, in time, the keys that are a prefix and one of these numbers. They are never written again.
    Erase(Vec<u8>, Range<u64>),
    Stop,
}

pub(super) fn spawn(engine: Arc<dyn Engine>) -> io::Result<(Sender<Order>, JoinHandle<()>)> {
    let (orders, queue) = mpsc::channel();
    Ok((orders, std::thread::Builder::new().name("withy-log".into()).spawn(move || run(&*engine, &queue))?))
}

fn run(engine: &dyn Engine, queue: &Receiver<Order>) {
    let mut erasing: VecDeque<(Vec<u8>, Range<u64>)> = VecDeque::new();
    let mut failure: Option<io::Error> = None;
    let mut stopping = false;
    while !stopping {
        let first = match erasing.is_empty() {
            true => Some(queue.recv().unwrap_or(Order::Stop)),
            false => queue.recv_timeout(Duration::from_millis(2)).ok(),
        };
        let (mut batch, mut waiting) = (Batch::new(), Vec::new());
        for order in first.into_iter().chain(queue.try_iter()) {
            match order {
                Order::Write(pairs, done) => {
                    batch.extend(pairs);
                    waiting.push(done);
                }
                Order::Erase(prefix, numbers) => erasing.push_back((prefix, numbers)),
                Order::Stop => stopping = true,
            }
        }
        if let Some((prefix, numbers)) = erasing.front_mut() {
            let keys = numbers
                .take(ERASED_AT_ONCE + batch.len())
                .map(|it| Slice::from([prefix, &it.to_be_bytes()[..]].concat()));
            batch.extend(keys.map(|key| (key, None)));
            erasing.pop_front_if(|(_, numbers)| numbers.is_empty());
        }
        if failure.is_none() {
            failure = engine.commit(batch).and_then(|()| if waiting.is_empty() { Ok(()) } else { engine.sync() }).err();
        }
        for done in waiting {
            let failed =
                |cause: &io::Error| Err(io::Error::new(cause.kind(), format!("cannot write the log: {cause}")));
            done(failure.as_ref().map_or(Ok(()), failed));
        }
    }
}
