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
    connection: Connection,
    gets: Arc<Queues<v1::GetRequest>>,
    writes: Arc<Queues<Mutation>>,
}

impl Batcher {
    pub fn new(connection: &Connection) -> Self {
        Self {
            connection: connection.clone(),
            gets: Arc::new(Queues::new(connection.clone())),
            writes: Arc::new(Queues::new(connection.clone())),
        }
    }

    /// Gives `None` if there is no such row.
    pub async fn get(
        &self,
        table: Shape,
        destination: Destination,
        mut request: v1::GetRequest,
    ) -> Result<Option<v1::GetResponse>> {
        request.max_staleness = self.connection.max_staleness();
        let (destination, _reading) = self.connection.for_read(destination);
        self.gets.submit(table, destination, request).await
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
