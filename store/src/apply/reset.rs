//! Applying a reset, which replaces what a group owns and the tables that it knows.
//!
//! It brings a group in line with the others after a recovery from a lost majority, in which they
//! may have stopped at different times.

use std::io;

use withy_model::Descriptor;
use withy_proto::store::{Reset, Usage};

use super::history;
use super::meta_update::MetaUpdate;
use super::split::move_index_entries;
use crate::group::{ReplicaState, decode_tables, spans, usage};

/// Returns whether the group was still at the epoch that the reset was made for.
pub(super) fn apply(
    update: &mut MetaUpdate,
    group: &ReplicaState,
    reset: Reset,
) -> io::Result<bool> {
    let old = group.meta();
    let wanted = Descriptor::from(reset.descriptor.unwrap_or_default());
    if wanted.epoch != old.descriptor.epoch {
        return Ok(false);
    }
    group.feeds.end_all();
    update.meta.tables = decode_tables(reset.tables)?;
    update.meta.descriptor = Descriptor {
        epoch: wanted.epoch + 1,
        members: old.descriptor.members.clone(),
        ..wanted
    };
    update.abandoned = spans::given_up(&old, &update.meta);
    // The bounds of any range may have changed.
    for range in &update.meta.descriptor.ranges {
        let total = Usage {
            last_tick: group.clock(),
            ..usage::measure(&*group.engine, range)?
        };
        update.usage.insert((range.table, range.id), total);
    }
    for range in &old.descriptor.ranges {
        move_index_entries(update, group, range.table, range.id)?;
    }
    update.drop_unowned_usage();
    history::follow_definitions(update, group)?;
    Ok(true)
}
