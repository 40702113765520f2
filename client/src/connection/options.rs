//! The settings that a user connects with.

use std::time::Duration;

use withy_model::Result;

use crate::transport::{Bearer, Tls};

/// How a [`Client`](crate::Client) behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The most time for one request or page, retries included. 10 seconds by default.
    pub timeout: Duration,
    pub(super) tls: Option<Tls>,
    pub(super) zone: Option<String>,
    /// The error of a malformed token is kept here, and reported on connecting.
    pub(super) bearer: Result<Bearer>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            tls: None,
            zone: None,
            bearer: Ok(Bearer::default()),
        }
    }
}

impl Options {
    /// Sets the most time for one request or page, retries included.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Names the zone that the client is in, as nodes do with `--zone`. Its reads go to replicas there first.
    pub fn zone(self, zone: &str) -> Self {
        Self {
            zone: Some(zone.to_owned()).filter(|it| !it.is_empty()),
            ..self
        }
    }

    /// Connects over TLS, for a cluster whose nodes have certificates.
    pub fn tls(self, tls: Tls) -> Self {
        Self {
            tls: Some(tls),
            ..self
        }
    }

    /// Authenticates with the secret of a token. It is sent only over [`tls`](Self::tls).
    pub fn token(self, token: &str) -> Self {
        Self {
            bearer: Bearer::new(token),
            ..self
        }
    }
}
