//! A watch's response, with its events left encoded, so that a node encodes a change once for all
//! of its watchers.

use bytes::Bytes;

/// On the wire it is `withy.v1.WatchResponse`.
#[derive(Clone, PartialEq, prost::Message)]
pub struct WatchResponse {
    /// Each is an encoded [`WatchEvent`](crate::v1::WatchEvent).
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub events: Vec<Bytes>,
    #[prost(string, tag = "2")]
    pub cursor: String,
    #[prost(uint64, tag = "3")]
    pub complete_version: u64,
}

impl prost::Name for WatchResponse {
    const NAME: &'static str = "WatchResponse";
    const PACKAGE: &'static str = "withy.v1";
}
