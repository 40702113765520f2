//! A session by plain gRPC, so that the test picks the node, no client retries a statement, and a
//! statement can be left waiting while another session goes on.

use std::time::Duration;

use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::timeout;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Streaming;
use withy_client::{Error, Reason, Result, Value};
use withy_proto::v1;

use crate::harness::{Node, WORK_PATIENCE};
use crate::query::answer::line;

/// Time for a statement to reach its queue, and for one that does not queue to be answered.
const UNDER_WAY: Duration = Duration::from_millis(300);

/// Dropping it ends the session.
pub struct SessionStream {
    requests: UnboundedSender<v1::SqlRequest>,
    responses: Streaming<v1::SessionResponse>,
    /// The rows so far of the statement that is being answered.
    lines: Vec<String>,
}

impl SessionStream {
    pub async fn open(node: &Node) -> Self {
        let (requests, receiver) = unbounded_channel();
        let mut service = node.queries().await;
        let call = service.session(UnboundedReceiverStream::new(receiver));
        Self {
            requests,
            responses: call.await.unwrap().into_inner(),
            lines: Vec::new(),
        }
    }

    /// Does not wait for the answer.
    pub fn send(&self, statement: &str) {
        let request = v1::SqlRequest {
            sql: statement.to_owned(),
            format: v1::ResultFormat::CompactRows.into(),
            ..Default::default()
        };
        // A session that has broken says so in `answer`.
        self.requests.send(request).ok();
    }

    /// The sorted lines of the oldest statement that has no answer yet. It may be cancelled, and
    /// loses nothing.
    pub async fn answer(&mut self) -> Result<Vec<String>> {
        loop {
            let received = self.responses.message().await;
            let Ok(Some(response)) = received else {
                let message = format!("the session broke: {received:?}");
                return Err(Error::new(Reason::Unreachable, message));
            };
            if let Some(failure) = response.failure {
                self.lines.clear();
                return Err(failure.into());
            }
            let part = response.part.unwrap_or_default();
            for row in part.rows {
                let values = row.values.into_iter().map(Value::try_from);
                self.lines.push(line(&values.collect::<Result<Vec<_>>>()?));
            }
            if part.stats.is_some() {
                self.lines.sort_unstable();
                return Ok(std::mem::take(&mut self.lines));
            }
        }
    }

    /// The answer, or `None` if the statement is waiting.
    pub async fn prompt_answer(&mut self) -> Option<Result<Vec<String>>> {
        timeout(UNDER_WAY, self.answer()).await.ok()
    }

    /// The lines of a statement that must succeed.
    pub async fn run(&mut self, statement: &str) -> Vec<String> {
        self.send(statement);
        timeout(WORK_PATIENCE, self.answer())
            .await
            .expect("the statement ends")
            .unwrap_or_else(|error| panic!("{statement}: {error:?}"))
    }
}
