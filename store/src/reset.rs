//! Bringing a group in line with the others after a recovery, in which they may have stopped at different times.

use std::io;
use std::sync::Arc;

use withy_model::{Descriptor, Table};
use withy_proto::store::{Reset, Usage};

use crate::apply::Reshaping;
use crate::{Group, damaged};

impl Reshaping {
    pub(crate) fn reset(&mut self, group: &Group, reset: Reset) -> io::Result<bool> {
        let (old, wanted) = (group.shape(), Descriptor::from(reset.descriptor.unwrap_or_default()));
        if wanted.epoch != old.descriptor.epoch {
            return Ok(false);
        }
        let table = |message| Table::try_from(message).map(|it| (it.id(), Arc::new(it))).map_err(damaged);
        let shape = &mut self.shape;
        shape.tables = reset.tables.into_iter().map(table).collect::<io::Result<_>>()?;
        shape.descriptor = Descriptor { epoch: wanted.epoch + 1, members: old.descriptor.members.clone(), ..wanted };
        self.abandoned = old.spans_without(shape);
        for range in &shape.descriptor.ranges {
            self.usage.insert((range.table, range.id), Usage { last_tick: group.clock(), ..group.measure(range)? });
        }
        old.descriptor.ranges.iter().try_for_each(|range| self.sort_entries(group, range.table, range.id))?;
        self.usage.retain(|&slot, _| self.shape.has_slot(slot));
        Ok(true)
    }
}
