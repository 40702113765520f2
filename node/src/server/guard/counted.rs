//! Counting each call once in the metrics, by the status that it ends with.
//!
//! gRPC sends the status in the trailers, after the last message. Only a call that fails before its
//! answer starts has it in the headers.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Frame;
use tonic::body::Body;
use tonic::{Code, Status};

use crate::server::access::Route;
use crate::server::web::RequestMetrics;

/// One call that is yet to be counted. If it is dropped before its status is seen, its client has
/// gone away, and it counts as cancelled.
pub(super) struct CountedCall {
    metrics: Arc<RequestMetrics>,
    route: &'static Route,
    is_counted: bool,
}

/// The body of an answer, which passes unchanged and is watched for its status.
struct CountedBody {
    body: Body,
    call: CountedCall,
}

fn code_in(headers: &HeaderMap) -> Option<Code> {
    headers
        .get("grpc-status")
        .map(|value| Code::from_bytes(value.as_bytes()))
}

impl CountedCall {
    pub fn new(metrics: Arc<RequestMetrics>, route: &'static Route) -> Self {
        Self {
            metrics,
            route,
            is_counted: false,
        }
    }

    /// Counts the call when the status of `response` is sent.
    pub fn follow(mut self, response: Response<Body>) -> Response<Body> {
        match code_in(response.headers()) {
            Some(code) => {
                self.count(code);
                response
            }
            None => response.map(|body| Body::new(CountedBody { body, call: self })),
        }
    }

    fn count(&mut self, code: Code) {
        if !self.is_counted {
            self.is_counted = true;
            self.metrics.count(self.route, code);
        }
    }
}

impl Drop for CountedCall {
    fn drop(&mut self) {
        self.count(Code::Cancelled);
    }
}

impl http_body::Body for CountedBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let body = Pin::new(&mut self.body);
        let next = ready!(http_body::Body::poll_frame(body, context));
        let ending = match &next {
            Some(Ok(frame)) => frame.trailers_ref().and_then(code_in),
            Some(Err(status)) => Some(status.code()),
            None => Some(Code::Unknown),
        };
        if let Some(code) = ending {
            self.call.count(code);
        }
        Poll::Ready(next)
    }
}
