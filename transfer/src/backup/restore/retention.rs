//! Gives `kv` the backup's time to live, history and column `_expires`. Every other table is created
//! with them.
//!
//! A setting that the backup does not have stays as the cluster has it. Each step can be run twice.

use std::time::Duration;

use withy_client::{Client, TableUpdate};
use withy_model::{History, Result, Table};

/// The settings of a saved table that an existing one lacks.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Settings {
    ttl: Option<Duration>,
    history: Option<History>,
}

impl Settings {
    pub fn new(found: &Table, wanted: &Table) -> Self {
        let found = found.spec();
        let wanted = wanted.spec();
        let is_new_history = wanted.history != History::Auto && wanted.history != found.history;
        Self {
            ttl: wanted.ttl.filter(|_| wanted.ttl != found.ttl),
            history: is_new_history.then_some(wanted.history),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.ttl.is_none() && self.history.is_none()
    }
}

/// Changes the existing table that has the name of `wanted`.
pub(super) async fn apply(client: &Client, wanted: &Table) -> Result<()> {
    let name = wanted.name();
    let target = client.fetch_table(name).await?;
    let found = target.definition();
    let settings = Settings::new(found, wanted);
    let lacks_column = wanted.expiry_position().is_some() && found.expiry_position().is_none();
    if settings.is_empty() && !lacks_column {
        return Ok(());
    }
    let mut update = TableUpdate::default();
    if lacks_column {
        update = update.expiring();
    }
    if let Some(ttl) = settings.ttl {
        update = update.ttl(ttl);
    }
    if let Some(history) = settings.history {
        update = update.history(history);
    }
    client.set_table(name, update).await.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3_600);

    fn kv(ttl: Option<Duration>, history: History) -> Table {
        Table::kv().with_retention(ttl, history).unwrap()
    }

    #[test]
    fn only_the_settings_that_the_backup_has_are_set() {
        let chosen = kv(Some(HOUR), History::Off);
        let both = Settings {
            ttl: Some(HOUR),
            history: Some(History::Off),
        };
        assert_eq!(Settings::new(&Table::kv(), &chosen), both);
        assert!(Settings::new(&chosen, &chosen).is_empty());
        assert!(Settings::new(&chosen, &Table::kv()).is_empty());
    }
}
