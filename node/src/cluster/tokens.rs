//! Bearer tokens, as pure edits of the cluster's state.
//!
//! The state holds only the SHA-256 of a secret. A secret has 256 random bits, so that needs no
//! salt and no slow hash.

use std::collections::HashMap;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use withy_model::{Error, Reason, RequestId, Result, Role, limits};
use withy_proto::store::{ClusterState, Token};

use super::TableRights;
use crate::context::config::check_label;

pub(crate) type Hash = Bytes;

/// What the holder of a token may do.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Grant {
    /// The token's name, and when it was made.
    pub identity: (std::sync::Arc<str>, i64),
    pub role: Role,
    pub tables: TableRights,
}

/// How every secret starts. It names the format, and lets people and scanners know a leaked one.
pub(crate) const PREFIX: &str = "withy1_";
/// How often the request for one token may be repeated.
const MOST_SECRETS: usize = 32;

pub(crate) fn new_secret() -> String {
    let random = BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>());
    format!("{PREFIX}{random}")
}

pub(crate) fn hash(secret: &str) -> Hash {
    Bytes::copy_from_slice(digest(&SHA256, secret.trim().as_bytes()).as_ref())
}

pub(crate) fn new_token(secret: &str, role: Role, request: RequestId, now_micros: u64) -> Token {
    let request_id = Bytes::copy_from_slice(request.0.as_bytes());
    Token {
        hashes: vec![hash(secret)],
        role: role.to_string(),
        create_micros: now_micros as i64,
        request_id,
        tables: Vec::new(),
    }
}

/// Adds a token. A repeat of the same request adds its secret and revokes none, since there is no
/// telling which attempt's answer the caller got.
pub(crate) fn add(state: &mut ClusterState, name: &str, token: Token) -> Result<()> {
    check_label("a token's name", name)?;
    let is_full = state.tokens.len() >= limits::TOKENS;
    match state.tokens.get_mut(name) {
        Some(known)
            if known.request_id == token.request_id && known.hashes.len() < MOST_SECRETS =>
        {
            known.hashes.retain(|hash| !token.hashes.contains(hash));
            known.hashes.extend(token.hashes);
        }
        Some(_) => {
            let message =
                format!("there is already a token {name}; revoke it, or choose another name");
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        None if is_full => {
            return Err(Error::limit(format!(
                "a cluster has at most {} tokens",
                limits::TOKENS
            )));
        }
        None => {
            state.tokens.insert(name.to_owned(), token);
        }
    }
    Ok(())
}

pub(crate) fn revoke(state: &mut ClusterState, name: &str) -> Result<()> {
    if state.tokens.remove(name).is_none() {
        let message = "there is no token of that name; `withy token list` shows them";
        return Err(Error::new(Reason::TokenNotFound, message));
    }
    Ok(())
}

/// The grant of each secret, by its hash. A token whose role this release does not know is left out.
pub(crate) fn grants(state: &ClusterState) -> HashMap<Hash, Grant> {
    let mut grants = HashMap::new();
    for (name, token) in &state.tokens {
        if let Ok(role) = token.role.parse::<Role>() {
            let tables = TableRights::to(&token.tables);
            let grant = Grant {
                identity: (name.as_str().into(), token.create_micros),
                role,
                tables,
            };
            grants.extend(
                token
                    .hashes
                    .iter()
                    .map(|hash| (hash.clone(), grant.clone())),
            );
        }
    }
    grants
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_repeat_keeps_every_secret_and_another_request_is_refused() {
        let mut state = ClusterState::default();
        let token = |secret, request| {
            new_token(secret, Role::Write, RequestId(Uuid::from_u128(request)), 0)
        };
        for secret in ["first", "second", "second"] {
            add(&mut state, "app", token(secret, 1)).unwrap();
        }
        let refusal = add(&mut state, "app", token("third", 2)).unwrap_err();
        assert_eq!(refusal.reason, Reason::AlreadyExists);
        let roles = grants(&state).into_iter().map(|(hash, it)| (hash, it.role));
        assert_eq!(
            HashMap::from_iter(roles),
            HashMap::from([(hash("first"), Role::Write), (hash("second"), Role::Write)])
        );
        revoke(&mut state, "app").unwrap();
        assert!(grants(&state).is_empty());
    }
}
