//! Comparing what should be equal: the replicas of each group, and each index with its table.

mod entries;
mod replicas;

use std::sync::Arc;

use withy_model::Result;
use withy_proto::v1;

use crate::gateway::Attempts;
use crate::host::Host;

const LISTED: usize = 100;

fn note(outcome: &mut v1::Verification, difference: v1::Difference) {
    outcome.difference_count += 1;
    outcome.repaired_count += u64::from(difference.repaired);
    if outcome.differences.len() < LISTED {
        outcome.differences.push(difference);
    }
}

impl Host {
    pub async fn verify(self: &Arc<Self>, request: &v1::VerifyRequest) -> Result<v1::Verification> {
        let view = self.fresh_view(&mut Attempts::default()).await?;
        let only = (!request.table.is_empty()).then(|| view.table(&request.table)).transpose()?;
        let mut outcome = v1::Verification::default();
        // Replicas first, so that indexes are not judged by a leader that is itself damaged.
        self.compare_replicas(only.as_ref().map(|table| table.id()), request.repair, &mut outcome).await?;
        for table in view.tables.values().filter(|table| only.as_ref().is_none_or(|only| only.id() == table.id())) {
            for index in table.indexes() {
                if table.is_hidden() || view.state.builds.contains_key(&index.id().0) {
                    outcome.notes.push(format!("index {} is not ready, so it was left out", index.spec().name));
                } else {
                    self.compare_index(table.name(), index.id(), request.repair, &mut outcome).await?;
                    outcome.indexes += 1;
                }
            }
        }
        Ok(v1::Verification { clean: outcome.difference_count == 0, ..outcome })
    }
}
