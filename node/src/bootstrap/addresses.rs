//! Binding the addresses that a node listens on, and reading the certificates for them.
//!
//! The folder remembers both, so a restart needs no flags. An address other than loopback needs
//! certificates, or `--insecure`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::{TcpListener, lookup_host};
use withy_model::{Error, Result};

use crate::context::folder::Identity;
use crate::context::{Certs, Config};
use crate::server::Port;

const DEFAULT_LISTEN: &str = "127.0.0.1:7440";
/// In place of an address or a path, it makes the folder forget one.
const OFF: &str = "off";

pub(crate) struct Addresses {
    pub listeners: Vec<(Port, TcpListener)>,
    /// Where clients reach the node.
    pub advertised: String,
    /// Where other nodes do, if elsewhere.
    pub peer: Option<String>,
    pub http: Option<SocketAddr>,
    pub certs: Option<Certs>,
}

/// One address that was bound.
struct Bound {
    listener: TcpListener,
    address: SocketAddr,
    /// Whether the last start had the same.
    is_unchanged: bool,
}

impl Addresses {
    /// Binds the addresses, and notes them in `identity`.
    pub async fn take(config: &Config, identity: &mut Identity) -> Result<Self> {
        if let Some(given) = &config.certs_dir {
            identity.certs_dir = certs_dir_to_remember(given)?;
        }
        let may_expose = config.insecure || identity.certs_dir.is_some();

        let wanted = config.listen.clone().or(identity.listen.clone());
        let wanted = wanted.unwrap_or_else(|| DEFAULT_LISTEN.to_owned());
        let main = bind("--listen", &wanted, &mut identity.listen, may_expose).await?;
        // A remembered `--advertise` belongs to the address that it was given with.
        if config.advertise.is_some() || !main.is_unchanged {
            identity.advertise.clone_from(&config.advertise);
        }
        let advertised = match &identity.advertise {
            Some(address) => address.clone(),
            None if main.address.ip().is_unspecified() => {
                let why = "other nodes cannot call that address; name one with --advertise";
                return Err(cannot_listen(&wanted, why));
            }
            None => main.address.to_string(),
        };

        let given = config.peer_listen.as_deref();
        let peer = bind_optional(
            "--peer-listen",
            given,
            &mut identity.peer_listen,
            may_expose,
        )
        .await?;
        let given = config.http.as_deref();
        let http = bind_optional("--http", given, &mut identity.http, may_expose).await?;
        let peer_address = peer.as_ref().map(|it| reachable(it.address, &advertised));
        let http_address = http.as_ref().map(|it| it.address);

        let mut called_at = Vec::from_iter(peer_address.as_deref());
        called_at.push(&advertised);
        let certs = match &identity.certs_dir {
            Some(folder) => Some(Certs::read(folder, &called_at)?),
            None => None,
        };

        let mut listeners = vec![(Port::Main, main.listener)];
        listeners.extend(peer.map(|it| (Port::Peer, it.listener)));
        listeners.extend(http.map(|it| (Port::Http, it.listener)));
        Ok(Self {
            listeners,
            advertised,
            peer: peer_address,
            http: http_address,
            certs,
        })
    }
}

/// The path is made absolute, since a restart may have another working directory.
fn certs_dir_to_remember(given: &Path) -> Result<Option<PathBuf>> {
    let absolute = std::path::absolute(given)
        .map_err(|cause| Error::invalid(format!("--certs-dir: {cause}")))?;
    let is_off = given.as_os_str().eq_ignore_ascii_case(OFF);
    Ok((!is_off).then_some(absolute))
}

/// Where others reach a listener. One on all interfaces is reached at the advertised host.
fn reachable(bound: SocketAddr, advertised: &str) -> String {
    match advertised.rsplit_once(':') {
        Some((host, _)) if bound.ip().is_unspecified() => format!("{host}:{}", bound.port()),
        _ => bound.to_string(),
    }
}

fn cannot_listen(address: &str, why: &str) -> Error {
    Error::invalid(format!("cannot listen on {address}: {why}"))
}

/// Binds the address that was given, or else the remembered one, if there is either.
async fn bind_optional(
    flag: &str,
    given: Option<&str>,
    remembered: &mut Option<String>,
    may_expose: bool,
) -> Result<Option<Bound>> {
    let wanted = given.or(remembered.as_deref()).map(str::to_owned);
    let Some(wanted) = wanted.filter(|it| !it.eq_ignore_ascii_case(OFF)) else {
        *remembered = None;
        return Ok(None);
    };
    bind(flag, &wanted, remembered, may_expose).await.map(Some)
}

/// Binds `wanted`, and remembers what it got. Port 0 means the remembered port if that is on the
/// same IP address, and otherwise any free one.
async fn bind(
    flag: &str,
    wanted: &str,
    remembered: &mut Option<String>,
    may_expose: bool,
) -> Result<Bound> {
    let refusal = |why: &str| cannot_listen(wanted, why);
    let resolved = lookup_host(wanted.trim()).await.map_err(|cause| {
        refusal(&format!(
            "{cause}; {flag} takes HOST:PORT, as in 127.0.0.1:7000"
        ))
    })?;
    // IPv4 is preferred.
    let Some(socket) = resolved.min_by_key(SocketAddr::is_ipv6) else {
        return Err(refusal("the name has no address"));
    };
    if !socket.ip().is_loopback() && !may_expose {
        return Err(refusal(
            "anyone who reaches that address would be let in; give --certs-dir for TLS and tokens, \
             or else --insecure",
        ));
    }
    let last = remembered
        .as_ref()
        .and_then(|text| text.parse::<SocketAddr>().ok());
    let unchanged = last.filter(|last| {
        last.ip() == socket.ip() && (socket.port() == 0 || socket.port() == last.port())
    });
    let bound = TcpListener::bind(unchanged.unwrap_or(socket)).await;
    let listener =
        bound.map_err(|cause| refusal(&format!("{cause}; choose another with {flag}")))?;
    let address = listener
        .local_addr()
        .map_err(|cause| refusal(&cause.to_string()))?;
    *remembered = Some(address.to_string());
    Ok(Bound {
        listener,
        address,
        is_unchanged: unchanged.is_some(),
    })
}
