//! Authentication and authorization: who is calling, and whether they may call that route.
//!
//! A node without certificates lets everyone in. One with them takes only TLS. There a node
//! certificate opens every route, a bearer token opens those of its role and none between nodes,
//! and a call with neither opens nothing.

mod origin;
mod routes;

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::AUTHORIZATION;
use http::{HeaderMap, Request};
use withy_model::{Error, Reason, Result, Role};

pub(crate) use self::routes::{Need, Route};
use crate::cluster::tokens::{self, Hash};
use crate::cluster::{LiveTokens, TableRights};
use crate::context::Context;
use crate::handle::{ConnectionId, Requester};
use crate::routing::{MetaClient, RetryState};

/// How long a node asks the meta group about a token that it does not know.
const ASKING_TIME: Duration = Duration::from_secs(3);

/// Which of a node's addresses a connection came to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Port {
    /// `--listen`
    Main,
    /// `--peer-listen`
    Peer,
    /// `--http`
    Http,
}

/// How a connection is secured.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Security {
    PlainText,
    /// TLS, with no node's certificate from the caller.
    Tls,
    /// Mutual TLS, with a node's certificate.
    NodeCertificate,
}

/// What is known of the connection that a request came on. It is in the request's extensions.
#[derive(Clone, Copy)]
pub(crate) struct ConnectionInfo {
    pub id: ConnectionId,
    pub port: Port,
    pub security: Security,
    pub opened: tokio::time::Instant,
    pub address: Option<std::net::SocketAddr>,
}

/// A caller who was let in.
pub(crate) struct Caller {
    pub role: Role,
    pub tables: TableRights,
    /// The hash of their token's secret, if they needed one.
    pub token: Option<Hash>,
    identity: Option<(Arc<str>, i64)>,
}

impl Caller {
    /// A node, or anyone at all if this node has no certificates.
    fn trusted() -> Self {
        Self {
            role: Role::Admin,
            tables: TableRights::default(),
            token: None,
            identity: None,
        }
    }

    pub fn requester(&self, connection: Option<&ConnectionInfo>) -> Requester {
        Requester {
            is_admin: self.role == Role::Admin,
            token: self.identity.as_ref().map(|it| it.0.clone()),
            token_create_micros: self.identity.as_ref().map_or(0, |it| it.1),
            address: connection.and_then(|it| it.address),
        }
    }
}

fn unauthenticated(message: &str) -> Error {
    Error::new(Reason::Unauthenticated, message)
}

pub(crate) fn unknown_token() -> Error {
    unauthenticated("the token is not one of this cluster's, or was revoked")
}

/// The secret in the `Authorization` header. A browser can only ask its user for a name and a
/// password, so the password of basic authentication counts too.
fn secret_in(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(AUTHORIZATION)?.to_str().ok()?;
    let (scheme, credentials) = value.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.to_owned()),
        "basic" => {
            let decoded = BASE64_STANDARD.decode(credentials).ok()?;
            let decoded = String::from_utf8(decoded).ok()?;
            let (_name, password) = decoded.split_once(':')?;
            Some(password.to_owned())
        }
        _ => None,
    }
}

/// Whether `caller` may call `route` at `port`. A node that `has_peer_port` keeps the calls of
/// nodes and those of clients apart.
fn check_route(caller: &Caller, route: &Route, port: Port, has_peer_port: bool) -> Result<()> {
    let why = match (route.need, port) {
        (Need::Node, _) | (_, Port::Peer) if caller.token.is_some() => "needs a node certificate",
        (Need::Node, Port::Main) if has_peer_port && !route.is_introduction() => {
            "is served only at the address of --peer-listen"
        }
        (Need::Role(_), Port::Peer) if !route.is_introduction() => "is not served at --peer-listen",
        _ if caller.tables.is_limited() && route.shows_all_tables() => {
            "needs a token for all tables"
        }
        (Need::Role(needed), _) => return caller.role.require(needed, route.name()),
        (Need::Node, _) => return Ok(()),
    };
    let message = format!("{} {why}", route.name());
    Err(Error::new(Reason::PermissionDenied, message))
}

