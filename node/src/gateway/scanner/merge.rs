//! A k-way merge of the rows of all groups into key order.
//!
//! Each group merges its own partitions, and sends its rows a part at a time. A row enters the page
//! only while no group can still send an earlier one.

use std::collections::{BTreeMap, VecDeque};

use futures::future::try_join_all;
use withy_model::{GroupId, KeyRange, NodeId, PartitionId, Table};
use withy_proto::peer::Position;
use withy_proto::store::Pair;
use withy_router::{Lookup, uses_buckets};

use super::reader::PageReader;
use crate::routing::AttemptError;

/// One group's input to the merge.
struct Input {
    group: GroupId,
    partitions: Vec<u32>,
    /// Those that it has sent, and that are not in the page yet.
    rows: VecDeque<Pair>,
    /// Where its next call begins. `None` once it has sent all.
    rest: Option<Position>,
}

impl Input {
    /// The key of its next row, or else the key at which its next call begins. No other group has a
    /// row at that key. `None` before its first call and after its last row.
    fn frontier(&self) -> Option<&[u8]> {
        match self.rows.front() {
            Some(row) => Some(&row.key[..]),
            None => self.rest.as_ref()?.cut.as_deref(),
        }
    }

    /// Fetches the rows from `start` on. Returns the node that sent them, and their number.
    async fn refill(
        &mut self,
        reader: &PageReader<'_>,
        start: Position,
        inputs: usize,
    ) -> Result<(NodeId, u64), AttemptError> {
        let mut call = reader.call(self.partitions.clone(), start.cut, inputs);
        call.merge = true;
        let (page, node) = reader.ask(self.group, call).await?;
        self.rows = page.rows.into();
        self.rest = page.rest;
        Ok((node, self.rows.len() as u64))
    }
}

/// Fills the page from `start` on, and returns where the next one begins.
pub(super) async fn read(
    reader: &mut PageReader<'_>,
    start: Option<Position>,
) -> Result<Option<Position>, AttemptError> {
    let owners = partitions_by_group(&reader.view.lookup, reader.plan.table);
    let start = start.unwrap_or_default();
    let mut inputs = Vec::new();
    for (group, partitions) in owners.ok_or_else(AttemptError::unrouted)? {
        reader.found.partitions += partitions.len() as u32;
        inputs.push(Input {
            group,
            partitions,
            rows: VecDeque::new(),
            rest: Some(start.clone()),
        });
    }
    let reverse = reader.plan.call.reverse;
    refill_empty(reader, &mut inputs).await?;
    while let Some(input) = next_input(&mut inputs, reverse) {
        if let Some(row) = input.rows.pop_front() {
            if let Some(rest) = reader.push(row) {
                return Ok(Some(rest));
            }
        } else if reader.is_due() {
            return Ok(input.rest.clone());
        } else {
            refill_empty(reader, &mut inputs).await?;
        }
    }
    Ok(None)
}

/// A table's partitions, by their owners. `None` if the lookup table lacks one of them.
fn partitions_by_group(lookup: &Lookup, table: &Table) -> Option<BTreeMap<GroupId, Vec<u32>>> {
    let mut partitions = BTreeMap::<GroupId, Vec<u32>>::new();
    if uses_buckets(table) {
        for bucket in 0..lookup.hash_partitions() {
            let group = lookup.bucket_owner(PartitionId(bucket))?;
            partitions.entry(group).or_default().push(bucket);
        }
    } else {
        let ranges = lookup.ranges(table.id());
        let gaps = KeyRange::default().without(ranges.iter().map(|(range, _)| &range.keys));
        if !gaps.is_empty() {
            return None;
        }
        for (range, group) in ranges {
            partitions.entry(*group).or_default().push(range.id.0);
        }
    }
    Some(partitions)
}

/// Calls all groups at once that have no row here, and more to send.
async fn refill_empty(
    reader: &mut PageReader<'_>,
    inputs: &mut [Input],
) -> Result<(), AttemptError> {
    let count = inputs.len();
    let mut refills = Vec::new();
    for input in inputs {
        if input.rows.is_empty()
            && let Some(start) = input.rest.take()
        {
            refills.push(input.refill(reader, start, count));
        }
    }
    let served = try_join_all(refills).await?;
    for (node, rows) in served {
        *reader.found.served.entry(node).or_default() += rows;
    }
    Ok(())
}

/// The input whose frontier comes first. If it has no row here, the merge must wait for it.
fn next_input(inputs: &mut [Input], reverse: bool) -> Option<&mut Input> {
    let open = inputs.iter_mut().filter(|input| input.frontier().is_some());
    if reverse {
        open.max_by(|a, b| a.frontier().cmp(&b.frontier()))
    } else {
        open.min_by(|a, b| a.frontier().cmp(&b.frontier()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input(group: u64, row: Option<&'static str>, rest: Option<&'static str>) -> Input {
        let row = row.map(|key| Pair {
            key: key.into(),
            ..Pair::default()
        });
        let rest = rest.map(|cut| Position {
            bucket: 0,
            cut: Some(cut.into()),
        });
        Input {
            group: GroupId(group),
            partitions: Vec::new(),
            rows: row.into_iter().collect(),
            rest,
        }
    }

    #[test]
    fn a_row_waits_for_a_group_that_may_still_send_an_earlier_one() {
        let mut inputs = [
            input(3, Some("m"), None),
            input(4, None, Some("c")),
            input(5, None, None),
        ];
        assert_eq!(next_input(&mut inputs, false).unwrap().group, GroupId(4));
        assert_eq!(next_input(&mut inputs, true).unwrap().group, GroupId(3));
        assert!(next_input(&mut inputs[2..], false).is_none());
    }
}
