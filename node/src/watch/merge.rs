//! A k-way merge of the groups' histories of one table.
//!
//! A change is given out once every group is known to be complete up to it. A group that is behind
//! only because it is idle is asked to promise that tick. Each page names the groups that were split
//! off, whose changes all lie past the page before, so no key range is ever missed.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use withy_model::{GroupId, KeyRange, Result, TableId};
use withy_proto::peer::{HistoryPage, HistoryRead};
use withy_store::faults;

use super::{Change, Histories, Place};

/// What the pages of all groups may take together, and one of them at least.
const PAGES_BYTES: usize = 512 << 10;
const LEAST_PAGE_BYTES: usize = 16 << 10;
/// How long a leader waits for something to tell.
const POLL_MS: u32 = 500;

/// All changes from the end of the batch before, in order.
pub(crate) struct Batch {
    pub changes: Vec<Change>,
    pub end: Place,
}

/// One group's part.
#[derive(Default)]
struct Input {
    /// All that it has before `end`, and that has not been given out.
    changes: VecDeque<Change>,
    end: Place,
    /// Whether a call without a promise is under way, and one with.
    is_called: [bool; 2],
}

struct Answer {
    group: GroupId,
    had_promise: bool,
    page: Result<HistoryPage>,
}

pub(crate) struct Merge {
    histories: Histories,
    table: TableId,
    keys: KeyRange,
    /// Everything before this was given out.
    place: Place,
    /// A tick to get past, whether or not anything changes.
    goal: u64,
    inputs: BTreeMap<GroupId, Input>,
    calls: FuturesUnordered<BoxFuture<'static, Answer>>,
}

impl Input {
    fn at(end: Place) -> Self {
        Self {
            end,
            ..Self::default()
        }
    }

    /// Two calls may overlap, so a page can begin before `end`.
    fn add(&mut self, page: HistoryPage) -> Result<()> {
        for change in page.changes {
            let change = Change::new(change)?;
            if change.place >= self.end {
                self.changes.push_back(change);
            }
        }
        let end = Place {
            tick: page.next_tick,
            key: page.next_key,
        };
        self.end = end.max(self.end.clone());
        Ok(())
    }
}

/// Takes the changes before the lowest end, if that is past `place`.
fn take_complete(inputs: &mut BTreeMap<GroupId, Input>, place: &Place) -> Option<Batch> {
    let end = inputs.values().map(|input| &input.end).min()?;
    let end = Some(end).filter(|&end| end > place)?.clone();
    let mut changes = Vec::new();
    for input in inputs.values_mut() {
        let complete = input.changes.partition_point(|it| it.place < end);
        changes.extend(input.changes.drain(..complete));
    }
    changes.sort_by(|a, b| a.place.cmp(&b.place));
    Some(Batch { changes, end })
}

impl Merge {
    pub fn new(
        histories: Histories,
        table: TableId,
        keys: KeyRange,
        place: Place,
        goal: u64,
    ) -> Self {
        let groups = histories.groups().into_iter();
        Self {
            inputs: groups.map(|it| (it, Input::at(place.clone()))).collect(),
            histories,
            table,
            keys,
            place,
            goal,
            calls: FuturesUnordered::new(),
        }
    }

    /// Waits until the merge has got further, with changes or without. It can be cancelled.
    pub async fn next(&mut self) -> Result<Batch> {
        loop {
            if let Some(batch) = take_complete(&mut self.inputs, &self.place) {
                // No group holds the table any more, or a recovery has lost them all.
                if batch.end.tick == u64::MAX {
                    return Err(withy_store::cursor_expired());
                }
                self.place = batch.end.clone();
                return Ok(batch);
            }
            self.call_groups();
            let answer = self.calls.next().await;
            self.accept(answer.ok_or_else(withy_store::cursor_expired)?)?;
        }
    }

    /// Calls each group whose changes have all been given out.
    fn call_groups(&mut self) {
        let held = self.inputs.values().filter_map(|it| it.changes.back());
        let wanted = held.map(|it| it.place.tick).fold(self.goal, u64::max);
        let open = self.inputs.values().filter(|it| it.end.tick != u64::MAX);
        let limit_bytes = LEAST_PAGE_BYTES.max(PAGES_BYTES / open.count().max(1));
        for (&group, input) in &mut self.inputs {
            let has_promise = wanted != 0 && input.end.tick <= wanted;
            let is_needed = input.changes.is_empty() && input.end.tick != u64::MAX;
            if !is_needed || input.is_called[1] || input.is_called[usize::from(has_promise)] {
                continue;
            }
            input.is_called[usize::from(has_promise)] = true;
            let read = HistoryRead {
                table: self.table.0,
                tick: input.end.tick,
                key: input.end.key.clone(),
                start: self.keys.start.clone().into(),
                end: self.keys.end.clone().map(Bytes::from),
                limit_bytes: limit_bytes as u32,
                promise: if has_promise { wanted } else { 0 },
                wait_ms: POLL_MS,
            };
            let histories = self.histories.clone();
            self.calls.push(Box::pin(async move {
                Answer {
                    group,
                    had_promise: has_promise,
                    page: histories.page(group, read).await,
                }
            }));
        }
    }

    fn accept(&mut self, answer: Answer) -> Result<()> {
        let page = answer.page?;
        for child in page.children.iter().copied().map(GroupId) {
            if !self.histories.is_lost(child) && !faults::is_planted("watch-no-children") {
                let from_here = || Input::at(self.place.clone());
                self.inputs.entry(child).or_insert_with(from_here);
            }
        }
        // So the progress of an idle table, too, passes every tick that one of its groups has had.
        if !answer.had_promise && page.changes.is_empty() && page.next_tick != u64::MAX {
            self.goal = self.goal.max(page.clock);
        }
        let input = self.inputs.entry(answer.group).or_default();
        input.is_called[usize::from(answer.had_promise)] = false;
        input.add(page)
    }
}

#[cfg(test)]
mod tests {
    use withy_proto::peer::history_page;

    use super::*;

    fn page(ticks: &[u64], next_tick: u64) -> HistoryPage {
        let change = |&tick: &u64| history_page::Change {
            tick,
            key: "k".into(),
            entry: None,
        };
        HistoryPage {
            changes: ticks.iter().map(change).collect(),
            next_tick,
            ..HistoryPage::default()
        }
    }

    #[test]
    fn a_change_waits_for_every_group_and_pages_that_overlap_repeat_none() {
        let mut inputs = BTreeMap::from([3, 4].map(|it| (GroupId(it), Input::default())));
        let mut place = Place::default();
        let mut add = |group, page| {
            inputs.get_mut(&GroupId(group)).unwrap().add(page).unwrap();
            let batch = take_complete(&mut inputs, &place)?;
            place = batch.end;
            Some(Vec::from_iter(batch.changes.iter().map(|it| it.place.tick)))
        };
        assert_eq!(add(3, page(&[5, 9], 10)), None);
        assert_eq!(add(4, page(&[2, 6], 9)), Some(vec![2, 5, 6]));
        assert_eq!(add(4, page(&[2], 4)), None);
        assert_eq!(add(4, page(&[6, 9], 20)), Some(vec![9, 9]));
    }
}
