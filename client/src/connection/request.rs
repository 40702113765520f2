//! What is needed to build a request: its id, its size check, and the gRPC method that sends it.

use prost::Message;
use withy_model::{Error, Result, limits};

/// A random UUID. It is a write's idempotency key: the cluster applies each id once.
pub(crate) fn new_request_id() -> String {
    uuid::Builder::from_random_bytes(rand::random())
        .into_uuid()
        .to_string()
}

/// Refuses a request that is too large for a node, before it is sent.
pub(crate) fn check_size(request: &impl Message) -> Result<()> {
    match request.encoded_len() {
        size if size > limits::REQUEST_BYTES => Err(Error::limit(format!(
            "the request is {size} bytes, over the limit of 16 MiB; a row may have 4 MiB"
        ))),
        _ => Ok(()),
    }
}

/// Makes the `send` argument of [`Connection::call`](super::Connection::call) for one method of one
/// generated client.
macro_rules! method {
    ($service:ident::$method:ident) => {
        |channel, request| async move {
            $service::new(channel)
                .max_decoding_message_size(usize::MAX)
                .$method(request)
                .await
        }
    };
}
pub(crate) use method;
