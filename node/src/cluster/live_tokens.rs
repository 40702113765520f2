//! Which tokens this node accepts now.
//!
//! A node that is cut off from the meta group's leader never applies a revocation. So nodes also
//! gossip: the answer to a greeting lists the tokens of any newer state. Gossip can only take a
//! token away, never add one.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tokio::time::sleep;
use withy_proto::peer::Greeting;

use super::ViewCache;
use super::tokens::{Grant, Hash};

/// How often the token of a call that is under way is checked.
const RECHECK: Duration = Duration::from_millis(250);

pub(crate) struct LiveTokens {
    view: Arc<ViewCache>,
    /// The answer to a greeting that had the highest version.
    newest_answer: RwLock<Greeting>,
}

impl LiveTokens {
    pub fn new(view: Arc<ViewCache>) -> Self {
        Self {
            view,
            newest_answer: RwLock::default(),
        }
    }

    /// `None` for a token that is unknown here or was revoked.
    pub fn grant_of(&self, hash: &Hash) -> Option<Grant> {
        let view = self.view.get();
        let heard = self.newest_answer.read();
        let is_revoked = heard.version > view.state.version && !heard.token_hashes.contains(hash);
        view.grants.get(hash).cloned().filter(|_| !is_revoked)
    }

    /// Runs `work`, and drops it once the token is revoked.
    pub async fn while_live<T>(&self, hash: &Hash, work: impl Future<Output = T>) -> Option<T> {
        let revoked = async {
            while self.grant_of(hash).is_some() {
                sleep(RECHECK).await;
            }
        };
        tokio::select! {
            biased;
            () = revoked => None,
            done = work => Some(done),
        }
    }

    /// Lists this node's tokens if its state is newer than the caller's.
    pub fn answer_greeting(&self, theirs: &Greeting) -> Greeting {
        let view = self.view.get();
        let version = view.state.version;
        let token_hashes = if version > theirs.version {
            view.grants.keys().cloned().collect()
        } else {
            Vec::new()
        };
        Greeting {
            version,
            token_hashes,
        }
    }

    /// Keeps the newest answer. One that was no newer than the greeting lists no tokens, but it is
    /// no newer than the view either, so it revokes none.
    pub fn note_answer(&self, answer: Greeting) {
        let mut heard = self.newest_answer.write();
        if answer.version > heard.version {
            *heard = answer;
        }
    }
}
