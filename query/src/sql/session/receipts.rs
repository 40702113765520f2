//! Exactly-once for a statement that writes, and whose client may send it again.
//!
//! Each try may write other rows, or fail where another did not. So each commits with a *receipt*
//! that says how it ended, and so does one that fails. A group keeps the first receipt under the
//! request id, refuses every later commit, and answers it with that receipt.
//!
//! An id is remembered for only so long. A try that is slow or large first *claims* it, with a receipt
//! that keeps all others away, and then commits under the id's complement.

use std::time::Duration;

use bytes::Bytes;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use prost::Message;
use tokio::time::Instant;
use withy_model::{Error, Reason, RequestId, Result, limits};
use withy_node::handle::NodeHandle;
use withy_node::handle::transaction::{Receipt, Transaction};
use withy_proto::peer::StatementReceipt;
use withy_proto::peer::statement_receipt::{self, Written};
use withy_proto::{encode_all, v1};

use crate::errors::from_arrow;
use crate::sql::answer::Rows;
use crate::sql::point::Change;
use crate::sql::statement::Request;
use crate::sql::write::{Mutation, Outcome};

/// The most of RETURNING that a receipt holds.
const KEPT_BYTES: usize = 64 << 10;

/// How long the last attempt that a client may send can work on its rows, and still find the first
/// one remembered.
pub(in crate::sql) const SLACK: Duration = limits::REQUEST_ID_RETENTION
    .saturating_sub(limits::RETRY_WINDOW)
    .saturating_sub(limits::CALL_TIME);

/// Whether clients take the error to speak of this attempt alone. They go on to the next, or report
/// an unknown outcome.
pub(in crate::sql) fn is_transient(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        NoMajority
            | Unreachable
            | OutcomeUnknown
            | StaleRoute
            | Overloaded
            | Contended
            | QueryInterrupted
            | DiskFull
            | Internal
    )
}

/// The id under which a claimed attempt commits: that of the request, with every bit flipped.
pub(in crate::sql) fn complement(id: RequestId) -> RequestId {
    RequestId(uuid::Uuid::from_u128(!id.0.as_u128()))
}

pub(super) struct Receipts<'a> {
    node: &'a NodeHandle,
    id: RequestId,
    request: &'a Request,
    /// The statement as a point statement. Its row's group then keeps its receipt, which saves a round.
    point: Option<&'a Change<'a>>,
    nonce: u64,
    is_claimed: bool,
}

fn unknown(why: &str) -> Error {
    Error::new(
        Reason::OutcomeUnknown,
        format!("the statement was sent before, and {why}"),
    )
}

fn encode_rows(rows: &Rows) -> Result<Vec<u8>> {
    if rows.bytes() > KEPT_BYTES {
        return Ok(Vec::new());
    }
    let mut writer = StreamWriter::try_new(Vec::new(), &rows.schema).map_err(from_arrow)?;
    rows.batches
        .iter()
        .try_for_each(|batch| writer.write(batch))
        .map_err(from_arrow)?;
    writer.into_inner().map_err(from_arrow)
}

fn decode_rows(bytes: &[u8]) -> Result<Rows> {
    if bytes.is_empty() {
        return Err(unknown(
            "is applied, but the rows that it returned were too many to keep",
        ));
    }
    let reader = StreamReader::try_new(bytes, None).map_err(from_arrow)?;
    Ok(Rows {
        schema: reader.schema(),
        batches: reader.collect::<Result<_, _>>().map_err(from_arrow)?,
    })
}

/// How another try ended.
pub(super) type Earlier = Result<Outcome>;

impl<'a> Receipts<'a> {
    /// `None` if the request has no id.
    pub fn new(
        node: &'a NodeHandle,
        request: &'a Request,
        point: Option<&'a Change<'a>>,
        claim: Option<u64>,
    ) -> Option<Self> {
        Some(Self {
            node,
            id: request.id?,
            request,
            point,
            nonce: claim.unwrap_or_else(rand::random),
            is_claimed: claim.is_some(),
        })
    }

    /// What a later part of this try needs to go on under its claim, if it has made one.
    pub fn claim_made(&self) -> Option<u64> {
        self.is_claimed.then_some(self.nonce)
    }

    /// When a try that has not come to its commit must claim the id.
    pub fn claim_time(&self) -> Instant {
        self.request.received + SLACK / 2
    }

