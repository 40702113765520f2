//! Calling the leaders for their histories of a table, through failovers, splits and moves.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use withy_model::{Error, GroupId, Reason, Result, Stage, Table, TableId, levels, table_changed};
use withy_proto::peer::{HistoryPage, HistoryRead, call, reply};
use withy_store::cursor_expired;

use super::Place;
use crate::cluster::retention;
use crate::context::now_micros;
use crate::gateway::not_applied;
use crate::routing::{AttemptError, MetaClient, Reports, RetryState, Router, mismatched, retry};

/// A group that gives no page for this long ends the watches on this node. Their clients try
/// another.
const PAGE_TIME: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Histories {
    pub router: Arc<Router>,
    pub meta: Arc<MetaClient>,
    pub reports: Reports,
}

impl Histories {
    /// A definition that can decode every change which this node has read.
    pub fn table(&self, id: TableId) -> Result<Arc<Table>> {
        match self.meta.view().table_with_id(id) {
            Some(table) if table.stage() == Stage::Retired => Err(table_changed(
                table.name(),
                "has got a new key, partitioning or type; watch it again with its initial rows",
            )),
            Some(table) => Ok(table.clone()),
            None => Err(Error::new(
                Reason::TableNotFound,
                "the watched table was dropped",
            )),
        }
    }

    /// Turns the table's history on, or keeps it from lapsing.
    pub(super) async fn keep_on(&self, table: &Table, retry: &RetryState) -> Result<()> {
        let now = now_micros();
        if retention::is_noted(&self.meta.view().state, table, now) {
            return Ok(());
        }
        let mut retry = RetryState::until(retry.deadline);
        self.reports
            .require(Some(levels::HISTORY), retry.deadline)
            .await?;
        let edit = |state: &mut _| retention::note_watched(state, table.name(), now);
        let changed = self.meta.change(None, &mut retry, edit).await;
        changed.map(drop).map_err(not_applied)
    }

    /// All groups that this node knows. Any may have changes from before it was split.
    pub(super) fn groups(&self) -> Vec<GroupId> {
        let view = self.meta.view();
        let groups = view.lookup.groups().map(|it| it.group);
        groups
            .filter(|&it| it != GroupId::META && !self.is_lost(it))
            .collect()
    }

    pub(super) fn is_lost(&self, group: GroupId) -> bool {
        self.meta.view().settings.lost_groups.contains(&group.0)
    }

    pub(super) async fn page(&self, group: GroupId, read: HistoryRead) -> Result<HistoryPage> {
        let id = TableId(read.table);
        let mut retry = RetryState::new(PAGE_TIME);
        let page = retry!(retry, async {
            if std::mem::take(&mut retry.catalog_is_stale) {
                self.meta.fresh_view(&mut retry).await?;
                if self.table(id)?.history_kept().is_none() {
                    return Err(cursor_expired().into());
                }
            }
            let call = call::Kind::History(read.clone());
            match self.router.call_leader(group, call, retry.deadline).await {
                Ok(reply::Kind::History(page)) => Ok(page),
                Ok(_) => Err(mismatched().into()),
                Err(error) => Err(AttemptError::Group(group, error)),
            }
        })?;
        if self.table(id)?.version() < page.table_version {
            self.meta.fresh_view(&mut retry).await?;
        }
        Ok(page)
    }

    /// A place after every write that was acknowledged before the call, and before every write that
    /// is sent after it.
    pub async fn present(&self, table: TableId) -> Result<Place> {
        let clocks = self.clocks(table, self.groups(), 0).await?;
        let tick = clocks.iter().map(|&(_, clock)| clock).max().unwrap_or(0);
        // A group that was split off since began at its parent's clock, so it is found there.
        let behind = clocks.into_iter().filter(|&(_, clock)| clock < tick);
        self.clocks(table, behind.map(|(group, _)| group).collect(), tick)
            .await?;
        Ok(Place::after_tick(tick))
    }

    /// Has these groups and their descendants make a promise. Returns the clocks of those that hold
    /// a part of the table.
    async fn clocks(
        &self,
        table: TableId,
        mut groups: Vec<GroupId>,
        promise: u64,
    ) -> Result<Vec<(GroupId, u64)>> {
        let read = HistoryRead {
            table: table.0,
            promise,
            ..HistoryRead::default()
        };
        let mut pages = BTreeMap::new();
        while !groups.is_empty() {
            let calls = groups.iter().map(|&group| self.page(group, read.clone()));
            let answered = try_join_all(calls.collect::<Vec<_>>()).await?;
            pages.extend(groups.into_iter().zip(answered));
            let children = pages.values().flat_map(|page| &page.children);
            groups = children.copied().map(GroupId).collect();
            groups.retain(|&it| !pages.contains_key(&it) && !self.is_lost(it));
        }
        pages.retain(|_, page| page.next_tick != u64::MAX);
        Ok(pages
            .into_iter()
            .map(|(group, page)| (group, page.clock))
            .collect())
    }
}
