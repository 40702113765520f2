//! The guard's hold on a connection that was let in once, for all its requests.

use std::future::pending;

use futures::future::BoxFuture;
use tokio::sync::OwnedSemaphorePermit;
use withy_model::{Error, Result, Role};
use withy_proto::error_of;

use super::{Guard, revoked_meanwhile};
use crate::cluster::TableRights;
use crate::handle::{Pass, Requester};
use crate::server::access::Caller;

pub(super) struct Admission {
    pub guard: Guard,
    pub caller: Caller,
    pub requester: Requester,
}

impl Pass for Admission {
    fn role(&self) -> Role {
        self.caller.role
    }

    fn requester(&self) -> &Requester {
        &self.requester
    }

    fn rights(&self) -> &TableRights {
        &self.caller.tables
    }

    fn reserve(&self, bytes: usize) -> BoxFuture<'_, Result<OwnedSemaphorePermit>> {
        Box::pin(async move {
            let state = &self.guard.0;
            if self
                .caller
                .token
                .as_ref()
                .is_some_and(|it| state.access.tokens.grant_of(it).is_none())
            {
                return Err(crate::server::access::unknown_token());
            }
            let permit = state.budget.admit_bytes(bytes).await;
            permit.map_err(|status| {
                error_of(&status).unwrap_or_else(|| Error::internal(status.message()))
            })
        })
    }

    fn revoked(&self) -> BoxFuture<'_, Error> {
        Box::pin(async {
            match &self.caller.token {
                Some(token) => {
                    self.guard
                        .0
                        .access
                        .tokens
                        .while_live(token, pending::<()>())
                        .await
                }
                None => pending().await,
            };
            Error::new(
                withy_model::Reason::Unauthenticated,
                revoked_meanwhile().message,
            )
        })
    }
}