    fn receipt(&self, is_claimed: bool, outcome: Option<statement_receipt::Outcome>) -> Receipt {
        let statement = v1::SqlRequest {
            sql: self.request.text.clone(),
            parameters: encode_all(self.request.parameters.clone()),
            ..v1::SqlRequest::default()
        };
        let point = self.point.filter(|_| !is_claimed);
        Receipt {
            id: if is_claimed {
                complement(self.id)
            } else {
                self.id
            },
            statement: statement.encode_to_vec(),
            home: point.and_then(|it| it.home(&self.node.catalog())),
            result: StatementReceipt {
                nonce: self.nonce,
                outcome,
            }
            .encode_to_vec()
            .into(),
        }
    }

    /// Commits with a receipt. Returns the outcome of another try if that came first.
    async fn send(
        &self,
        txn: &mut Transaction,
        outcome: Option<statement_receipt::Outcome>,
    ) -> Result<Option<Earlier>> {
        if !self.is_claimed && self.request.received.elapsed() > SLACK {
            return Err(Error::new(
                Reason::Unreachable,
                "the node was held up until the request's id may be forgotten",
            ));
        }
        let decode = |kept: Option<Bytes>| kept.and_then(|it| StatementReceipt::decode(it).ok());
        let receipt = self.receipt(self.is_claimed, outcome);
        let mut kept = None;
        // After the receipt has its home, so that the catalog here is no older than the one that chose it.
        for table in self
            .point
            .filter(|_| !self.is_claimed)
            .iter()
            .flat_map(|it| it.table_names())
        {
            kept = txn.recall(&table, &receipt).await?;
        }
        let kept = decode(match kept {
            Some(kept) => Some(kept),
            None => txn.commit(Some(receipt)).await?,
        });
        let mut kept = kept.ok_or_else(|| unknown("its answer is not known"))?;
        if kept.nonce == self.nonce {
            return Ok(None);
        }
        if kept.outcome.is_none() {
            let found = txn.look_up(self.receipt(true, None)).await;
            kept = decode(found.ok().flatten()).unwrap_or_default();
        }
        Ok(Some(match kept.outcome {
            Some(statement_receipt::Outcome::Written(Written { count, rows })) => {
                let rows = rows.map(|it| decode_rows(&it)).transpose();
                rows.map(|rows| Outcome {
                    written: Some(count),
                    rows,
                })
            }
            Some(statement_receipt::Outcome::Failure(failure)) => Err(failure.into()),
            None => Err(unknown(
                "may or may not be applied: that try has not ended, or its node has failed",
            )),
        }))
    }

    /// Sends a receipt with no writes.
    async fn send_alone(
        &self,
        outcome: Option<statement_receipt::Outcome>,
    ) -> Result<Option<Earlier>> {
        let mut txn = Transaction::single(self.node, Some(self.id));
        match self.send(&mut txn, outcome.clone()).await {
            // Its home was chosen by a stale catalog, which is now the latest.
            Err(error) if error.reason == Reason::SerializationFailure => {
                self.send(&mut txn, outcome).await
            }
            sent => sent,
        }
    }

    pub async fn claim(&mut self) -> Result<Option<Earlier>> {
        if self.is_claimed {
            return Ok(None);
        }
        let earlier = self.send_alone(None).await?;
        self.is_claimed = earlier.is_none();
        Ok(earlier)
    }

    pub async fn commit(
        &self,
        txn: &mut Transaction,
        outcome: &Outcome,
    ) -> Result<Option<Earlier>> {
        let rows = outcome.rows.as_ref().map(encode_rows).transpose()?;
        let written = Written {
            count: outcome.written.unwrap_or(0),
            rows: rows.map(Into::into),
        };
        self.send(txn, Some(statement_receipt::Outcome::Written(written)))
            .await
    }

    /// The answer of a try that failed: its error, if that is true of every try.
    pub async fn fail(&self, error: Error) -> Result<Outcome> {
        if is_transient(error.reason) {
            return Err(error);
        }
        let failure = statement_receipt::Outcome::Failure(error.clone().into());
        match self.send_alone(Some(failure)).await {
            Ok(Some(earlier)) => earlier,
            Err(doubt) if !self.is_claimed => Err(Error::new(
                doubt.reason,
                format!("{doubt}; this attempt failed: {error}"),
            )),
            _ => Err(error),
        }
    }
}
