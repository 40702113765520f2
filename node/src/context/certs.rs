//! A node's `--certs-dir`, read and checked once at its start.
//!
//! Nodes use mutual TLS, so the node's one certificate serves it as a server and as a client. It is
//! verified in both roles here, so that a bad one stops the start instead of failing later calls.

use std::error::Error as StdError;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use withy_client::{CA_FILE, NODE_FILE, NODE_KEY_FILE, NODE_NAME, Tls};
use withy_model::{Error, Result};
use x509_parser::parse_x509_certificate;

/// The name of PostgreSQL's protocol in a TLS handshake.
pub(crate) const POSTGRES_ALPN: &[u8] = b"postgresql";

/// A start warns of a certificate that expires sooner.
const WARNING_DAYS: i64 = 30;

pub(crate) struct Certs {
    /// For incoming connections. It asks for a client certificate, and lets a caller go on without
    /// one.
    pub acceptor: TlsAcceptor,
    /// For this node's calls to others.
    pub tls: Tls,
    /// When the node's certificate expires, in seconds since 1970.
    pub expiry: i64,
}

impl Certs {
    /// Refuses a certificate that callers of one of `addresses` would refuse.
    pub fn read(folder: &Path, addresses: &[&str]) -> Result<Self> {
        let tls = Tls::of_node(folder)?;
        Self::verify(folder, tls, addresses).map_err(|cause| {
            let folder = folder.display();
            Error::invalid(format!(
                "cannot use the certificates in {folder}: {cause}; `withy certs create` adds hosts \
                 and renews them"
            ))
        })
    }

    fn verify(folder: &Path, tls: Tls, addresses: &[&str]) -> Result<Self, Box<dyn StdError>> {
        let chain = read_certificates(&folder.join(NODE_FILE))?;
        let mut roots = RootCertStore::empty();
        for authority in read_certificates(&folder.join(CA_FILE))? {
            roots.add(authority)?;
        }
        let roots = Arc::new(roots);
        #[expect(
            deprecated,
            reason = "it has no post-quantum key exchange, but the other provider is a long C build"
        )]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let Some((own, intermediates)) = chain.split_first() else {
            return Err(format!("{NODE_FILE} holds no certificate").into());
        };
        if !Self::is_of_node(own) {
            return Err(format!("the common name in {NODE_FILE} is not {NODE_NAME:?}").into());
        }

        let now = UnixTime::now();
        let server_verifier =
            WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        for address in addresses {
            let name = ServerName::try_from(host_of(address))?;
            server_verifier.verify_server_cert(own, intermediates, &name, &[], now)?;
        }
        let client_verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone())
            .allow_unauthenticated()
            .build()?;
        client_verifier.verify_client_cert(own, intermediates, now)?;
        let expiry = expiry_of(own)?;
        warn_if_near(expiry, now);

        // A parser's own message could quote the key.
        let key = PrivateKeyDer::from_pem_file(folder.join(NODE_KEY_FILE))
            .map_err(|_| format!("{NODE_KEY_FILE} is no private key in PEM"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(client_verifier)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec(), POSTGRES_ALPN.to_vec()];
        Ok(Self {
            acceptor: Arc::new(config).into(),
            tls,
            expiry,
        })
    }

    /// Whether the certificate has the common name of nodes. It does not check who signed it.
    pub fn is_of_node(certificate: &CertificateDer) -> bool {
        parse_x509_certificate(certificate).is_ok_and(|(_, parsed)| {
            parsed
                .subject()
                .iter_common_name()
                .any(|name| name.as_str() == Ok(NODE_NAME))
        })
    }
}

fn read_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, pem::Error> {
    CertificateDer::pem_file_iter(file)?.collect()
}

/// An address without its port, and without the brackets of IPv6.
fn host_of(address: &str) -> &str {
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    host.trim_matches(['[', ']'])
}

fn expiry_of(certificate: &CertificateDer) -> Result<i64, Box<dyn StdError>> {
    let (_, parsed) = parse_x509_certificate(certificate)?;
    Ok(parsed.validity().not_after.timestamp())
}

fn warn_if_near(expiry: i64, now: UnixTime) {
    let days_left = (expiry - now.as_secs() as i64) / 86_400;
    if days_left < WARNING_DAYS {
        tracing::warn!(
            "the node's certificate expires in {days_left} days; renew it with `withy certs create`"
        );
    }
}
