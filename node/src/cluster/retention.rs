//! Setting how long a table's rows and changes last, as pure edits of the cluster's state.

use std::time::Duration;

use withy_model::{Error, History, Reason, Result, Table, TableId, limits};
use withy_proto::store::ClusterState;

use super::catalog::{any_table, check_not_locks, define};

/// While a table is watched, that is noted this often.
pub(crate) const WATCHED_NOTE_PAUSE: Duration = Duration::from_secs(3_600);

/// A table's new settings. One that is `None` stays as it is.
#[derive(Clone, Copy)]
pub(crate) struct Retention {
    pub ttl: Option<Option<Duration>>,
    pub history: Option<History>,
    /// Whether it is to get the column `_expires`, even with no time to live.
    pub expiring: bool,
}

pub(crate) fn set(state: &mut ClusterState, name: &str, wanted: Retention) -> Result<()> {
    if wanted.expiring {
        allow_expiry(state, name)?;
    }
    let table = any_table(state, name)?;
    table.check_published()?;
    check_not_locks(&table)?;
    let ttl = wanted.ttl.unwrap_or(table.spec().ttl);
    let history = wanted.history.unwrap_or(table.spec().history);
    if (ttl, history) != (table.spec().ttl, table.spec().history) {
        define(state, &table.with_retention(ttl, history)?, Vec::new());
    }
    Ok(())
}

/// Gives a table the column `_expires`, unless it has it.
pub(crate) fn allow_expiry(state: &mut ClusterState, name: &str) -> Result<()> {
    let table = any_table(state, name)?;
    if table.expiry_position().is_none() {
        table.check_published()?;
        define(state, &table.with_expiry()?, Vec::new());
    }
    Ok(())
}

/// Whether a watch needs no [`note_watched`] now.
pub(crate) fn is_noted(state: &ClusterState, table: &Table, now_micros: u64) -> bool {
    let settings = state.settings.as_ref();
    let noted = settings.and_then(|it| it.watched_micros.get(&table.id().0));
    match table.spec().history {
        History::Kept(_) => true,
        History::Watched => {
            noted.is_some_and(|&at| now_micros < at + WATCHED_NOTE_PAUSE.as_micros() as u64)
        }
        History::Auto | History::Off => false,
    }
}

/// Turns a table's history on for a watch, or keeps it on.
pub(crate) fn note_watched(state: &mut ClusterState, name: &str, now_micros: u64) -> Result<()> {
    let table = any_table(state, name)?;
    table.check_published()?;
    match table.spec().history {
        _ if is_noted(state, &table, now_micros) => return Ok(()),
        History::Off => {
            let name = table.name();
            let message = format!(
                "the history of table {name} is off; `withy table set --history` turns it on"
            );
            return Err(Error::new(Reason::Refused, message));
        }
        History::Auto => {
            let watched = table.with_retention(table.spec().ttl, History::Watched)?;
            define(state, &watched, Vec::new());
        }
        History::Watched | History::Kept(_) => {}
    }
    let settings = state.settings.get_or_insert_default();
    settings.watched_micros.insert(table.id().0, now_micros);
    Ok(())
}

/// For a table that gets a new id.
pub(super) fn hand_over_watches(state: &mut ClusterState, old: TableId, new: TableId) {
    let watched = &mut state.settings.get_or_insert_default().watched_micros;
    if let Some(micros) = watched.remove(&old.0) {
        watched.insert(new.0, micros);
    }
}

/// The tables that were last noted as watched longer ago than their history lasts.
pub(crate) fn unwatched(state: &ClusterState, now_micros: i64) -> impl Iterator<Item = TableId> {
    let lapse_micros = (limits::WATCHED_HISTORY + WATCHED_NOTE_PAUSE).as_micros() as i64;
    let noted = state.settings.iter().flat_map(|it| &it.watched_micros);
    let lapsed = noted.filter(move |&(_, &at)| at as i64 + lapse_micros <= now_micros);
    lapsed.map(|(&id, _)| TableId(id))
}

pub(crate) fn end_unwatched(state: &mut ClusterState, now_micros: i64) -> Result<()> {
    for id in Vec::from_iter(unwatched(state, now_micros)) {
        let settings = state.settings.get_or_insert_default();
        settings.watched_micros.remove(&id.0);
        let table = state.tables.get(&id.0).cloned().map(Table::try_from);
        if let Some(table) = table.transpose()?
            && table.spec().history == History::Watched
        {
            let lapsed = table.with_retention(table.spec().ttl, History::Auto)?;
            define(state, &lapsed, Vec::new());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: u64 = 3_600_000_000;

    fn history_at(state: &mut ClusterState, hours: u64) -> History {
        end_unwatched(state, (hours * HOUR) as i64).unwrap();
        any_table(state, "kv").unwrap().spec().history
    }

    #[test]
    fn a_history_that_a_watch_turned_on_lapses_a_day_after_the_last_watch() {
        let mut state = ClusterState::default();
        define(&mut state, &Table::kv(), Vec::new());
        note_watched(&mut state, "kv", 0).unwrap();
        note_watched(&mut state, "kv", 5 * HOUR).unwrap();
        assert_eq!(history_at(&mut state, 29), History::Watched);
        assert_eq!(history_at(&mut state, 30), History::Auto);

        note_watched(&mut state, "kv", 40 * HOUR).unwrap();
        let kept = History::Kept(Duration::from_secs(60));
        let wanted = Retention {
            ttl: None,
            history: Some(kept),
            expiring: false,
        };
        set(&mut state, "kv", wanted).unwrap();
        assert_eq!(history_at(&mut state, 100), kept);
    }
}
