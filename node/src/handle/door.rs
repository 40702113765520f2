//! The connections to a node's port that speak PostgreSQL's protocol. The node accepts them and decides who
//! is let in, and a mounted service does the rest.

use std::io;
use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use withy_model::{Error, Result, Role};

use crate::cluster::TableRights;

/// Serves one connection to its end.
pub type Door = Arc<dyn Fn(Box<dyn Visitor>) -> BoxFuture<'static, ()> + Send + Sync>;

/// A connection from its first byte on.
pub trait Visitor: AsyncRead + AsyncWrite + Send + Unpin {
    /// Whether it is in plain text, and the node has certificates.
    fn offers_tls(&self) -> bool;

    fn start_tls(self: Box<Self>) -> BoxFuture<'static, io::Result<Box<dyn Visitor>>>;

    /// Fails if the caller must not be asked for a token, since it would travel in clear.
    fn needs_token(&self) -> Result<bool>;

    /// `secret` counts only if it [needs a token](Self::needs_token).
    fn admit(&self, secret: String) -> BoxFuture<'static, Result<Arc<dyn Pass>>>;
}

/// Who has sent a statement. It is in the extensions of a call that may have one.
#[derive(Clone, Debug, Default)]
pub struct Requester {
    /// Whether they may see and end the statements of other tokens.
    pub is_admin: bool,
    /// The name of their token, if they needed one.
    pub token: Option<Arc<str>>,
    pub(crate) token_create_micros: i64,
    pub address: Option<std::net::SocketAddr>,
}

impl Requester {
    /// Tells their token from all others, and from a revoked one of its name.
    pub fn owner(&self) -> String {
        format!(
            "{} {}",
            self.token_create_micros,
            self.token.as_deref().unwrap_or_default()
        )
    }
}

/// What a caller has who was let in.
pub trait Pass: Send + Sync {
    fn role(&self) -> Role;

    fn requester(&self) -> &Requester;

    fn rights(&self) -> &TableRights;

    /// Takes the node's memory for a request of this size.
    fn reserve(&self, bytes: usize) -> BoxFuture<'_, Result<OwnedSemaphorePermit>>;

    /// Ends once the caller's token is revoked.
    fn revoked(&self) -> BoxFuture<'_, Error>;
}
