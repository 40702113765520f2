//! The admin token that a cluster gets unasked, the first time that it runs with certificates.
//!
//! Its secret is on disk before its hash is in the meta group, so no crash leaves a token that nobody has.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use withy_model::{RequestId, Role};
use withy_proto::store::ClusterState;

use super::tokens;
use crate::gateway::Attempts;
use crate::host::{Host, now_micros, random_uuid};

const FILE: &str = "admin.token";
const NAME: &str = "admin";

/// Sees to it, if it is due and this is the oldest node: the founder, unless that was removed.
pub(crate) fn begin(host: &Arc<Host>) -> io::Result<()> {
    let view = host.view();
    let is_oldest = view.state.nodes.keys().next() == Some(&host.id.0);
    if host.tuning.certs.is_some() && !view.settings.has_first_token && is_oldest {
        let secret = secret_in(&host.folder)?;
        tracing::info!("the first admin token is in {}", host.folder.join(FILE).display());
        host.spawn(record(host.clone(), secret));
    }
    Ok(())
}

/// That of an earlier start may be in the meta group already, although this node has yet to hear so.
fn secret_in(folder: &Path) -> io::Result<String> {
    let (path, draft) = (folder.join(FILE), folder.join(FILE).with_extension("new"));
    if let Some(secret) = fs::read_to_string(&path).ok().filter(|text| text.starts_with(tokens::PREFIX)) {
        return Ok(secret);
    }
    let secret = tokens::new_secret();
    fs::remove_file(&draft).ok();
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&draft)?;
    writeln!(file, "{secret}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder)?.sync_all().map(|()| secret)
}

async fn record(host: Arc<Host>, secret: String) {
    let token = tokens::new_token(&secret, Role::Admin, RequestId(random_uuid()), now_micros());
    let edit = |state: &mut ClusterState| {
        if !std::mem::replace(&mut state.settings.get_or_insert_default().has_first_token, true) {
            state.tokens.insert(NAME.to_owned(), token.clone());
        }
        Ok(())
    };
    while host.change_meta(None, &mut Attempts::default(), edit).await.is_err() {
        sleep(Duration::from_millis(100)).await;
    }
}
