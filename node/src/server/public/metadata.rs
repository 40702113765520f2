//! What every request has beside its content: its time, its rights and its id.

use std::time::Duration;

use prost::{Message, Name};
use tonic::{Request, Status};
use withy_model::{Error, RequestId, TableId, limits};
use withy_proto::{DIRECT_HEADER, KEYS_HEADER, decode_duration, status_of};

use crate::cluster::RequestKey;
use crate::routing::RetryState;
use crate::server::guard::Admitted;

/// Reads the `grpc-timeout` header.
fn parse_timeout(text: &str) -> Option<Duration> {
    let (number, unit) = text.split_at_checked(text.len().checked_sub(1)?)?;
    let nanos: u64 = match unit {
        "n" => 1,
        "u" => 1_000,
        "m" => 1_000_000,
        "S" => 1_000_000_000,
        "M" => 60_000_000_000,
        "H" => 3_600_000_000_000,
        _ => return None,
    };
    Some(Duration::from_nanos(
        number.parse::<u64>().ok()?.saturating_mul(nanos),
    ))
}

/// Reads the header `withy-keys`. An item that cannot be read names no table.
fn parse_keys(text: &str) -> Vec<(TableId, u32)> {
    let parse = |item: &str| {
        let (origin, version) = item.trim().split_once(':')?;
        Some((TableId(origin.parse().ok()?), version.parse().ok()?))
    };
    text.split(',').filter_map(parse).collect()
}

/// The node gives up a little before its caller does, so that the caller hears why.
fn time_to_use(timeout: Duration) -> Duration {
    let margin = (timeout / 8).min(Duration::from_millis(250));
    (timeout - margin).min(limits::CALL_TIME)
}

/// Takes a request apart into its message, and its time and its rights.
pub(super) fn open<T>(request: Request<T>) -> (T, RetryState) {
    let header = request.metadata().get("grpc-timeout");
    let timeout = header.and_then(|value| parse_timeout(value.to_str().ok()?));
    let mut retry = timeout
        .map(time_to_use)
        .map_or_else(RetryState::default, RetryState::new);
    if let Some(Admitted(at)) = request.extensions().get() {
        retry.deadline -= at.elapsed();
    }
    retry.rights = request.extensions().get().cloned().unwrap_or_default();
    if let Some(keys) = request.metadata().get(KEYS_HEADER) {
        retry.held_keys = keys.to_str().map(parse_keys).unwrap_or_default();
    }
    (request.into_inner(), retry)
}

/// As [`open`], for a request with one key, whose client may do its own routing.
pub(super) fn open_routable<T>(request: Request<T>) -> (T, RetryState) {
    let wants_redirect = request.metadata().contains_key(DIRECT_HEADER);
    let (message, mut retry) = open(request);
    retry.wants_redirect = wants_redirect;
    (message, retry)
}

/// A request's `max_staleness`.
pub(super) fn staleness(given: Option<prost_types::Duration>) -> Result<Duration, Status> {
    let given = given.map(|it| decode_duration("max_staleness", it));
    Ok(given.transpose().map_err(status_of)?.unwrap_or_default())
}

/// The key of a request with this id, which may be empty.
pub(super) fn request_key<M: Message + Name>(id: &str, request: &M) -> Result<RequestKey, Status> {
    let id = (!id.is_empty())
        .then(|| id.parse().map(RequestId))
        .transpose();
    let id = id.map_err(|_| status_of(Error::invalid("request_id must be a UUID")))?;
    // prost encodes equal messages alike, whatever the client's encoder did.
    Ok(RequestKey::new(id, M::NAME, || request.encode_to_vec()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_ends_before_its_caller_gives_up() {
        let time_ms = |text| parse_timeout(text).map(|it| time_to_use(it).as_millis());
        assert_eq!(time_ms("800m"), Some(700));
        assert_eq!(time_ms("4S"), Some(3_750));
        assert_eq!(time_ms("99999999H"), Some(limits::CALL_TIME.as_millis()));
        assert_eq!(["", "S", "4", "4é"].map(time_ms), [None; 4]);
    }
}
