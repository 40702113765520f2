//! TLS settings and bearer tokens. The `Debug` output of neither shows a secret.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use tonic::Request;
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};
use withy_model::{Error, Result};

/// The CA's certificate, in a folder that `withy certs create` made.
pub const CA_FILE: &str = "ca.crt";
/// The node certificate, in the same folder.
pub const NODE_FILE: &str = "node.crt";
/// The node certificate's private key, in the same folder.
pub const NODE_KEY_FILE: &str = "node.key";
/// The common name that makes a certificate a node's. The CA may sign others, which grant no
/// access.
pub const NODE_NAME: &str = "withy node";

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(3);

/// The TLS settings for a cluster whose nodes have certificates.
#[derive(Clone)]
pub struct Tls(pub(crate) ClientTlsConfig);

fn read(path: &Path) -> Result<String> {
    std::fs::read_to_string(path)
        .map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))
}

impl Tls {
    /// Trusts the nodes that a CA signed, and no others. `ca_cert` is its certificate, in PEM.
    pub fn trusting(ca_cert: impl AsRef<Path>) -> Result<Self> {
        let path = ca_cert.as_ref().display();
        let pem = read(ca_cert.as_ref())?;
        if !pem.contains("-----BEGIN CERTIFICATE-----") {
            return Err(Error::invalid(format!(
                "{path} is no certificate in PEM; give the cluster's {CA_FILE}"
            )));
        }
        let config = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(pem))
            .timeout(HANDSHAKE_TIMEOUT);
        Ok(Self(config))
    }

    /// Trusts the CA of a `--certs-dir`, and presents the node certificate there (mutual TLS). That
    /// allows all that an admin token does.
    pub fn of_node(certs_dir: impl AsRef<Path>) -> Result<Self> {
        let folder = certs_dir.as_ref();
        let Self(config) = Self::trusting(folder.join(CA_FILE))?;
        let identity = Identity::from_pem(
            read(&folder.join(NODE_FILE))?,
            read(&folder.join(NODE_KEY_FILE))?,
        );
        Ok(Self(config.identity(identity)))
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").finish_non_exhaustive()
    }
}

/// The `authorization` header, if there is one to send.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bearer(Option<AsciiMetadataValue>);

impl Bearer {
    pub fn new(token: &str) -> Result<Self> {
        let mut value = AsciiMetadataValue::try_from(format!("Bearer {}", token.trim()))
            .map_err(|_| Error::invalid("the token holds a character that no token has"))?;
        value.set_sensitive(true);
        Ok(Self(Some(value)))
    }

    /// Wraps `message` in a request that carries the header.
    pub fn request<M>(&self, message: M) -> Request<M> {
        let mut request = Request::new(message);
        if let Some(value) = &self.0 {
            request
                .metadata_mut()
                .insert("authorization", value.clone());
        }
        request
    }
}
