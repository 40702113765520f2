//! The definitions of the tables that a client has opened. They route requests, order columns and
//! tell a node which key a request was meant for, so they may be stale.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use withy_model::{Table, TableId};

/// The definition of the built-in table `kv`, which needs no request.
pub(crate) static KV: LazyLock<Arc<Table>> = LazyLock::new(|| Arc::new(Table::kv()));

/// One table more empties the cache.
const MAX_TABLES: usize = 1_024;

#[derive(Default)]
pub(crate) struct Definitions(RwLock<HashMap<String, Arc<Table>>>);

impl Definitions {
    /// As in the API, an empty name means `kv`.
    pub fn get(&self, name: &str) -> Option<Arc<Table>> {
        match name {
            "" | "kv" => Some(KV.clone()),
            _ => self.0.read().get(name).cloned(),
        }
    }

    pub fn remember(&self, table: Arc<Table>) {
        let mut known = self.0.write();
        if known.len() >= MAX_TABLES && !known.contains_key(table.name()) {
            known.clear();
        }
        known.insert(table.name().to_owned(), table);
    }

    pub fn forget(&self, name: &str) {
        self.0.write().remove(name);
    }
}

/// What tells the definitions apart under which a call would mean something else.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shape {
    pub origin: TableId,
    pub key_version: u32,
    changed_at: u64,
}

impl Shape {
    pub fn of(table: &Table) -> Self {
        let lineage = &table.spec().lineage;
        Self {
            origin: table.origin(),
            key_version: lineage.key_version,
            changed_at: lineage.changed_at,
        }
    }
}
