//! The steps of a purge that a group's leader takes, and those that each node does. `control::purge` has their order.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use withy_model::{TableId, limits};
use withy_proto::peer::purge_step::Scrub;
use withy_proto::peer::{PurgeMark, PurgeReply};
use withy_proto::store::history_state::Mark;
use withy_proto::store::{AgeHistory, command};
use withy_store::{GroupError, Store};

use crate::context::{Context, blocking};
use crate::replica::{Registry, Replica};

/// How long a mark waits for the transactions that were under way.
const INTENTS_TIME: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);
/// The outcomes of so many scrubs are kept.
const KEPT_SCRUBS: usize = 16;

pub(super) fn waiting(waiting_for: Vec<String>) -> PurgeReply {
    PurgeReply {
        waiting_for,
        ..PurgeReply::default()
    }
}

/// The group's rows that are due must have been deleted.
pub(super) async fn mark(replica: &Replica) -> Result<PurgeReply, GroupError> {
    let group = &replica.group;
    replica.read_barrier().await?;
    // A delete that has committed elsewhere takes effect here only once its intent is resolved.
    let began = Instant::now();
    while !group.lingering(began.elapsed()).0.is_empty() {
        if began.elapsed() > INTENTS_TIME {
            return Ok(waiting(vec![format!(
                "a transaction that holds rows of group {}",
                group.id
            )]));
        }
        sleep(POLL).await;
    }
    replica.advance_age().await;
    let mut histories = BTreeMap::new();
    for (id, _) in group
        .meta()
        .tables
        .iter()
        .filter(|it| it.1.history_kept().is_some())
    {
        let state = group.history_state(*id).map_err(|_| GroupError::Blocked)?;
        if state.written_bytes > state.dropped_bytes {
            histories.insert(
                id.0,
                Mark {
                    micros: 0,
                    tick: state.last_tick + 1,
                    bytes: state.written_bytes,
                },
            );
        }
    }
    let mark = PurgeMark {
        tick: group.clock(),
        age_ms: group.ages_ms().0,
        histories,
    };
    Ok(PurgeReply {
        mark: Some(mark),
        ..PurgeReply::default()
    })
}

pub(super) async fn release(replica: &Replica, mark: PurgeMark) -> Result<PurgeReply, GroupError> {
    let group = &replica.group;
    replica.check_leading()?;
    // This also has a snapshot logged that is open only in memory, and forgets the answers that are old enough.
    replica.advance_age().await;
    let (age_ms, oldest_answer_ms) = group.ages_ms();
    let meta = group.meta();
    let name = |id: &u32| {
        meta.tables
            .get(&TableId(*id))
            .filter(|it| it.index_of().is_none())
            .map(|it| it.name())
    };
    let describe = |pin: Option<&withy_proto::store::Pin>| match pin {
        Some(pin) => format!(
            "snapshot {:016x} of {}",
            pin.id,
            Vec::from_iter(pin.tables.iter().filter_map(name)).join(", ")
        ),
        None => "snapshots that an earlier leader may have opened, for up to a minute".to_owned(),
    };
    let mut holders = Vec::from_iter(meta.pins.older_than(mark.tick).map(describe));
    if oldest_answer_ms.is_some_and(|it| it <= mark.age_ms) && age_ms >= mark.age_ms {
        let time = limits::REQUEST_ID_RETENTION;
        holders.push(format!(
            "the answers to writes that may be sent again, which are kept for {time:?}"
        ));
    }
    if !holders.is_empty() {
        return Ok(waiting(holders));
    }
    for (table, cut) in mark.histories {
        let command = AgeHistory {
            table,
            cut: Some(cut),
            ..AgeHistory::default()
        };
        replica.propose(command::Kind::AgeHistory(command)).await?;
    }
    let index = group.applied().map_or(0, |it| it.index);
    Ok(PurgeReply {
        index,
        ..PurgeReply::default()
    })
}

/// The rewritings of this node's files.
#[derive(Default)]
pub(crate) struct Scrubs {
    /// By the id of their purge. `None` while one runs, and then why it failed, if it did.
    outcomes: Mutex<BTreeMap<u64, Option<Result<(), String>>>>,
}

impl Scrubs {
    /// Begins the scrub if that is asked and possible, and says what it waits for.
    pub(super) fn take(
        self: &Arc<Self>,
        context: &Arc<Context>,
        store: &Arc<Store>,
        registry: &Arc<Registry>,
        scrub: Scrub,
    ) -> Vec<String> {
        let working = || vec!["which is writing its files anew".to_owned()];
        let mut outcomes = self.outcomes.lock();
        match outcomes.get(&scrub.id).cloned() {
            Some(Some(Ok(()))) => return Vec::new(),
            Some(None) => return working(),
            // The next call tries again.
            Some(Some(Err(cause))) if scrub.begins => {
                return Vec::from_iter(outcomes.remove(&scrub.id).map(|_| cause));
            }
            _ => {}
        }
        let is_behind = |group: &&Arc<withy_store::Group>| {
            let index = scrub
                .indexes
                .get(&group.id.0)
                .filter(|_| registry.get(group.id).is_some());
            index.is_none_or(|&index| group.applied().is_none_or(|it| it.index < index))
        };
        if let Some(group) = store.groups_after_splits().iter().find(is_behind) {
            return vec![format!(
                "whose replica of group {} has yet to catch up",
                group.id
            )];
        }
        if !scrub.begins {
            return Vec::new();
        }
        if outcomes.len() >= KEPT_SCRUBS {
            outcomes.retain(|_, outcome| outcome.is_none());
        }
        outcomes.insert(scrub.id, None);
        let all = self.clone();
        let work = rewrite(
            context.clone(),
            store.clone(),
            registry.clone(),
            scrub.indexes,
        );
        context.spawn(async move {
            let outcome = match work.await {
                Ok(true) => Ok(()),
                Ok(false) => Err("whose disk has no room for a second copy of its rows".to_owned()),
                Err(cause) => Err(format!("which cannot write its files anew: {cause}")),
            };
            all.outcomes.lock().insert(scrub.id, Some(outcome));
        });
        working()
    }
}

/// Cuts each log after its entry of `indexes`, and has the store and the cache of columns erase what they gave up.
async fn rewrite(
    context: Arc<Context>,
    store: Arc<Store>,
    registry: Arc<Registry>,
    indexes: BTreeMap<u64, u64>,
) -> io::Result<bool> {
    loop {
        let mut is_cut = true;
        for replica in registry.all() {
            if let Some(&index) = indexes.get(&replica.group.id.0) {
                is_cut &= replica.cut_log_through(index).await?;
            }
        }
        if is_cut {
            break;
        }
        sleep(POLL).await;
    }
    blocking(move || {
        context.forget_columns();
        store.purge()
    })
    .await
}
