//! Who may call what.
//!
//! A node without certificates lets everyone in. One with them takes only TLS. There a node certificate opens every
//! route, a token opens those of its role and none between nodes, and a call with neither opens nothing.

mod certs;
pub(crate) mod first_token;
mod origin;
mod routes;
pub(crate) mod tokens;

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request};
use withy_model::{Error, Reason, Result, Role};

pub(crate) use self::certs::Certs;
pub(crate) use self::routes::{Need, Route};
use self::tokens::Hash;
use crate::gateway::Attempts;
use crate::host::Host;

/// How long a node asks the meta group about a token that it does not know.
const ASKING_TIME: Duration = Duration::from_secs(3);

/// Which of a node's addresses a connection came to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Door {
    Main,
    Peer,
    Http,
}

/// What a connection showed when it was made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Proof {
    PlainText,
    Tls,
    NodeCertificate,
}

/// Every request carries that of its connection.
#[derive(Clone, Copy)]
pub(crate) struct Pass {
    pub door: Door,
    pub proof: Proof,
    pub opened: tokio::time::Instant,
}

/// A caller who was let in.
pub(crate) struct Caller {
    pub role: Role,
    pub token: Option<Hash>,
}

fn stranger(message: &str) -> Error {
    Error::new(Reason::Unauthenticated, message)
}

pub(crate) fn unknown_token() -> Error {
    stranger("the token is not one of this cluster's, or was revoked")
}

/// A browser can only ask its user for a name and a password, so the password counts as a token.
fn secret_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, rest) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(rest.to_owned()),
        "basic" => Some(String::from_utf8(BASE64_STANDARD.decode(rest).ok()?).ok()?.split_once(':')?.1.to_owned()),
        _ => None,
    }
}

impl Host {
    /// The one decision on whether a request goes on to its service. A path that is no route has `None`.
    pub async fn authorize(&self, request: &Request<()>, route: Option<&Route>) -> Result<Caller> {
        let pass = *request.extensions().get::<Pass>().ok_or_else(|| Error::internal("the call has no connection"))?;
        if pass.door == Door::Http {
            origin::check(request, self.tuning.http_is_local && self.tuning.certs.is_none())?;
        }
        let caller = match pass.proof {
            _ if self.tuning.certs.is_none() => Caller { role: Role::Admin, token: None },
            Proof::NodeCertificate => Caller { role: Role::Admin, token: None },
            Proof::PlainText => {
                return Err(stranger("the node takes only TLS; a client needs --ca-cert, and a node --certs-dir"));
            }
            Proof::Tls => self.bearer_of(request.headers()).await?,
        };
        let Some(route) = route else { return Ok(caller) };
        let denied = |why: &str| Err(Error::new(Reason::PermissionDenied, format!("{} {why}", route.name())));
        match (route.need, pass.door) {
            (Need::Node, _) | (_, Door::Peer) if caller.token.is_some() => denied("needs a node certificate"),
            (Need::Node, Door::Main) if self.tuning.peer_address.is_some() && !route.is_introduction() => {
                denied("is served only at the address of --peer-listen")
            }
            (Need::Role(_), Door::Peer) if !route.is_introduction() => denied("is not served at --peer-listen"),
            (Need::Role(needed), _) => caller.role.require(needed, route.name()).map(|()| caller),
            (Need::Node, _) => Ok(caller),
        }
    }

    async fn bearer_of(&self, headers: &HeaderMap) -> Result<Caller> {
        let secret = secret_in(headers).filter(|secret| !secret.trim().is_empty());
        let hash = tokens::hash(&secret.ok_or_else(|| stranger("the call has no token; give one, as with --token"))?);
        if self.role_of(&hash).is_none() {
            // It may have been made a moment ago, by way of another node.
            let mut attempts = Attempts::new(ASKING_TIME);
            let unsure = |error: Error| error.context("this node does not know the token, and cannot ask the others");
            self.fresh_view(&mut attempts).await.map_err(unsure)?;
            self.view_where(&attempts, |view| view.settings.has_first_token).await.map_err(unsure)?;
        }
        Ok(Caller { role: self.role_of(&hash).ok_or_else(unknown_token)?, token: Some(hash) })
    }
}
