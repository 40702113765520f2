//! The calls that take, renew and give up a place in a lock's queue.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tonic::{Request, Response, Status};
use withy_model::Result;
use withy_proto::encode_duration;
use withy_proto::v1::{self, kv_client::KvClient};

use crate::connection::{Connection, method, new_request_id};
use crate::retry::{CallKind, Effect};
use crate::routing::{Destination, Target};

/// How long the call that takes a place waits for the lock. Until it is answered the place has no
/// known number, and so cannot be given up.
const FIRST_WAIT: Duration = Duration::from_secs(1);

/// A client's interest in one lock.
#[derive(Clone)]
pub(super) struct Claim {
    pub connection: Connection,
    pub name: Arc<str>,
    pub ttl: Duration,
}

/// A place in the queue, as one answer gave it.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub fence: u64,
    /// Whether it is the first.
    pub held: bool,
    /// The place lasts for the time to live from this instant, at least.
    pub renewed_at: Instant,
}

impl Claim {
    /// Takes a new place. Without `wait`, the cluster gives it up again unless it is the first.
    pub async fn enqueue(&self, wait: bool) -> Result<Place> {
        let request = v1::LockRequest {
            request_id: new_request_id(),
            ..self.request(0, wait)
        };
        // A retry may be answered for the first attempt, and renew nothing.
        let renewed_at = Instant::now();
        let first_attempt = FIRST_WAIT.min(self.ttl / 2);
        let place = self.send(request, Effect::Writes, first_attempt).await?;
        Ok(Place {
            renewed_at,
            ..place
        })
    }

    /// Renews a place, and waits a while for it to become the first.
    pub async fn wait(&self, fence: u64) -> Result<Place> {
        let request = self.request(fence, true);
        self.send(request, Effect::Reads, self.ttl / 2).await
    }

    /// Renews a place. A node that does not answer is left while there is time to try others.
    pub async fn renew(&self, fence: u64) -> Result<Place> {
        let request = self.request(fence, false);
        self.send(request, Effect::Reads, self.ttl / 6).await
    }

    pub async fn release(self, fence: u64) -> Result<()> {
        let request = v1::UnlockRequest {
            name: self.name.to_string(),
            fence,
        };
        self.connection
            .write(request, method!(KvClient::unlock))
            .await?;
        Ok(())
    }

    /// If it fails, the place ends with its time to live.
    pub fn release_in_background(&self, fence: u64) {
        self.connection.runtime().spawn(self.clone().release(fence));
    }

    fn request(&self, fence: u64, wait: bool) -> v1::LockRequest {
        v1::LockRequest {
            name: self.name.to_string(),
            ttl: Some(encode_duration(self.ttl)),
            fence,
            wait,
            request_id: String::new(),
        }
    }

    /// A renewal counts as a read, since it does no harm if its answer is lost.
    async fn send(
        &self,
        request: v1::LockRequest,
        effect: Effect,
        first_attempt: Duration,
    ) -> Result<Place> {
        let kind = CallKind::Urgent(first_attempt);
        // Waiting for the lock does not use up the time for finding a node that answers.
        let waiting = if request.wait {
            kind.first_attempt()
        } else {
            Duration::ZERO
        };
        let connection = self.connection.within(self.connection.timeout() + waiting);
        connection
            .call_as(kind, Destination::AnyNode, effect, request, attempt)
            .await
    }
}

async fn attempt(
    target: Target,
    request: Request<v1::LockRequest>,
    _give_up_at: Instant,
) -> Result<Response<Place>, Status> {
    let renewed_at = Instant::now();
    let mut service = KvClient::new(target.channel);
    let reply = service.lock(request).await?.into_inner();
    Ok(Response::new(Place {
        fence: reply.fence,
        held: reply.held,
        renewed_at,
    }))
}
