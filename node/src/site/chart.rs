//! What a query is planned from: the tables, their sizes, and the nodes that can read each group.

use std::collections::HashMap;
use std::sync::Arc;

use withy_model::levels::Feature;
use withy_model::{GroupId, Index, NodeId, Result, Table, TableId};
use withy_router::Lookup;

use super::Site;
use crate::gateway::Attempts;
use crate::survey::{Detail, Survey};

/// The cluster at one moment. Its catalog has every change that was made before.
pub struct Chart {
    survey: Survey,
    sizes: HashMap<TableId, Size>,
}

/// For estimates only: while a group splits, it may count rows twice or not at all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Size {
    pub rows: u64,
    pub bytes: u64,
}

impl Site {
    pub async fn chart(&self) -> Result<Chart> {
        let mut attempts = Attempts::default();
        let view = self.0.fresh_view(&mut attempts).await?;
        let survey = self.0.survey_of(view, attempts.deadline, Detail::Tables).await;
        let mut sizes = HashMap::<TableId, Size>::new();
        for usage in survey.foremost().flat_map(|replica| &replica.table_sizes) {
            let size = sizes.entry(TableId(usage.table)).or_default();
            (size.rows, size.bytes) = (size.rows + usage.rows, size.bytes + usage.bytes);
        }
        Ok(Chart { survey, sizes })
    }
}

impl Chart {
    /// Whether the cluster's level allows it.
    pub fn has(&self, feature: Feature) -> bool {
        self.survey.view.level >= feature.level
    }

    /// In order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.survey.view.tables.values()
    }

    pub fn table(&self, name: &str) -> Result<Arc<Table>> {
        self.survey.view.table(name)
    }

    pub fn table_with_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.survey.view.table_with_id(id)
    }

    /// The indexes that may be read.
    pub fn indexes<'a>(&self, table: &'a Table) -> impl Iterator<Item = &'a Index> {
        table.indexes().iter().filter(|index| !self.survey.view.state.builds.contains_key(&index.id().0))
    }

    pub fn size(&self, table: TableId) -> Size {
        self.sizes.get(&table).copied().unwrap_or_default()
    }

    pub fn lookup(&self) -> &Lookup {
        &self.survey.view.lookup
    }

    /// The nodes that are up and vote in the group.
    pub fn readers(&self, group: GroupId) -> Vec<NodeId> {
        let voters = self.lookup().group(group).into_iter().flat_map(|descriptor| descriptor.voters());
        let is_there = |node: &NodeId| self.survey.replicas(group).any(|(holder, _)| holder == *node);
        voters.map(|member| member.node).filter(is_there).collect()
    }
}
