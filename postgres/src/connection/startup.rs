//! The start of a connection: TLS, the token, and the settings that it asks for. And its end.

use std::sync::Arc;
use std::time::Duration;

use pgwire::messages::startup::{
    Authentication, BackendKeyData, NegotiateProtocolVersion, ParameterStatus, SecretKey,
};
use tokio::time::{Instant, timeout, timeout_at};
use withy_model::{Role, excerpt};
use withy_node::handle::{Pass, Visitor};

use super::interrupts::Interrupts;
use super::service::{Seat, Service};
use super::{Connection, messages};
use crate::catalog::{Caller, DATABASE};
use crate::failure::{Failure, Outcome};
use crate::settings::Settings;
use crate::wire::{Message, OPENING_BYTES, Opening, Wire};

/// How long a client has to be let in.
const STARTUP_TIME: Duration = Duration::from_secs(10);
/// How long it has to take the last error.
const FAREWELL_TIME: Duration = Duration::from_secs(1);
const VERSION_3_0: i32 = 3 << 16;
/// The start of the name of an extension of the protocol.
const EXTENSION: &str = "_pq_.";

type Parameters = Vec<(String, String)>;

pub(super) async fn serve(service: Arc<Service>, visitor: Box<dyn Visitor>) {
    let deadline = Instant::now() + STARTUP_TIME;
    let Ok(Some((mut wire, parameters))) =
        timeout_at(deadline, Box::pin(open(&service, visitor))).await
    else {
        return;
    };
    let admitted = async { admit(&service, &mut wire, parameters?).await };
    let (pass, seat, caller) = match timeout_at(deadline, Box::pin(admitted)).await {
        Ok(Ok(admitted)) => admitted,
        Ok(Err(failure)) => return farewell(&mut wire, failure).await,
        Err(_) => return,
    };
    let stop = service.sessions.node().until_stop();
    let mut connection = Box::new(Connection {
        sql: service
            .sessions
            .open(pass.role(), pass.rights().clone(), pass.requester().clone()),
        service,
        pass: pass.clone(),
        wire,
        caller,
        interrupts: Interrupts::new(seat),
        transaction: Default::default(),
        prepared: Default::default(),
        peeked: None,
        memory: None,
        reported: Default::default(),
    });
    let ended = tokio::select! {
        ended = messages::serve(&mut connection) => ended,
        revoked = pass.revoked() => Err(revoked.into()),
        () = stop.cancelled() => Err(Failure::new("57P01", "the node is stopping; connect to another")),
    };
    // The transaction ends first, so that it does not wait for the client.
    let Connection { mut wire, .. } = { *connection };
    if let Err(failure) = ended {
        farewell(&mut wire, failure).await;
    }
}

async fn farewell(wire: &mut Wire, failure: Failure) {
    if wire.send_failure(failure.fatal()).is_ok() {
        timeout(FAREWELL_TIME, wire.flush()).await.ok();
    }
}

/// Reads up to the startup message. `None` if the connection is over without a word.
async fn open(service: &Service, visitor: Box<dyn Visitor>) -> Option<(Wire, Outcome<Parameters>)> {
    let mut wire = Wire::new(visitor);
    loop {
        let starts_tls = match wire.opening().await {
            Ok(Opening::Tls) => wire.stream.offers_tls(),
            Ok(Opening::Gss) => false,
            Ok(Opening::Cancel { process, secret }) => {
                service.cancel(process, secret);
                return None;
            }
            Ok(Opening::Startup {
                minor_version,
                mut parameters,
            }) => {
                let extensions = Vec::from_iter(
                    parameters
                        .extract_if(.., |it| it.0.starts_with(EXTENSION))
                        .map(|it| it.0),
                );
                if minor_version > 0 || !extensions.is_empty() {
                    wire.send(NegotiateProtocolVersion::new(VERSION_3_0, extensions))
                        .ok()?;
                }
                return Some((wire, Ok(parameters)));
            }
            Err(failure) => return Some((wire, Err(failure))),
        };
        // Whatever came in clear behind the request must not pass for encrypted.
        if wire.has_input() {
            return Some((
                wire,
                Err(Failure::violation(
                    "a request for encryption must wait for its answer",
                )),
            ));
        }
        wire.send_byte(if starts_tls { b'S' } else { b'N' });
        wire.flush().await.ok()?;
        if starts_tls {
            wire = Wire::new(wire.stream.start_tls().await.ok()?);
        }
    }
}

/// The settings in the parameter `options`, which is like a command line: `-c name=value`, or `--name=value`.
fn options_of(text: &str) -> Parameters {
    let words = text.replace("\\ ", "\0");
    let setting = |word: &str| {
        let plain = word
            .strip_prefix("--")
            .or(word.strip_prefix("-c"))
            .unwrap_or(word);
        let (name, value) = plain.split_once('=').unwrap_or((plain, ""));
        (name.replace('-', "_"), value.replace('\0', " "))
    };
    words
        .split_whitespace()
        .filter(|it| *it != "-c")
        .map(setting)
        .collect()
}

async fn admit(
    service: &Arc<Service>,
    wire: &mut Wire,
    parameters: Parameters,
) -> Outcome<(Arc<dyn Pass>, Seat, Caller)> {
    let mut secret = String::new();
    if wire
        .stream
        .needs_token()
        .map_err(|it| Failure::new("28000", it.message))?
    {
        wire.send(Authentication::CleartextPassword)?;
        wire.flush().await?;
        let Message::Password(password) = wire.next(OPENING_BYTES).await? else {
            return Err(Failure::violation("the password must come next"));
        };
        secret = password;
    }
    let pass = wire.stream.admit(secret).await?;
    let seat = service.seat()?;
    let is_admin = pass.role() == Role::Admin;
    let mut caller = Caller {
        user: String::new(),
        process: seat.process,
        is_admin,
        settings: Settings::default(),
    };
    for (name, value) in parameters {
        match name.as_str() {
            "user" => caller.user = value,
            "database" if value == DATABASE => {}
            "database" => {
                return Err(Failure::new(
                    "3D000",
                    format!(
                        "there is no database {}; the one database is {DATABASE}",
                        excerpt(&value)
                    ),
                ));
            }
            "options" => options_of(&value)
                .iter()
                .try_for_each(|(name, value)| caller.settings.set(name, Some(value), false))?,
            _ => caller.settings.set(&name, Some(&value), false)?,
        }
    }
    caller.settings.keep_as_initial();
    wire.send(Authentication::Ok)?;
    for (name, value) in [
        ("session_authorization", caller.user.as_str()),
        ("is_superuser", if is_admin { "on" } else { "off" }),
    ] {
        wire.send(ParameterStatus::new(name.to_owned(), value.to_owned()))?;
    }
    wire.send(BackendKeyData::new(
        seat.process,
        SecretKey::I32(seat.secret),
    ))?;
    Ok((pass, seat, caller))
}
