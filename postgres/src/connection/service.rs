//! What a node's connections share.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use withy_node::handle::{Door, TableRights};
use withy_query::sessions::Sessions;

use super::startup;
use crate::failure::{Failure, Outcome};
use crate::types::Ty;

/// Those that were let in.
const CONNECTIONS: usize = 10_000;
const INFERRED_STATEMENTS: usize = 1_024;
const INFERRED_TEXT_BYTES: usize = 8 << 10;

type TypesByText = HashMap<String, Arc<[Ty]>>;

pub(super) struct Service {
    pub sessions: Sessions,
    /// By each connection's process id: its secret, and where its cancel requests go.
    connections: Mutex<HashMap<i32, (i32, watch::Sender<()>)>>,
    /// The types of statements' parameters, as of a version of the catalog. Many drivers prepare a statement
    /// for each use.
    inferred: Mutex<(u64, TypesByText)>,
}

/// A connection's place among the node's, until it is dropped.
pub(super) struct Seat {
    service: Arc<Service>,
    pub process: i32,
    pub secret: i32,
    pub cancels: watch::Receiver<()>,
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.service.connections.lock().remove(&self.process);
    }
}

pub(crate) fn door(sessions: Sessions) -> Door {
    let service = Arc::new(Service {
        sessions,
        connections: Mutex::default(),
        inferred: Mutex::default(),
    });
    Arc::new(move |visitor| Box::pin(startup::serve(service.clone(), visitor)))
}

impl Service {
    pub fn seat(self: &Arc<Self>) -> Outcome<Seat> {
        let mut connections = self.connections.lock();
        while connections.len() < CONNECTIONS {
            let (process, secret) = (rand::random_range(1..i32::MAX), rand::random());
            if let Entry::Vacant(free) = connections.entry(process) {
                let cancels = free.insert((secret, watch::Sender::new(()))).1.subscribe();
                return Ok(Seat {
                    service: self.clone(),
                    process,
                    secret,
                    cancels,
                });
            }
        }
        Err(Failure::new(
            "53300",
            format!("the node has its limit of {CONNECTIONS} connections"),
        ))
    }

    pub fn cancel(&self, process: i32, secret: i32) {
        if let Some((_, cancels)) = self
            .connections
            .lock()
            .get(&process)
            .filter(|it| it.0 == secret)
        {
            cancels.send_replace(());
        }
    }

    /// The type that each parameter has by its context, or else text.
    pub async fn parameter_types(&self, text: &str, rights: &TableRights) -> Outcome<Arc<[Ty]>> {
        // The types would tell of tables that such a caller may not see.
        let is_shared = !rights.is_limited() && text.len() <= INFERRED_TEXT_BYTES;
        let version = self.sessions.catalog_version();
        if let (known, statements) = &*self.inferred.lock()
            && let Some(types) = statements
                .get(text)
                .filter(|_| is_shared && *known == version)
        {
            return Ok(types.clone());
        }
        let types = self.sessions.parameter_types(text, rights).await?;
        let types: Arc<[Ty]> = types.into_iter().map(Ty::from).collect();
        let mut inferred = self.inferred.lock();
        if inferred.0 != version || inferred.1.len() >= INFERRED_STATEMENTS {
            *inferred = (version, HashMap::new());
        }
        inferred
            .1
            .extend(is_shared.then(|| (text.to_owned(), types.clone())));
        Ok(types)
    }
}
