//! The ids that this node has drawn for serial columns, and has yet to hand out.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use tokio::sync::Mutex;
use withy_model::{Result, TableId};

use crate::cluster::serials;
use crate::routing::{MetaClient, RetryState};

/// Each block is twice as large as the last, so a quiet table has small gaps and a busy one seldom
/// waits.
const FIRST_BLOCK: i64 = 32;
const LARGEST_BLOCK: i64 = 16_384;

#[derive(Default)]
pub(crate) struct Serials(Mutex<HashMap<(TableId, u32), Block>>);

struct Block {
    left: RangeInclusive<i64>,
    size: i64,
}

impl Serials {
    pub(super) async fn draw(
        &self,
        meta: &MetaClient,
        column: (TableId, u32),
        count: usize,
        highest: Option<i64>,
    ) -> Result<Option<Vec<i64>>> {
        let mut blocks = self.0.lock().await;
        let block = blocks.get_mut(&column);
        let last_size = block.as_ref().map_or(0, |it| it.size);
        let mut ids: Vec<_> = block
            .into_iter()
            .flat_map(|it| &mut it.left)
            .take(count)
            .collect();
        let missing = count - ids.len();
        if missing == 0 {
            return Ok(Some(ids));
        }
        let size = (2 * last_size)
            .clamp(FIRST_BLOCK, LARGEST_BLOCK)
            .max(missing as i64);
        // If the edit runs again, an earlier block is only left unused.
        let mut drawn = None;
        let edit = |state: &mut _| serials::draw(state, column, size, highest).map(|it| drawn = it);
        let view = Box::pin(meta.change(None, &mut RetryState::default(), edit)).await;
        let view = view.map_err(crate::gateway::not_applied)?;
        let Some(mut left) = drawn else {
            return Ok(None);
        };
        ids.extend(left.by_ref().take(missing));
        blocks.retain(|(table, _), _| !view.was_dropped(*table));
        blocks.insert(column, Block { left, size });
        Ok(Some(ids))
    }
}
