//! A gRPC proxy between a client and a node, to count calls and to delay replies.

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::codegen::{Service, http};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};

use super::Node;

/// Forwards calls to a node, and records their methods.
#[derive(Clone)]
pub struct Relay {
    node: Channel,
    paths: Arc<Mutex<Vec<String>>>,
    slow_methods: &'static [&'static str],
    delay: Duration,
}

impl Service<http::Request<Body>> for Relay {
    type Response = http::Response<Body>;
    type Error = tonic::transport::Error;
    type Future = BoxFuture<'static, Result<Self::Response, Self::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.node.poll_ready(context)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        let path = request.uri().path().to_owned();
        let delay = self
            .slow_methods
            .iter()
            .any(|method| path.ends_with(method))
            .then_some(self.delay);
        self.paths.lock().unwrap().push(path);
        let reply = self.node.call(request);
        Box::pin(async move {
            if let Some(delay) = delay {
                tokio::time::sleep(delay).await;
            }
            reply.await
        })
    }
}

impl Relay {
    pub async fn to(node: &Node) -> Self {
        Self {
            node: node.channel().await,
            paths: Arc::default(),
            slow_methods: &[],
            delay: Duration::ZERO,
        }
    }

    /// Delays each reply of these methods.
    pub fn delaying(self, slow_methods: &'static [&'static str], delay: Duration) -> Self {
        Self {
            slow_methods,
            delay,
            ..self
        }
    }

    /// Serves until the test ends, and returns its address.
    pub async fn serve(&self) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
        tokio::spawn(Server::builder().serve_with_incoming(self.clone(), incoming));
        address
    }

    pub fn calls(&self, method: &str) -> usize {
        self.paths
            .lock()
            .unwrap()
            .iter()
            .filter(|path| path.ends_with(method))
            .count()
    }

    pub fn forget_calls(&self) {
        self.paths.lock().unwrap().clear();
    }
}
