//! Conversions of durations and of times.

use std::time::Duration;

use withy_model::{Error, Result};

/// One that protobuf cannot hold saturates, and is then past every limit.
pub fn encode_duration(duration: Duration) -> prost_types::Duration {
    prost_types::Duration {
        seconds: duration.as_secs().try_into().unwrap_or(i64::MAX),
        nanos: duration.subsec_nanos() as i32,
    }
}

/// `what` names the field in the error for a negative one.
pub fn decode_duration(what: &str, message: prost_types::Duration) -> Result<Duration> {
    // prost's own conversion overflows on the most negative one.
    match (u64::try_from(message.seconds), u64::try_from(message.nanos)) {
        (Ok(seconds), Ok(nanos)) => Ok(Duration::from_secs(seconds) + Duration::from_nanos(nanos)),
        _ => Err(Error::invalid(format!("{what} cannot be negative"))),
    }
}

/// From microseconds since 1970.
pub fn encode_time(micros: i64) -> prost_types::Timestamp {
    prost_types::Timestamp {
        seconds: micros.div_euclid(1_000_000),
        nanos: micros.rem_euclid(1_000_000) as i32 * 1_000,
    }
}

/// Microseconds since 1970. They saturate, and a column then refuses the time as out of range.
pub fn decode_time(time: prost_types::Timestamp) -> Result<i64> {
    let prost_types::Timestamp { seconds, nanos } = time;
    if !(0..1_000_000_000).contains(&nanos) || nanos % 1_000 != 0 {
        return Err(Error::invalid(format!(
            "a timestamp keeps whole microseconds, not {nanos} nanos"
        )));
    }
    Ok(seconds
        .saturating_mul(1_000_000)
        .saturating_add(i64::from(nanos / 1_000)))
}
