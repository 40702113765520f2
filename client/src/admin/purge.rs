//! A purge, which the client takes a step at a time.

use std::time::Duration;

use tokio::time::sleep;
use withy_model::{Result, levels};
use withy_proto::v1::{self, cluster_client::ClusterClient};

use super::status::require_level;
use crate::connection::{Connection, method};
use crate::retry::is_transient;

const PAUSE: Duration = Duration::from_millis(250);

/// A transient error does not end it.
pub(crate) async fn run(connection: &Connection, mut waiting: impl FnMut(&[String])) -> Result<()> {
    require_level(connection, levels::PURGE).await?;
    let mut request = v1::PurgeRequest::default();
    loop {
        match connection
            .read(request.clone(), method!(ClusterClient::purge))
            .await
        {
            Ok(step) if step.done => return Ok(()),
            Ok(step) => {
                waiting(&step.waiting_for);
                request.state = step.state;
            }
            Err(error) if is_transient(error.reason) => {
                waiting(&[format!("the cluster to answer: {error}")])
            }
            Err(error) => return Err(error),
        }
        sleep(PAUSE).await;
    }
}
