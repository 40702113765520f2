//! The admin token that a cluster makes for itself, the first time that it runs with certificates.
//!
//! Its secret is on disk before its hash is in the cluster's state, so no crash leaves a token that
//! nobody has.

use std::fs;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use withy_model::{RequestId, Role};
use withy_proto::store::ClusterState;

use crate::cluster::tokens;
use crate::context::{Context, atomic_file, now_micros, random_uuid};
use crate::routing::{MetaClient, RetryState};

const FILE: &str = "admin.token";
const NAME: &str = "admin";
const PAUSE: Duration = Duration::from_millis(100);

/// Writes the secret, and records the token in the background, if the cluster has never had one.
/// Only the oldest node does so: the founder, unless that was removed.
pub(crate) fn begin(context: &Context, meta: &Arc<MetaClient>) -> io::Result<()> {
    let view = meta.view();
    let is_oldest = view.state.nodes.keys().next() == Some(&context.id.0);
    if context.settings.certs.is_some() && !view.settings.has_first_token && is_oldest {
        let secret = read_or_create_secret(&context.folder)?;
        tracing::info!(
            "the first admin token is in {}",
            context.folder.join(FILE).display()
        );
        context.spawn(record(meta.clone(), secret));
    }
    Ok(())
}

/// A secret from an earlier start is kept. Its hash may be in the cluster's state already, although
/// this node has yet to hear so.
fn read_or_create_secret(folder: &Path) -> io::Result<String> {
    if let Ok(secret) = fs::read_to_string(folder.join(FILE))
        && secret.starts_with(tokens::PREFIX)
    {
        return Ok(secret);
    }
    let secret = tokens::new_secret();
    atomic_file::replace_secret(folder, FILE, &secret)?;
    Ok(secret)
}

/// Adds the token unless the cluster has had a first one, however long the meta group takes.
async fn record(meta: Arc<MetaClient>, secret: String) {
    let token = tokens::new_token(&secret, Role::Admin, RequestId(random_uuid()), now_micros());
    let edit = |state: &mut ClusterState| {
        let settings = state.settings.get_or_insert_default();
        if !settings.has_first_token {
            settings.has_first_token = true;
            state.tokens.insert(NAME.to_owned(), token.clone());
        }
        Ok(())
    };
    while meta
        .change(None, &mut RetryState::default(), edit)
        .await
        .is_err()
    {
        sleep(PAUSE).await;
    }
}
