//! Gives `kv` the backup's time to live, history and column `_expires`. Every other table is created
//! with them.
//!
//! A setting that the backup does not have stays as the cluster has it. Each step can be run twice.

use std::time::Duration;

use withy_client::Client;
use withy_model::{History, Result, Table, limits};

/// Only a time to live gives a table `_expires`, so this one is set and then cleared. It is the
/// longest, because someone else's put between the two gets it.
const PASSING_TTL: Duration = limits::LONGEST_TTL;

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

/// Whether `found` has yet to get `_expires` by [`PASSING_TTL`], or a restore was cut off before it
/// cleared that.
fn needs_passing_ttl(found: &Table, wanted: &Table) -> bool {
    let has_only_column = wanted.expiry_position().is_some() && wanted.spec().ttl.is_none();
    has_only_column && (found.expiry_position().is_none() || found.spec().ttl == Some(PASSING_TTL))
}

/// Changes the existing table that has the name of `wanted`.
pub(super) async fn apply(client: &Client, wanted: &Table) -> Result<()> {
    let name = wanted.name();
    let target = client.table(name).await?;
    let found = target.definition();
    if needs_passing_ttl(found, wanted) {
        client
            .set_table(name, Some(Some(PASSING_TTL)), None)
            .await?;
        client.set_table(name, Some(None), None).await?;
    }
    let settings = Settings::new(found, wanted);
    if !settings.is_empty() {
        let ttl = settings.ttl.map(Some);
        client.set_table(name, ttl, settings.history).await?;
    }
    Ok(())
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

    #[test]
    fn the_passing_time_to_live_is_cleared_after_a_cut() {
        let wanted = Table::kv().with_expiry().unwrap();
        let cut_off = kv(Some(PASSING_TTL), History::Auto);
        assert!(needs_passing_ttl(&Table::kv(), &wanted));
        assert!(needs_passing_ttl(&cut_off, &wanted));
        assert!(!needs_passing_ttl(&wanted, &wanted));
        assert!(!needs_passing_ttl(&kv(Some(HOUR), History::Auto), &wanted));
    }
}
