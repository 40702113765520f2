//! The addresses that a node listens on. Its folder remembers them and its certificates, so a restart needs no flags.

use std::net::SocketAddr;

use tokio::net::{TcpListener, lookup_host};
use withy_model::{Error, Result};

use crate::Config;
use crate::access::{Certs, Door};
use crate::folder::Identity;

const DEFAULT_LISTEN: &str = "127.0.0.1:7440";
/// In place of an address or a path, it makes the folder forget one.
const OFF: &str = "off";

pub(crate) struct Addresses {
    pub listeners: Vec<(Door, TcpListener)>,
    /// Where clients reach the node.
    pub advertised: String,
    /// Where other nodes do, if elsewhere.
    pub peer: Option<String>,
    pub http: Option<SocketAddr>,
    pub certs: Option<Certs>,
}

/// One port that was taken.
struct Bound {
    listener: TcpListener,
    address: SocketAddr,
    /// It is the one of the last start.
    is_same: bool,
}

impl Addresses {
    /// Takes the ports, and notes them in `identity`.
    pub async fn take(config: &Config, identity: &mut Identity) -> Result<Self> {
        if let Some(given) = &config.certs_dir {
            let absolute =
                std::path::absolute(given).map_err(|cause| Error::invalid(format!("--certs-dir: {cause}")))?;
            identity.certs_dir = Some(absolute).filter(|_| !given.as_os_str().eq_ignore_ascii_case(OFF));
        }
        let may_expose = config.insecure || identity.certs_dir.is_some();
        let wanted = config.listen.clone().or(identity.listen.clone()).unwrap_or_else(|| DEFAULT_LISTEN.to_owned());
        let main = bind("--listen", &wanted, &mut identity.listen, may_expose).await?;
        identity.advertise = config.advertise.clone().or(identity.advertise.take().filter(|_| main.is_same));
        if main.address.ip().is_unspecified() && identity.advertise.is_none() {
            let why = "other nodes cannot call that address; name one with --advertise";
            return Err(Error::invalid(format!("cannot listen on {wanted}: {why}")));
        }
        let advertised = identity.advertise.clone().unwrap_or_else(|| main.address.to_string());
        let peer = bind_optional("--peer-listen", &config.peer_listen, &mut identity.peer_listen, may_expose).await?;
        let http = bind_optional("--http", &config.http, &mut identity.http, may_expose).await?;
        let peer_address = peer.as_ref().map(|it| match advertised.rsplit_once(':') {
            Some((host, _)) if it.address.ip().is_unspecified() => format!("{host}:{}", it.address.port()),
            _ => it.address.to_string(),
        });
        let called_at: Vec<&str> = peer_address.iter().chain([&advertised]).map(String::as_str).collect();
        let certs = identity.certs_dir.as_ref().map(|folder| Certs::read(folder, &called_at)).transpose()?;
        let http_address = http.as_ref().map(|it| it.address);
        let doors = [(Door::Main, Some(main)), (Door::Peer, peer), (Door::Http, http)];
        let listeners = doors.into_iter().filter_map(|(door, bound)| Some((door, bound?.listener))).collect();
        Ok(Self { listeners, advertised, peer: peer_address, http: http_address, certs })
    }
}

async fn bind_optional(
    flag: &str,
    given: &Option<String>,
    remembered: &mut Option<String>,
    may_expose: bool,
) -> Result<Option<Bound>> {
    let Some(wanted) = given.clone().or(remembered.clone()).filter(|it| !it.eq_ignore_ascii_case(OFF)) else {
        *remembered = None;
        return Ok(None);
    };
    bind(flag, &wanted, remembered, may_expose).await.map(Some)
}

/// Port 0 means the remembered one, if there is one on that host.
async fn bind(flag: &str, wanted: &str, remembered: &mut Option<String>, may_expose: bool) -> Result<Bound> {
    let refused = |why: &str| Error::invalid(format!("cannot listen on {wanted}: {why}"));
    let found = lookup_host(wanted.trim())
        .await
        .map_err(|cause| refused(&format!("{cause}; {flag} takes HOST:PORT, as in 127.0.0.1:7000")))?;
    let socket = found.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| refused("the name has no address"))?;
    if !socket.ip().is_loopback() && !may_expose {
        return Err(refused(
            "anyone who reaches that address would be let in; give --certs-dir for TLS and tokens, or else --insecure",
        ));
    }
    let last = remembered.as_ref().and_then(|text| text.parse::<SocketAddr>().ok());
    let same = last.filter(|old| old.ip() == socket.ip() && [0, old.port()].contains(&socket.port()));
    let taken = TcpListener::bind(same.unwrap_or(socket)).await;
    let listener = taken.map_err(|cause| refused(&format!("{cause}; choose another with {flag}")))?;
    let address = listener.local_addr().map_err(|cause| refused(&cause.to_string()))?;
    *remembered = Some(address.to_string());
    Ok(Bound { listener, address, is_same: same.is_some() })
}
