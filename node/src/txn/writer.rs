//! Where every write enters a group's leader: it is admitted, and then logged or coordinated.

use std::sync::Arc;

use tokio::time::Instant;
use withy_model::TableId;
use withy_proto::peer::Done;
use withy_proto::store::Request;
use withy_proto::store::request::Step;
use withy_store::{GroupError, faults};

use super::coordinator::Coordinator;
use super::{Expirer, IntentResolver, conflicts, expiry};
use crate::context::Context;
use crate::replica::{DiskAdmission, Replica};

pub(crate) struct Writer {
    pub context: Arc<Context>,
    pub admission: Arc<DiskAdmission>,
    pub resolver: Arc<IntentResolver>,
    pub expirer: Arc<Expirer>,
}

impl Writer {
    /// Carries out a client's writes, or one step of another group's transaction.
    pub async fn write(
        &self,
        replica: Arc<Replica>,
        mut request: Request,
        deadline: Instant,
    ) -> Result<Done, GroupError> {
        replica.check_leading()?;
        expiry::prepare(self, &replica, &mut request, deadline).await?;
        let _room = match self.admission.admit(&replica, &request, deadline).await {
            Ok(room) => room,
            Err(full) if replica.leads() => return Err(full.into()),
            // A leader that is cut off must send its callers on, whatever its disk holds.
            Err(_) => return Err(replica.not_leader()),
        };
        let needs_coordinator = match &request.step {
            // Independent writes to one table, such as a single put.
            None => {
                let keys = request.operations.iter().map(|it| &it.key);
                replica.load.note(request.table, keys, true);
                has_global_index(&replica, &request)?
            }
            // A client's transaction. The coordinator finds out whether it needs other groups.
            Some(Step::Commit(_)) => true,
            Some(Step::Inquire(attempt)) => {
                if !faults::is_planted("early-verdict") {
                    replica.latches.attempt_ended(attempt.id).await;
                }
                if let Some(status) = replica.group.txn_status(attempt.id) {
                    return Ok(Done {
                        status: Some(status),
                        ..Done::default()
                    });
                }
                // That there is no record counts only once the inquiry has passed through the log.
                false
            }
            Some(
                Step::Prepare(_)
                | Step::Resolve(_)
                | Step::Forget(_)
                | Step::Block(_)
                | Step::CopiedBlock(_)
                | Step::Stage(_)
                | Step::Unstage(_),
            ) => false,
        };
        if !needs_coordinator {
            return conflicts::write(&self.resolver, &replica, request, deadline).await;
        }
        // In a task of its own, so that a caller who goes away leaves no attempt half done.
        let work = Coordinator::run(
            self.context.clone(),
            self.resolver.clone(),
            replica,
            request,
            deadline,
        );
        match self.context.spawn(work).await {
            Ok(Some(outcome)) => outcome,
            _ => Err(GroupError::Unknown),
        }
    }
}

/// Fails unless the group has the definition that the request was built on. It might get that one
/// before the request is applied, and the write would then have had no coordinator.
fn has_global_index(replica: &Replica, request: &Request) -> Result<bool, GroupError> {
    let meta = replica.group.meta();
    match meta.tables.get(&TableId(request.table)) {
        Some(table) if table.version() == request.table_version => {
            Ok(table.indexes().iter().any(|index| !index.is_local()))
        }
        _ => Err(GroupError::OtherDefinition),
    }
}
