//! [`Batcher`], through which every get, put and delete of a single row goes.

use std::sync::Arc;

use withy_model::Result;
use withy_proto::v1;

use super::Mutation;
use super::queues::Queues;
use crate::connection::Connection;
use crate::routing::{Destination, Shape};

/// Clones share the queues, so their calls are batched together.
#[derive(Clone)]
pub(crate) struct Batcher {
    gets: Arc<Queues<v1::GetRequest>>,
    writes: Arc<Queues<Mutation>>,
}

impl Batcher {
    pub fn new(connection: &Connection) -> Self {
        Self {
            gets: Arc::new(Queues::new(connection.clone())),
            writes: Arc::new(Queues::new(connection.clone())),
        }
    }

    /// Gives `None` if there is no such row.
    pub fn get(
        &self,
        table: Shape,
        destination: Destination,
        request: v1::GetRequest,
    ) -> impl Future<Output = Result<Option<v1::GetResponse>>> {
        self.gets.submit(table, destination, request)
    }

    /// The version in the result of a delete only says whether there was a row: it is 0 if not.
    pub fn write(
        &self,
        table: Shape,
        destination: Destination,
        mutation: Mutation,
    ) -> impl Future<Output = Result<v1::WriteResult>> {
        self.writes.submit(table, destination, mutation)
    }
}
