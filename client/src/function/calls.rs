//! Spreading a list of calls over nodes: each goes to a node that has room, and the results come back in order.
//!
//! A function changes nothing, so a call whose node fails is simply made again elsewhere.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, Fuse, FuturesUnordered};
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep_until};
use withy_model::{Error, Function, Reason, Result, Value, excerpt};
use withy_proto::encode_all;
use withy_proto::v1::{self, query_client::QueryClient};

use crate::admin::{NodeStatus, status};
use crate::connection::{Connection, check_size, method};
use crate::retry::is_transient;
use crate::routing::Target;

/// How far calls may run ahead of the first that has no result yet.
const MOST_AHEAD: u64 = 1_024;
/// How long a node that has failed gets no call.
const REST: Duration = Duration::from_secs(1);

/// What one call of a function gave.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Called {
    /// An error here is that of this call alone, such as a trap.
    pub result: Result<Value>,
    /// The name of the node that ran it.
    pub node: String,
}

struct Node {
    name: String,
    target: Target,
    running: u32,
    /// How many calls it runs at once. Until it has answered one, it gets no second.
    room: u32,
    rests_until: Instant,
}

/// A call with its place in the list.
type Numbered = (u64, v1::CallRequest);

/// An attempt that has ended, and the place of its node.
type Ended = (usize, Numbered, Result<v1::CallResponse>);

struct Calls {
    connection: Connection,
    /// All of a request but its arguments.
    template: v1::CallRequest,
    input: Fuse<BoxStream<'static, Vec<Value>>>,
    nodes: Vec<Node>,
    waiting: VecDeque<Numbered>,
    running: FuturesUnordered<BoxFuture<'static, Ended>>,
    results: BTreeMap<u64, Called>,
    read: u64,
    given: u64,
    /// Since when no node has been known to work.
    all_failed_at: Option<Instant>,
}

/// The nodes with these names, or with none all.
async fn nodes_named(connection: &Connection, names: &[&str]) -> Result<Vec<Node>> {
    let all = status::fetch(connection).await?.nodes;
    if let Some(name) = names
        .iter()
        .find(|&&name| all.iter().all(|it| it.name != name))
    {
        let message = format!("there is no node {}", excerpt(name));
        return Err(Error::new(Reason::NodeNotFound, message));
    }
    connection.refresh_layout().await?;
    let chosen = all
        .into_iter()
        .filter(|it| names.is_empty() || names.contains(&&*it.name));
    let node = |it: NodeStatus| {
        Some(Node {
            target: connection.routes().node_at(&it.address)?,
            name: it.name,
            running: 0,
            room: 1,
            rests_until: Instant::now(),
        })
    };
    let nodes: Vec<_> = chosen.filter_map(node).collect();
    if nodes.is_empty() {
        return Err(Error::new(
            Reason::Unreachable,
            "no node has an address to call",
        ));
    }
    Ok(nodes)
}

pub(crate) async fn spread(
    connection: &Connection,
    function: &Function,
    input: BoxStream<'static, Vec<Value>>,
    nodes: &[&str],
) -> Result<BoxStream<'static, Result<Called>>> {
    let calls = Calls {
        connection: connection.clone(),
        template: v1::CallRequest {
            function: function.name.clone(),
            digest: function.digest(),
            arguments: Vec::new(),
        },
        input: input.fuse(),
        nodes: nodes_named(connection, nodes).await?,
        waiting: VecDeque::new(),
        running: FuturesUnordered::new(),
        results: BTreeMap::new(),
        read: 0,
        given: 0,
        all_failed_at: None,
    };
    let next = |mut calls: Calls| async { Ok(calls.next().await?.map(|it| (it, calls))) };
    Ok(stream::try_unfold(calls, next).boxed())
}

impl Calls {
    async fn next(&mut self) -> Result<Option<Called>> {
        loop {
            if let Some(called) = self.results.remove(&self.given) {
                self.given += 1;
                return Ok(Some(called));
            }
            if self.input.is_done() && self.given == self.read {
                return Ok(None);
            }
            self.send_waiting();
            let wants_input = self.waiting.is_empty()
                && !self.input.is_done()
                && self.read - self.given < MOST_AHEAD;
            tokio::select! {
                Some(ended) = self.running.next() => self.note(ended)?,
                arguments = self.input.next(), if wants_input => self.take(arguments),
                () = sleep_until(Instant::now() + REST / 4), if !self.waiting.is_empty() => {}
            }
        }
    }

    fn take(&mut self, arguments: Option<Vec<Value>>) {
        if let Some(arguments) = arguments {
            let request = v1::CallRequest {
                arguments: encode_all(arguments),
                ..self.template.clone()
            };
            self.waiting.push_back((self.read, request));
            self.read += 1;
        }
    }

    fn send_waiting(&mut self) {
        let now = Instant::now();
        let has_room =
            |it: &(usize, &mut Node)| it.1.running < it.1.room && it.1.rests_until <= now;
        while let Some((place, node)) = (self.nodes.iter_mut().enumerate())
            .filter(has_room)
            .min_by_key(|it| it.1.running)
            && let Some(call) = self.waiting.pop_front()
        {
            node.running += 1;
            let connection = self.connection.clone();
            let target = node.target.clone();
            let attempt = async move {
                let asking = connection.ask(&target, call.1.clone(), method!(QueryClient::call));
                let reply = match check_size(&call.1) {
                    Ok(()) => asking.await,
                    Err(error) => Err(error),
                };
                (place, call, reply)
            };
            self.running.push(attempt.boxed());
        }
    }

    /// Fails if the error is not that of one call alone, or once no node has worked for the client's timeout.
    fn note(&mut self, (place, call, reply): Ended) -> Result<()> {
        let node = &mut self.nodes[place];
        node.running -= 1;
        let result = match reply {
            Ok(reply) => {
                node.room = reply.room.max(1);
                reply.result.unwrap_or_default().try_into()
            }
            Err(error)
                if matches!(
                    error.reason,
                    Reason::InvalidArgument | Reason::LimitExceeded
                ) =>
            {
                Err(error)
            }
            Err(error)
                if is_transient(error.reason) || error.reason == Reason::QueryInterrupted =>
            {
                node.room = 1;
                node.rests_until = Instant::now() + REST;
                self.waiting.push_front(call);
                let is_alone = self.nodes.iter().all(|it| it.running == 0);
                let since = *self.all_failed_at.get_or_insert_with(Instant::now);
                if is_alone && since.elapsed() >= self.connection.timeout() {
                    return Err(error.context("no node could run the call"));
                }
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        self.all_failed_at = None;
        let node = node.name.clone();
        self.results.insert(call.0, Called { result, node });
        Ok(())
    }
}
