//! The settings of SET and SHOW. One that would change an answer is honoured, or else refused.

use std::time::Duration;

use withy_model::excerpt;

use withy_model::timeout::parse_time;

use crate::failure::{
    FEATURE_NOT_SUPPORTED, Failure, INVALID_PARAMETER_VALUE, Outcome, UNDEFINED_OBJECT,
};
use crate::types::text::parse_bool;

const VALUE_BYTES: usize = 1_024;

enum Rule {
    /// It describes the server.
    Fixed,
    /// Any value will do, and none changes an answer.
    Free,
    /// These values, in lower case, all mean what withy does. SHOW gives the default.
    Only(&'static [&'static str]),
    /// The value as SHOW gives it, or `None` to refuse it.
    Checked(fn(&str) -> Option<String>),
}

struct Setting {
    name: &'static str,
    default: &'static str,
    /// Whether the client is told of it without asking.
    is_reported: bool,
    rule: Rule,
}

const fn setting(
    name: &'static str,
    default: &'static str,
    is_reported: bool,
    rule: Rule,
) -> Setting {
    Setting {
        name,
        default,
        is_reported,
        rule,
    }
}

const ON: Rule = Rule::Only(&["on", "true", "yes", "1"]);
const OFF: Rule = Rule::Only(&["off", "false", "no", "0"]);
const ISOLATION: Rule = Rule::Only(&[
    "serializable",
    "repeatable read",
    "read committed",
    "read uncommitted",
]);
const UTC_NAMES: &[&str] = &[
    "utc",
    "etc/utc",
    "gmt",
    "etc/gmt",
    "uct",
    "zulu",
    "universal",
    "z",
    "0",
    "+00",
    "+00:00",
    "gmt+00:00",
    "gmt-00:00",
];
/// In rising order.
const MESSAGE_LEVELS: [&str; 9] = [
    "debug5", "debug4", "debug3", "debug2", "debug1", "log", "notice", "warning", "error",
];

/// The version is that of the PostgreSQL whose answers withy gives.
#[rustfmt::skip]
static SETTINGS: &[Setting] = &[
    setting("application_name", "", true, Rule::Free),
    setting("bytea_output", "hex", false, Rule::Only(&["hex"])),
    setting("check_function_bodies", "on", false, Rule::Free),
    setting("client_encoding", "UTF8", true, Rule::Only(&["utf8", "utf-8", "'utf-8'", "unicode", "sql_ascii"])),
    setting("client_min_messages", "notice", false, Rule::Checked(message_level)),
    // A date that does not start with its year is refused, so the order of its fields never counts.
    setting("DateStyle", "ISO, MDY", true, Rule::Only(&["iso", "iso, mdy", "iso,mdy", "iso, dmy", "iso, ymd"])),
    setting("default_table_access_method", "heap", false, Rule::Only(&["heap"])),
    setting("default_tablespace", "", false, Rule::Only(&[""])),
    setting("default_transaction_isolation", "serializable", false, ISOLATION),
    setting("default_transaction_read_only", "off", true, OFF),
    setting("extra_float_digits", "1", false, Rule::Only(&["1", "2", "3"])),
    setting("idle_in_transaction_session_timeout", "1min", false, Rule::Only(&["1min", "60s", "60000"])),
    setting("in_hot_standby", "off", true, Rule::Fixed),
    setting("integer_datetimes", "on", true, Rule::Fixed),
    setting("IntervalStyle", "postgres", true, Rule::Only(&["postgres"])),
    setting("jit", "off", false, Rule::Checked(|text| parse_bool(text).map(|_| "off".to_owned()))),
    setting("lc_collate", "C", false, Rule::Fixed),
    setting("lock_timeout", "0", false, Rule::Only(&["0"])),
    setting("max_identifier_length", "255", false, Rule::Fixed),
    setting("max_index_keys", "1024", false, Rule::Fixed),
    setting("row_security", "on", false, Rule::Free),
    setting("search_path", "public", false, Rule::Checked(search_path)),
    setting("server_encoding", "UTF8", true, Rule::Fixed),
    setting("server_version", concat!("15.0 (withy ", env!("CARGO_PKG_VERSION"), ")"), true, Rule::Fixed),
    setting("server_version_num", "150000", false, Rule::Fixed),
    setting("standard_conforming_strings", "on", true, ON),
    setting("statement_timeout", "0", false, Rule::Checked(|text| parse_time(text).map(|_| text.to_owned()))),
    setting("synchronous_commit", "on", false, Rule::Only(&["on", "off", "local", "remote_write"])),
    setting("TimeZone", "UTC", true, Rule::Only(UTC_NAMES)),
    setting("transaction_isolation", "serializable", false, ISOLATION),
    setting("work_mem", "4MB", false, Rule::Free),
];

fn message_level(text: &str) -> Option<String> {
    Some(text.to_lowercase()).filter(|level| MESSAGE_LEVELS.contains(&level.as_str()))
}

