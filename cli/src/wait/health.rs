//! Waiting until the cluster is healthy.

use withy_client::{Client, Status};

use super::poll::poll;
use crate::exit::Failure;
use crate::flags::Context;
use crate::output::{counted, printable, progress};

/// Returns a status that passes [`check`], or else the last one before `--timeout`. Without a
/// `connection`, connecting is part of the wait.
pub async fn wait(
    mut connection: Option<Client>,
    replicas: Option<u32>,
    context: &Context,
) -> Result<Status, Failure> {
    let spinner = progress::spinner("waiting for the cluster");
    let is_over = |status: &Status| {
        spinner.set_message(printable(&status.problems.join("; ")).into_owned());
        check(status, replicas).is_ok()
    };
    poll(
        context,
        &spinner,
        async || ask(&mut connection, context).await,
        is_over,
    )
    .await
}

/// Fetches the status, and connects first unless an earlier call did.
async fn ask(connection: &mut Option<Client>, context: &Context) -> Result<Status, Failure> {
    let client = match connection.take() {
        Some(client) => client,
        None => context.connect().await?,
    };
    Ok(connection.insert(client).status().await?)
}

/// Fails unless the cluster is healthy and, if `replicas` is given, aims for that many. A node that
/// has not heard of a new count would report health under the old one.
pub fn check(status: &Status, replicas: Option<u32>) -> Result<(), Failure> {
    let message = match &status.problems[..] {
        _ if replicas.is_some_and(|wanted| wanted != status.replicas) => {
            format!(
                "the cluster aims for {}",
                counted(status.replicas.into(), "replica")
            )
        }
        _ if status.healthy => return Ok(()),
        [] => "the cluster is not healthy".to_owned(),
        [only] => format!("the cluster is not healthy: {only}"),
        [first, rest @ ..] => format!(
            "the cluster is not healthy: {first}, and {} more",
            rest.len()
        ),
    };
    Err(Failure::Unhealthy(message))
}
