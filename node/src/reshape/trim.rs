//! The job that gives back the space of dropped columns, by rewriting the rows that still have a value
//! of one. A row keeps its version, and no reader or watch sees a change.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use withy_model::{Result, Table, TableId};
use withy_proto::peer::Position;
use withy_proto::store::operation::Action;
use withy_proto::store::{ClusterState, Operation, Trim};

use super::Parts;
use crate::cluster::{catalog, indexes};
use crate::gateway::write;
use crate::replica::{Job, Next, Replica};
use crate::routing::RetryState;

const PAGE_ROWS: usize = 1_000;
const CHECKPOINT_TIME: Duration = Duration::from_secs(1);
const IDLE: Next = Next::Within(Duration::from_secs(1));

pub(crate) struct Trimmer(pub Parts);

impl Job for Trimmer {
    async fn step(&mut self, replica: &Arc<Replica>) -> Next {
        let state = self.0.meta.view().state.clone();
        let everywhere = catalog::number_everywhere(&state);
        let mut next = IDLE;
        for (&id, trim) in &state.trims {
            if replica.leads() && trim.catalog_number <= everywhere {
                match self.advance(TableId(id), trim).await {
                    Ok(()) => next = Next::Now,
                    Err(error) => tracing::debug!("freeing a dropped column waits: {error}"),
                }
            }
        }
        next
    }
}

impl Trimmer {
    /// Works until the next checkpoint. That counts only if no further column was dropped meanwhile.
    async fn advance(&self, id: TableId, seen: &Trim) -> Result<()> {
        let began = Instant::now();
        let mut rest = Some(Position {
            bucket: seen.bucket,
            cut: seen.cut.clone(),
        });
        let mut rows = 0;
        while let Some(start) = rest.take_if(|_| began.elapsed() < CHECKPOINT_TIME) {
            let (_, found) = self.0.read_page(id, start, PAGE_ROWS, false).await?;
            let trim = |row: &withy_proto::store::Pair| Operation {
                key: row.key.clone(),
                action: Some(Action::Trim(true)),
                ..Operation::default()
            };
            let build = |_: &Table| Ok(found.rows.iter().map(trim).collect());
            for result in write::write_built(&self.0.gateway, id, None, &build).await? {
                result?;
            }
            rows += found.rows.len() as u32;
            rest = found.rest;
            sleep_until(began + Duration::from_secs(rows.into()) / indexes::DEFAULT_RATE_ROWS)
                .await;
        }
        let checkpoint = |state: &mut ClusterState| {
            if state.trims.get(&id.0) == Some(seen) {
                state.trims.remove(&id.0);
                state
                    .trims
                    .extend(rest.clone().map(|Position { bucket, cut }| {
                        (
                            id.0,
                            Trim {
                                bucket,
                                cut,
                                ..*seen
                            },
                        )
                    }));
            }
            Ok(())
        };
        self.0
            .meta
            .change(None, &mut RetryState::default(), checkpoint)
            .await
            .map(drop)
    }
}
