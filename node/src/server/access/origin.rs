//! Keeping other sites' pages from reading `--http` through their visitor's browser.
//!
//! The same-origin policy lets no page read another origin unless that agrees, which a node never
//! does. But by DNS rebinding a site can point its own name at loopback. So a node that relies on
//! loopback alone answers only to names that no site can have.

use std::net::IpAddr;

use http::Request;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use withy_model::{Error, Reason, Result};

pub(super) fn check(request: &Request<()>, relies_on_loopback: bool) -> Result<()> {
    let header = |name| {
        let value = request.headers().get(name)?;
        Some(value.to_str().unwrap_or_default())
    };
    // HTTP/2 has the authority in the URI, and HTTP/1 in a header.
    let authority = match request.uri().authority() {
        Some(authority) => authority.as_str(),
        None => header(HOST).unwrap_or_default(),
    };
    let why = if relies_on_loopback && !is_safe_from_rebinding(authority) {
        "without tokens the node answers only to its IP address or to localhost"
    } else if header(ORIGIN).is_some_and(|origin| !is_same_origin(origin, authority)) {
        "the node answers no page of another origin"
    } else {
        return Ok(());
    };
    Err(Error::new(Reason::PermissionDenied, why))
}

/// Whether the host is `localhost` or an IP address.
fn is_safe_from_rebinding(authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else {
        return false;
    };
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}

fn is_same_origin(origin: &str, authority: &str) -> bool {
    origin
        .split_once("://")
        .is_some_and(|(_scheme, rest)| rest == authority)
}
