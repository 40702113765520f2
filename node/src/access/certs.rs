//! A node's `--certs-dir`, read and checked once at its start.

use std::error::Error as Cause;
use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use withy_client::{CA_FILE, NODE_FILE, NODE_KEY_FILE, NODE_NAME, Tls};
use withy_model::{Error, Result};
use x509_parser::parse_x509_certificate;

const WARNING_DAYS: i64 = 30;

pub(crate) struct Certs {
    /// It asks for a certificate, and lets a caller go on without one.
    pub acceptor: TlsAcceptor,
    /// For this node's calls to others.
    pub tls: Tls,
    /// In seconds since 1970.
    pub expiry: i64,
}

impl Certs {
    /// Refuses a certificate that callers of one of `addresses` would refuse.
    pub fn read(folder: &Path, addresses: &[&str]) -> Result<Self> {
        Self::assemble(folder, Tls::of_node(folder)?, addresses).map_err(|cause| {
            let folder = folder.display();
            Error::invalid(format!(
                "cannot use the certificates in {folder}: {cause}; `withy certs create` adds hosts and renews them"
            ))
        })
    }

    fn assemble(folder: &Path, tls: Tls, addresses: &[&str]) -> Result<Self, Box<dyn Cause>> {
        let certificates = |file| CertificateDer::pem_file_iter(folder.join(file))?.collect::<Result<Vec<_>, _>>();
        let (chain, mut roots) = (certificates(NODE_FILE)?, RootCertStore::empty());
        certificates(CA_FILE)?.into_iter().try_for_each(|ca| roots.add(ca))?;
        #[expect(deprecated, reason = "it has no post-quantum key exchange, but the other provider is a long C build")]
        let (roots, provider) = (Arc::new(roots), Arc::new(rustls::crypto::ring::default_provider()));
        let (own, links) = chain.split_first().ok_or(format!("{NODE_FILE} holds no certificate"))?;
        if !Self::is_of_node(own) {
            return Err(format!("the common name in {NODE_FILE} is not {NODE_NAME:?}").into());
        }
        let now = UnixTime::now();
        let as_server = WebPkiServerVerifier::builder_with_provider(roots.clone(), provider.clone()).build()?;
        for address in addresses {
            let host = address.rsplit_once(':').map_or(*address, |(host, _)| host).trim_matches(['[', ']']);
            as_server.verify_server_cert(own, links, &ServerName::try_from(host)?, &[], now)?;
        }
        let callers = WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
        let callers = callers.allow_unauthenticated().build()?;
        callers.verify_client_cert(own, links, now)?;
        let expiry = parse_x509_certificate(own)?.1.validity().not_after.timestamp();
        let days_left = (expiry - now.as_secs() as i64) / 86_400;
        if days_left < WARNING_DAYS {
            tracing::warn!("the node's certificate expires in {days_left} days; renew it with `withy certs create`");
        }
        // A parser's own message could quote the key.
        let key = PrivateKeyDer::from_pem_file(folder.join(NODE_KEY_FILE))
            .map_err(|_| format!("{NODE_KEY_FILE} is no private key in PEM"))?;
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_client_cert_verifier(callers)
            .with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self { acceptor: Arc::new(config).into(), tls, expiry })
    }

    /// It does not check who signed the certificate.
    pub fn is_of_node(certificate: &CertificateDer) -> bool {
        parse_x509_certificate(certificate)
            .is_ok_and(|(_, parsed)| parsed.subject().iter_common_name().any(|name| name.as_str() == Ok(NODE_NAME)))
    }
}
