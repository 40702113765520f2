//! Waiting until the cluster is healthy.

use withy_client::{Client, Status};

use super::poll;
use crate::context::Context;
use crate::failure::Failure;
use crate::output::{counted, printable};
use crate::progress;

/// Returns a status that passes [`check`], or else the last one before `--timeout`. It connects if it has to.
pub async fn wait(mut connection: Option<Client>, replicas: Option<u32>, context: &Context) -> Result<Status, Failure> {
    let spinner = progress::spinner("waiting for the cluster");
    let is_over = |status: &Status| {
        spinner.set_message(printable(&status.problems.join("; ")).into_owned());
        check(status, replicas).is_ok()
    };
    poll(context, &spinner, async || ask(&mut connection, context).await, is_over).await
}

/// Connects unless an earlier call did.
async fn ask(connection: &mut Option<Client>, context: &Context) -> Result<Status, Failure> {
    let client = match connection.take() {
        Some(client) => client,
        None => context.connect().await?,
    };
    Ok(connection.insert(client).status().await?)
}

/// Fails unless the cluster is healthy, and with these `replicas`: a node that lags is content with the old count.
pub fn check(status: &Status, replicas: Option<u32>) -> Result<(), Failure> {
    let message = match &status.problems[..] {
        _ if replicas.is_some_and(|wanted| wanted != status.replicas) => {
            format!("the cluster aims for {}", counted(status.replicas.into(), "replica"))
        }
        _ if status.healthy => return Ok(()),
        [] => "the cluster is not healthy".to_owned(),
        [only] => format!("the cluster is not healthy: {only}"),
        [first, rest @ ..] => format!("the cluster is not healthy: {first}, and {} more", rest.len()),
    };
    Err(Failure::Unhealthy(message))
}