fn search_path(text: &str) -> Option<String> {
    let mut schemas = text.split(',').map(|name| name.trim().trim_matches('"'));
    let is_known = |name: &str| matches!(name, "public" | "pg_catalog" | "$user");
    (schemas.clone().all(is_known) && schemas.any(|name| name == "public")).then(|| text.to_owned())
}

fn find(name: &str) -> Outcome<&'static Setting> {
    let found = SETTINGS
        .iter()
        .find(|it| it.name.eq_ignore_ascii_case(name));
    found.ok_or_else(|| {
        Failure::new(
            UNDEFINED_OBJECT,
            format!("there is no setting {}", excerpt(name)),
        )
    })
}

/// A connection's settings. It holds only those that were set.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings {
    /// From the startup message. RESET goes back to these.
    initial: Vec<(&'static str, String)>,
    /// Each with whether it ends with the transaction. A later one counts over an earlier.
    changed: Vec<(&'static str, String, bool)>,
}

impl Settings {
    /// Its name as PostgreSQL spells it, and its value.
    pub fn get(&self, name: &str) -> Outcome<(&'static str, &str)> {
        find(name).map(|setting| (setting.name, self.value_of(setting)))
    }

    fn initial_value(&self, setting: &Setting) -> &str {
        let given = self.initial.iter().rfind(|it| it.0 == setting.name);
        given.map_or(setting.default, |it| &it.1)
    }

    fn value_of(&self, setting: &Setting) -> &str {
        let changed = self.changed.iter().rfind(|it| it.0 == setting.name);
        changed.map_or_else(|| self.initial_value(setting), |it| &it.1)
    }

    /// With no `value`, to what it was at the start.
    pub fn set(&mut self, name: &str, value: Option<&str>, is_local: bool) -> Outcome<()> {
        let setting = find(name)?;
        let Setting { name, default, .. } = *setting;
        let refusal = |sqlstate, value| {
            Failure::new(
                sqlstate,
                format!(
                    "{name} cannot be {}; in withy it is \"{default}\"",
                    excerpt(value)
                ),
            )
        };
        let value = match (&setting.rule, value) {
            (Rule::Fixed, _) => {
                return Err(Failure::new("55P02", format!("{name} cannot be changed")));
            }
            (_, None) => self.initial_value(setting).to_owned(),
            (Rule::Free, Some(value)) => value[..value.floor_char_boundary(VALUE_BYTES)].to_owned(),
            (Rule::Only(same), Some(value)) if same.contains(&value.to_lowercase().as_str()) => {
                default.to_owned()
            }
            (Rule::Only(_), Some(value)) => return Err(refusal(FEATURE_NOT_SUPPORTED, value)),
            (Rule::Checked(check), Some(value)) => {
                let checked = check(value).filter(|_| value.len() <= VALUE_BYTES);
                checked.ok_or_else(|| refusal(INVALID_PARAMETER_VALUE, value))?
            }
        };
        self.changed
            .retain(|it| it.0 != name || (is_local && !it.2));
        self.changed.push((name, value, is_local));
        Ok(())
    }

    /// Makes what is set so far the values that RESET goes back to.
    pub fn keep_as_initial(&mut self) {
        self.initial
            .extend(self.changed.drain(..).map(|(name, value, _)| (name, value)));
    }

    pub fn reset_all(&mut self) {
        self.changed.clear();
    }

    pub fn end_transaction(&mut self) {
        self.changed.retain(|(_, _, is_local)| !is_local);
    }

    pub fn all(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS.iter().map(|it| (it.name, self.value_of(it)))
    }

    pub fn reported(&self) -> impl Iterator<Item = (&'static str, &str)> {
        SETTINGS
            .iter()
            .filter(|it| it.is_reported)
            .map(|it| (it.name, self.value_of(it)))
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        parse_time(self.get("statement_timeout").ok()?.1).filter(|time| !time.is_zero())
    }

    /// Whether the client wants messages of a level, such as `NOTICE`.
    pub fn wants(&self, level: &str) -> bool {
        let rank = |level: &str| {
            MESSAGE_LEVELS
                .iter()
                .position(|it| it.eq_ignore_ascii_case(level))
        };
        self.get("client_min_messages")
            .is_ok_and(|(_, least)| rank(least) <= rank(level))
    }
}

#[test]
fn the_limits_that_it_shows_are_withys() {
    use withy_model::limits;
    let settings = Settings::default();
    let number = |name| settings.get(name).unwrap().1.parse::<usize>().unwrap();
    assert_eq!(number("max_identifier_length"), limits::NAME_BYTES);
    assert_eq!(number("max_index_keys"), limits::COLUMNS);
    let idle = settings
        .get("idle_in_transaction_session_timeout")
        .unwrap()
        .1;
    assert_eq!(parse_time(idle), Some(limits::IDLE_TRANSACTION));
}
