//! The consistency check of `withy verify`. It compares what should be equal: the replicas of each
//! group, and each index with its table. It runs beside writers, and can repair what differs.

mod entries;
mod replicas;

use std::sync::Arc;

use withy_model::{Result, Table};
use withy_proto::v1;

use crate::cluster::View;
use crate::gateway::Gateway;
use crate::routing::{MetaClient, RetryState, Router};

/// The differences that are listed. Later ones are only counted.
const LISTED: usize = 100;

fn add_difference(outcome: &mut v1::Verification, difference: v1::Difference) {
    outcome.difference_count += 1;
    outcome.repaired_count += u64::from(difference.repaired);
    if outcome.differences.len() < LISTED {
        outcome.differences.push(difference);
    }
}

pub(crate) struct Verifier {
    pub router: Arc<Router>,
    pub meta: Arc<MetaClient>,
    pub gateway: Arc<Gateway>,
}

impl Verifier {
    pub async fn verify(&self, request: &v1::VerifyRequest) -> Result<v1::Verification> {
        let view = self.meta.fresh_view(&mut RetryState::default()).await?;
        let only = if request.table.is_empty() {
            None
        } else {
            Some(view.table(&request.table)?.id())
        };
        let mut outcome = v1::Verification::default();
        // Replicas first, so that indexes are not judged by a leader that is itself damaged.
        replicas::compare(self, only, request.repair, &mut outcome).await?;
        for table in view.tables.values() {
            if only.is_none_or(|id| id == table.id()) {
                self.compare_indexes(&view, table, request.repair, &mut outcome)
                    .await?;
            }
        }
        outcome.clean = outcome.difference_count == 0;
        Ok(outcome)
    }

    async fn compare_indexes(
        &self,
        view: &View,
        table: &Table,
        repair: bool,
        outcome: &mut v1::Verification,
    ) -> Result<()> {
        for index in table.indexes() {
            if table.is_hidden() || view.state.builds.contains_key(&index.id().0) {
                let note = format!(
                    "index {} is not ready, so it was left out",
                    index.spec().name
                );
                outcome.notes.push(note);
            } else {
                entries::compare(self, table.name(), index.id(), repair, outcome).await?;
                outcome.indexes += 1;
            }
        }
        Ok(())
    }
}
