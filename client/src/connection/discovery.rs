//! Finding the cluster behind the endpoints that the user gave.
//!
//! All endpoints are asked for the layout at once, so a dead one costs little. Those that answer
//! must be in the same cluster.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout_at};
use tonic::Status;
use withy_model::{Error, Reason, Result};
use withy_proto::{error_of, v1};

use super::layout;
use crate::routing::Target;
use crate::transport::{Bearer, describe, distrust};

/// How long to wait for the other endpoints after one has answered, to compare their clusters.
const WAIT_FOR_OTHERS: Duration = Duration::from_millis(200);
/// How soon an endpoint that failed is asked again.
const PROBE_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct Discovered {
    /// From the first endpoint that answered.
    pub layout: v1::Layout,
    /// The addresses of all that did.
    pub answered: Vec<Arc<str>>,
}

/// Asks every endpoint until one answers, one refuses the credentials, or `timeout` passes.
pub(super) async fn discover(
    targets: &[Target],
    bearer: &Bearer,
    timeout: Duration,
) -> Result<Discovered> {
    let mut deadline = Instant::now() + timeout;
    let ask = async |index: usize, pause| {
        sleep(pause).await;
        (index, layout::fetch(&targets[index], bearer).await)
    };
    let mut asking: FuturesUnordered<_> = (0..targets.len())
        .map(|index| ask(index, Duration::ZERO))
        .collect();
    let mut replies = Replies::new(targets);
    while let Ok(Some((index, reply))) = timeout_at(deadline, asking.next()).await {
        match reply {
            Ok(layout) => {
                replies.add_layout(index, layout)?;
                deadline = deadline.min(Instant::now() + WAIT_FOR_OTHERS);
            }
            Err(status) => {
                replies.add_failure(index, &status);
                asking.push(ask(index, PROBE_PAUSE));
            }
        }
        if replies.are_enough() {
            break;
        }
    }
    replies.finish(timeout)
}

/// What the endpoints have said so far.
struct Replies<'a> {
    targets: &'a [Target],
    /// Why each target last failed.
    causes: Vec<Option<String>>,
    answered: Vec<Arc<str>>,
    layout: Option<v1::Layout>,
    /// The first failure of TLS, authentication or permission, which waiting would not cure.
    refusal: Option<Error>,
}

impl<'a> Replies<'a> {
    fn new(targets: &'a [Target]) -> Self {
        Self {
            targets,
            causes: vec![None; targets.len()],
            answered: Vec::new(),
            layout: None,
            refusal: None,
        }
    }

    /// Fails if the layout is of another cluster than the first one.
    fn add_layout(&mut self, index: usize, layout: v1::Layout) -> Result<()> {
        let address = &self.targets[index].address;
        match &self.layout {
            Some(first) if layout.cluster_id != first.cluster_id => {
                let other = &self.answered[0];
                let theirs = &layout.cluster_id;
                let ours = &first.cluster_id;
                let message = format!(
                    "{address} is in cluster {theirs} but {other} is in cluster {ours}; use one"
                );
                return Err(Error::new(Reason::WrongCluster, message));
            }
            Some(_) => {}
            None => self.layout = Some(layout),
        }
        self.answered.push(address.clone());
        Ok(())
    }

    fn add_failure(&mut self, index: usize, status: &Status) {
        self.causes[index] = Some(describe(status));
        let Some(error) = error_of(status).or_else(|| distrust(status)) else {
            return;
        };
        let is_refusal = matches!(
            error.reason,
            Reason::Unauthenticated | Reason::PermissionDenied
        );
        if is_refusal && self.refusal.is_none() {
            self.refusal = Some(error.context(&self.targets[index].address));
        }
    }

    /// Whether there is a layout or a refusal, and every endpoint has answered or failed.
    fn are_enough(&self) -> bool {
        let all_heard = self
            .targets
            .iter()
            .zip(&self.causes)
            .all(|(it, cause)| cause.is_some() || self.answered.contains(&it.address));
        all_heard && (self.layout.is_some() || self.refusal.is_some())
    }

    fn finish(self, timeout: Duration) -> Result<Discovered> {
        if let Some(layout) = self.layout {
            let answered = self.answered;
            return Ok(Discovered { layout, answered });
        }
        if let Some(refusal) = self.refusal {
            return Err(refusal);
        }
        let mut lines = Vec::new();
        for (target, cause) in self.targets.iter().zip(&self.causes) {
            let cause = cause.as_deref().unwrap_or("no answer");
            lines.push(format!("{}: {cause}", target.address));
        }
        let message = format!("no node answered within {timeout:?} ({})", lines.join("; "));
        Err(Error::new(Reason::Unreachable, message))
    }
}