pub(crate) struct Access {
    pub context: Arc<Context>,
    pub meta: Arc<MetaClient>,
    pub tokens: Arc<LiveTokens>,
}

impl Access {
    /// The one decision on whether a request goes on to its service.
    ///
    /// `route` is `None` for an unknown path. Its caller is still authenticated, and the guard then
    /// refuses it.
    pub async fn authorize(&self, request: &Request<()>, route: Option<&Route>) -> Result<Caller> {
        let settings = &self.context.settings;
        let Some(&connection) = request.extensions().get::<ConnectionInfo>() else {
            return Err(Error::internal("the call has no connection"));
        };
        if connection.port == Port::Http {
            origin::check(request, settings.http_is_local && settings.certs.is_none())?;
        }
        let caller = self
            .authenticate(connection, secret_in(request.headers()))
            .await?;
        if let Some(route) = route {
            let has_peer_port = settings.peer_address.is_some();
            check_route(&caller, route, connection.port, has_peer_port)?;
        }
        Ok(caller)
    }

    /// Fails for a connection in plain text to a node that takes only TLS.
    pub fn needs_token(&self, connection: ConnectionInfo) -> Result<bool> {
        match connection.security {
            _ if self.context.settings.certs.is_none() => Ok(false),
            Security::NodeCertificate => Ok(false),
            Security::Tls => Ok(true),
            Security::PlainText => Err(unauthenticated(
                "the node takes only TLS; a client needs --ca-cert or an sslmode, and a node --certs-dir",
            )),
        }
    }

    pub async fn authenticate(
        &self,
        connection: ConnectionInfo,
        secret: Option<String>,
    ) -> Result<Caller> {
        if !self.needs_token(connection)? {
            return Ok(Caller::trusted());
        }
        let Some(secret) = secret.filter(|secret| !secret.trim().is_empty()) else {
            return Err(unauthenticated(
                "the call has no token; give one, as with --token",
            ));
        };
        let hash = tokens::hash(&secret);
        if self.tokens.grant_of(&hash).is_none() {
            self.catch_up().await.map_err(|error| {
                error.context("this node does not know the token, and cannot ask the others")
            })?;
        }
        let grant = self.tokens.grant_of(&hash).ok_or_else(unknown_token)?;
        Ok(Caller {
            identity: Some(grant.identity),
            role: grant.role,
            tables: grant.tables,
            token: Some(hash),
        })
    }

    /// Waits until this node knows every token. One may have been made a moment ago by way of
    /// another node, and the first admin token is on disk before it is in the cluster's state.
    async fn catch_up(&self) -> Result<()> {
        let mut retry = RetryState::new(ASKING_TIME);
        self.meta.fresh_view(&mut retry).await?;
        self.meta
            .wait_for(&retry, |view| view.settings.has_first_token)
            .await?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn may_call(caller: &Caller, path: &str, port: Port) -> bool {
        check_route(caller, Route::find(path).unwrap(), port, true).is_ok()
    }

    #[test]
    fn a_token_opens_the_routes_of_its_role_and_none_between_nodes() {
        let holder = |role| Caller {
            role,
            tables: TableRights::default(),
            token: Some(tokens::hash("secret")),
            identity: None,
        };
        let reader = holder(Role::Read);
        assert!(may_call(&reader, "/withy.v1.Kv/Get", Port::Main));
        assert!(!may_call(&reader, "/withy.v1.Kv/Put", Port::Main));
        let admin = holder(Role::Admin);
        assert!(!may_call(&admin, "/withy.peer.v1.Peer/Join", Port::Main));
        assert!(!may_call(&admin, "/withy.v1.Cluster/GetLayout", Port::Peer));
    }

    #[test]
    fn only_introductions_are_served_at_both_ports() {
        let node = Caller::trusted();
        let at_ports = |path| [Port::Main, Port::Peer].map(|port| may_call(&node, path, port));
        assert_eq!(at_ports("/withy.v1.Kv/Get"), [true, false]);
        assert_eq!(at_ports("/withy.peer.v1.Peer/Exchange"), [false, true]);
        assert_eq!(at_ports("/withy.peer.v1.Peer/Join"), [true, true]);
    }
}
