//! Why a call failed in the transport, read from the chain of causes behind its gRPC status.

use std::io;

use withy_model::{Error, Reason};

fn causes(status: &tonic::Status) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(std::error::Error::source(status), |cause| cause.source())
}

/// The deepest cause of a failed call, such as "Connection refused".
pub fn describe(status: &tonic::Status) -> String {
    causes(status)
        .last()
        .map_or_else(|| status.message().to_owned(), ToString::to_string)
}

/// Whether a call failed before any of it was sent.
pub(crate) fn never_sent(status: &tonic::Status) -> bool {
    causes(status).any(|cause| cause.is::<tonic::ConnectError>())
}

/// The error to report if a call failed in the TLS handshake, which a retry would not cure.
pub fn distrust(status: &tonic::Status) -> Option<Error> {
    let is_tls_error = |cause: &&io::Error| cause.kind() == io::ErrorKind::InvalidData;
    let cause = causes(status)
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .find(is_tls_error)?;
    let hint = "the node must run with --certs-dir, and its certificate must be from this \
                CA and name this host";
    Some(Error::new(
        Reason::Unauthenticated,
        format!("TLS failed ({cause}); {hint}"),
    ))
}
