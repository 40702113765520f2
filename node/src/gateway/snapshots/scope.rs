//! What a snapshot reads, and so which groups it is opened in.

use withy_model::{Descriptor, GroupId, TableId};

use crate::cluster::{Extent, View};

#[derive(Clone)]
pub(crate) enum Scope {
    Everything,
    Extents(Vec<Extent>),
}

impl Scope {
    fn extents(&self) -> &[Extent] {
        match self {
            Self::Everything => &[],
            Self::Extents(extents) => extents,
        }
    }

    /// The tables and indexes that it names.
    pub fn tables(&self) -> impl Iterator<Item = TableId> {
        self.extents().iter().map(|extent| extent.table)
    }

    pub fn contains(&self, extent: &Extent) -> bool {
        let own = self.extents().iter().filter(|it| it.table == extent.table);
        matches!(self, Self::Everything) || extent.keys.without(own.map(|it| &it.keys)).is_empty()
    }

    pub(super) fn add(&mut self, view: &View, extent: Extent) {
        // The key of a table that is unknown here, or not placed yet, leads to no group.
        let is_found = view.table_with_id(extent.table).is_some() && extent.is_placed(view);
        match self {
            _ if !is_found => *self = Self::Everything,
            Self::Extents(extents) => extents.push(extent),
            Self::Everything => {}
        }
    }

    /// Whether a group holds a part of it.
    pub(super) fn is_in(&self, view: &View, group: &Descriptor) -> bool {
        let is_whole = matches!(self, Self::Everything) && group.group != GroupId::META;
        is_whole || self.extents().iter().any(|it| it.is_in(view, group))
    }

    /// Whether the view has a group for all of it.
    pub(super) fn is_placed(&self, view: &View) -> bool {
        self.extents().iter().all(|extent| extent.is_placed(view))
    }
}
