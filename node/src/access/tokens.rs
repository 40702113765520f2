//! Tokens, which the meta group holds by their hashes. A secret has 256 random bits, so a plain hash hides it.

use std::collections::HashMap;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use tokio::time::sleep;
use withy_model::{Error, Reason, RequestId, Result, Role, limits};
use withy_proto::peer::Greeting;
use withy_proto::store::{ClusterState, Token};

use crate::config::check_label;
use crate::host::Host;

pub(crate) type Hash = Bytes;

/// It lets people and scanners tell what a leaked secret is, and names its format.
pub(super) const PREFIX: &str = "withy1_";
/// How often the request for one token may be repeated.
const MOST_SECRETS: usize = 32;
/// How often the token of a call that is under way is checked.
const RECHECK: Duration = Duration::from_millis(250);

pub(crate) fn new_secret() -> String {
    format!("{PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(rand::random::<[u8; 32]>()))
}

pub(crate) fn hash(secret: &str) -> Hash {
    Bytes::copy_from_slice(digest(&SHA256, secret.trim().as_bytes()).as_ref())
}

pub(crate) fn new_token(secret: &str, role: Role, request: RequestId, now_micros: u64) -> Token {
    let request_id = Bytes::copy_from_slice(request.0.as_bytes());
    Token { hashes: vec![hash(secret)], role: role.to_string(), create_micros: now_micros as i64, request_id }
}

/// A repeat adds its secret and ends none, since there is no telling which attempt's answer the caller got.
pub(crate) fn add(state: &mut ClusterState, name: &str, token: Token) -> Result<()> {
    check_label("a token's name", name)?;
    let is_full = state.tokens.len() >= limits::TOKENS;
    match state.tokens.get_mut(name) {
        Some(known) if known.request_id == token.request_id && known.hashes.len() < MOST_SECRETS => {
            known.hashes.retain(|hash| !token.hashes.contains(hash));
            known.hashes.extend(token.hashes);
        }
        Some(_) => {
            let message = format!("there is already a token {name}; revoke it, or choose another name");
            return Err(Error::new(Reason::AlreadyExists, message));
        }
        None if is_full => return Err(Error::limit(format!("a cluster has at most {} tokens", limits::TOKENS))),
        None => drop(state.tokens.insert(name.to_owned(), token)),
    }
    Ok(())
}

pub(crate) fn revoke(state: &mut ClusterState, name: &str) -> Result<()> {
    let missing = || Error::new(Reason::TokenNotFound, "there is no token of that name; `withy token list` shows them");
    state.tokens.remove(name).map(drop).ok_or_else(missing)
}

pub(crate) fn roles(state: &ClusterState) -> HashMap<Hash, Role> {
    let known = state.tokens.values().filter_map(|token| Some((&token.hashes, token.role.parse().ok()?)));
    known.flat_map(|(hashes, role)| hashes.iter().map(move |hash| (hash.clone(), role))).collect()
}

impl Host {
    /// A node that is behind the meta group also goes by what its neighbours told it, so that being cut off from that
    /// group's leader keeps no revoked token alive.
    pub fn role_of(&self, hash: &Hash) -> Option<Role> {
        let (view, heard) = (self.view(), self.peers.newest_greeting.read());
        view.roles
            .get(hash)
            .copied()
            .filter(|_| heard.version <= view.state.version || heard.token_hashes.contains(hash))
    }

    /// Gives up on `work` once the token is revoked.
    pub async fn while_live<T>(&self, hash: &Hash, work: impl Future<Output = T>) -> Option<T> {
        let revoked = async {
            while self.role_of(hash).is_some() {
                sleep(RECHECK).await;
            }
        };
        tokio::select! {
            biased;
            () = revoked => None,
            done = work => Some(done),
        }
    }

    pub fn answer_greeting(&self, theirs: &Greeting) -> Greeting {
        let view = self.view();
        let news = view.roles.keys().filter(|_| view.state.version > theirs.version);
        Greeting { version: view.state.version, token_hashes: news.cloned().collect() }
    }

    /// An answer that is no newer than the greeting lists no tokens. It is no newer than the view either.
    pub fn take_answer(&self, answer: Greeting) {
        let mut heard = self.peers.newest_greeting.write();
        if answer.version > heard.version {
            *heard = answer;
        }
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn a_repeat_keeps_every_secret_and_another_request_is_refused() {
        let mut state = ClusterState::default();
        let token = |secret, request| new_token(secret, Role::Write, RequestId(Uuid::from_u128(request)), 0);
        for secret in ["first", "second", "second"] {
            add(&mut state, "app", token(secret, 1)).unwrap();
        }
        assert_eq!(add(&mut state, "app", token("third", 2)).unwrap_err().reason, Reason::AlreadyExists);
        assert_eq!(roles(&state), [(hash("first"), Role::Write), (hash("second"), Role::Write)].into());
        revoke(&mut state, "app").unwrap();
        assert!(roles(&state).is_empty());
    }
}
