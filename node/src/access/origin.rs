//! Keeping other sites' pages from reading `--http` through their visitor's browser.
//!
//! A browser lets no page read another origin unless that agrees, which a node never does. But a site can point its
//! own name at loopback. So a node that relies on loopback alone answers only to names that no site can have.

use std::net::IpAddr;

use http::Request;
use http::header::{HOST, ORIGIN};
use http::uri::Authority;
use withy_model::{Error, Reason, Result};

pub(super) fn check(request: &Request<()>, relies_on_loopback: bool) -> Result<()> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let asked = request.uri().authority().map(Authority::as_str).or(header(HOST)).unwrap_or_default();
    let is_local = |authority: Authority| {
        let host = authority.host();
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let why = if relies_on_loopback && !asked.parse().is_ok_and(is_local) {
        "without tokens the node answers only to its IP address or to localhost"
    } else if header(ORIGIN).is_some_and(|origin| origin.split_once("://").is_none_or(|(_, it)| it != asked)) {
        "the node answers no page of another origin"
    } else {
        return Ok(());
    };
    Err(Error::new(Reason::PermissionDenied, why))
}
