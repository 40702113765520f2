//! Parses times to live and the settings of a history, and opens tables for commands that may name
//! the column `_expires`.

use std::time::Duration;

use withy_client::{Client, TableClient};
use withy_model::{EXPIRY_COLUMN, Error, History, check_ttl};

use super::parse_duration;

/// A table's new time to live.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TableTtl {
    After(Duration),
    Off,
}

/// Reads a row's time to live, such as `30s`.
pub fn parse_ttl(text: &str) -> Result<Duration, String> {
    let time = match humantime::parse_duration(text) {
        Ok(time) => time,
        // These two get the message that names the limits.
        Err(_) if text.starts_with('-') => Duration::ZERO,
        Err(humantime::DurationError::NumberOverflow) => Duration::MAX,
        Err(cause) => return Err(format!("{cause}; write a time such as 500ms, 30s or 7d")),
    };
    check_ttl(time).map_err(|error| error.message)
}

/// Reads a time to live, or `off`.
pub fn parse_table_ttl(text: &str) -> Result<TableTtl, String> {
    if text.eq_ignore_ascii_case("off") {
        return Ok(TableTtl::Off);
    }
    parse_ttl(text).map(TableTtl::After)
}

/// Reads how long a history is kept, or `off` or `auto`.
pub fn parse_history(text: &str) -> Result<History, String> {
    match text.to_ascii_lowercase().as_str() {
        "off" => Ok(History::Off),
        "auto" => Ok(History::Auto),
        _ => match parse_duration(text) {
            Ok(keep) => Ok(History::Kept(keep)),
            Err(why) => Err(format!("{why}, or off or auto")),
        },
    }
}

/// Whether a filter or a list of columns may name `_expires`.
pub fn names_expiry(text: &str) -> bool {
    text.to_ascii_lowercase().contains(EXPIRY_COLUMN)
}

/// The client's own definition of `kv` saves a request, but lacks `_expires`.
pub async fn open_table(
    client: &Client,
    name: &str,
    names_expiry: bool,
) -> Result<TableClient, Error> {
    if names_expiry {
        client.fetch_table(name).await
    } else {
        client.table(name).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_to_live_that_is_zero_negative_or_absurd_is_refused_with_the_limits() {
        for text in ["0s", "-5s", "1us", "101y", "99999999999999999999999d"] {
            let message = parse_ttl(text).unwrap_err();
            assert!(message.contains("1 ms and 100 years"), "{text}: {message}");
        }
        assert_eq!(parse_ttl("100y"), Ok(withy_model::limits::LONGEST_TTL));
    }
}
