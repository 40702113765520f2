//! Independent writes to one table: a put, an update, a delete, or a batch of them.
//!
//! The writes are split by group and sent until each has a result. The request id keeps a repeat
//! from having a second effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use withy_model::{Error, GroupId, Origin, Reason, Result, Stage, Table, TableId};
use withy_proto::peer::{call, reply};
use withy_proto::store::operation::Action;
use withy_proto::store::{self, RepairEntry, Request};
use withy_store::GroupError;

use super::build::{BUILT_BYTES, Builder, applied, newest_feature};
use super::{Applied, Gateway, Operation, Subject, recall};
use crate::cluster::{RequestKey, View};
use crate::context::now_micros;
use crate::routing::{AttemptError, RetryState, mismatched, retry};

pub(crate) struct WriteRequest<'a> {
    pub key: RequestKey,
    pub table: &'a str,
    /// A write that could not be decoded fails by itself.
    pub writes: &'a [Result<Operation>],
    /// The columns of listed and packed rows.
    pub column_names: &'a [String],
    /// Whether the results of typed puts and of updates are to hold the stored rows.
    pub returns_rows: bool,
    /// Given only by the load that fills a hidden table: that table's id.
    pub hidden_table: Option<TableId>,
}

pub(crate) struct Written {
    /// The definition to read the results' rows with.
    pub table: Arc<Table>,
    /// One for each write.
    pub results: Vec<Result<Applied>>,
}

type Operations = Vec<Result<store::Operation>>;

pub(crate) async fn write(
    gateway: &Gateway,
    request: &WriteRequest<'_>,
    retry: &mut RetryState,
) -> Result<Written> {
    let writes = request.writes.iter().flatten();
    gateway
        .allow_expiry(request.table, request.column_names, writes, retry)
        .await?;
    let build = |table: &Table| build_all(request, table);
    let batch = Batch::new(gateway, Sender::Client(request), Some(request.key), &build);
    batch.send(retry).await
}

/// Writes of a job to the table with this id, whatever it is called. Without a `key` they must be
/// idempotent.
pub(crate) async fn write_built(
    gateway: &Gateway,
    table: TableId,
    key: Option<RequestKey>,
    build: &(dyn Fn(&Table) -> Result<Vec<store::Operation>> + Sync),
) -> Result<Vec<Result<Applied>>> {
    let numbered = |current: &Table| {
        if current.stage() == Stage::Retired {
            let message = format!("table {} has got a new shape", current.name());
            return Err(Error::new(Reason::TableNotFound, message));
        }
        let operations = (0..).zip(build(current)?);
        Ok(operations
            .map(|(number, it)| Ok(store::Operation { number, ..it }))
            .collect())
    };
    let batch = Batch::new(gateway, Sender::Job(table), key, &numbered);
    Ok(batch.send(&mut RetryState::default()).await?.results)
}

/// Puts or removes the index entries of rows, as the rows are when that is applied.
pub(crate) async fn repair_entries(
    gateway: &Gateway,
    table: &Table,
    repairs: &[(Bytes, RepairEntry)],
) -> Result<Vec<Result<Applied>>> {
    let operation = |(key, repair): &(Bytes, RepairEntry)| store::Operation {
        key: key.clone(),
        action: Some(Action::Repair(repair.clone())),
        ..store::Operation::default()
    };
    let build = |_: &Table| Ok(repairs.iter().map(operation).collect());
    write_built(gateway, table.id(), None, &build).await
}

fn build_all(request: &WriteRequest<'_>, table: &Table) -> Result<Operations> {
    check_access(table, request.hidden_table)?;
    let builder = Builder::new(table, request.column_names, request.returns_rows);
    let now_micros = now_micros() as i64;
    let mut operations = Vec::with_capacity(request.writes.len());
    let mut bytes = 0;
    for (number, write) in (0..).zip(request.writes) {
        let origin = Origin {
            request: request.key.id,
            number,
            now_micros,
        };
        let operation = write
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|it| builder.build(it, origin));
        if let Ok(store::Operation {
            action: Some(Action::Put(body)),
            ..
        }) = &operation
        {
            bytes += body.len();
        }
        if bytes > BUILT_BYTES {
            return Err(Error::limit(
                "with their defaults, the rows of the batch are over the limit of 64 MiB",
            ));
        }
        operations.push(operation);
    }
    Ok(operations)
}

/// A hidden table takes writes only from its load, and a load's writes go only to the table that it
/// began with.
fn check_access(table: &Table, hidden: Option<TableId>) -> Result<()> {
    match hidden {
        None => table.check_published(),
        Some(id) => table.check_still_loading(id),
    }
}

#[derive(Clone, Copy)]
enum Sender<'a> {
    Client(&'a WriteRequest<'a>),
    Job(TableId),
}

/// A request's writes, and the results that they have so far.
struct Batch<'a> {
    gateway: &'a Gateway,
    sender: Sender<'a>,
    key: Option<RequestKey>,
    build: &'a (dyn Fn(&Table) -> Result<Operations> + Sync),
    /// When the request began, for wait-die.
    start_micros: u64,
    /// What was last sent, if some of that has no result yet.
    unfinished: Option<(Arc<Table>, Operations)>,
    results: Vec<Option<Result<Applied>>>,
    /// The definition that the results so far were read with.
    answered_under: Option<Arc<Table>>,
    /// The last retired table whose answers were recalled.
    recalled: Option<TableId>,
}

impl<'a> Batch<'a> {
    fn new(
        gateway: &'a Gateway,
        sender: Sender<'a>,
        key: Option<RequestKey>,
        build: &'a (dyn Fn(&Table) -> Result<Operations> + Sync),
    ) -> Self {
        Self {
            gateway,
            sender,
            key,
            build,
            start_micros: now_micros(),
            unfinished: None,
            results: Vec::new(),
            answered_under: None,
            recalled: None,
        }
    }

    async fn send(mut self, retry: &mut RetryState) -> Result<Written> {
        let (table, results) = match retry!(retry, self.attempt(retry)) {
            Ok(table) => (table, self.results.into_iter().flatten().collect()),
            Err(error) => {
                let table = self.answered_under.ok_or_else(|| error.clone())?;
                (table, results_after(error, self.results)?)
            }
        };
        Ok(Written { table, results })
    }

    /// Sends every write that has no result yet.
    async fn attempt(&mut self, retry: &mut RetryState) -> Result<Arc<Table>, AttemptError> {
        let router = &self.gateway.router;
        let reusable = self.unfinished.take_if(|_| !retry.catalog_is_stale);
        let (table, operations) = match reusable {
            Some(built) => built,
            None => {
                let built = self.build(retry).await;
                if let Some(table) = self.recall(retry).await? {
                    return Ok(table);
                }
                built.map_err(|error| retry.final_error(error))?
            }
        };
        self.results.resize_with(operations.len(), || None);
        self.go_on_under(&table);

        let view = router.view();
        let (by_group, mut failure) = self.route(&view, &table, &operations, retry);
        let deadline = retry.deadline;
        let mut calls = Vec::with_capacity(by_group.len());
        for (group, operations) in by_group {
            router.redirect(group, retry)?;
            let numbers: Vec<_> = operations.iter().map(|it| it.number as usize).collect();
            let request = call::Kind::Write(Request {
                id: self.key.map(RequestKey::id_bytes).unwrap_or_default(),
                digest: self
                    .key
                    .and_then(|key| key.digest_at(view.level))
                    .unwrap_or(0),
                table: table.id().0,
                table_version: table.version(),
                operations,
                step: None,
                start_micros: self.start_micros,
                receipt: None,
            });
            calls.push(async move {
                (
                    group,
                    numbers,
                    router.call_leader(group, request, deadline).await,
                )
            });
        }

        for (group, numbers, outcome) in join_all(calls).await {
            match outcome {
                Ok(reply::Kind::Done(done)) if done.answers.len() == numbers.len() => {
                    for (number, answer) in numbers.into_iter().zip(done.answers) {
                        let put = operations[number].as_ref().ok().filter(
                            |_| matches!(self.sender, Sender::Client(it) if it.returns_rows),
                        );
                        self.results[number] = Some(applied(&table, answer, put));
                    }
                }
                Ok(_) => return Err(mismatched().into()),
                Err(GroupError::Failed(error)) => {
                    for number in numbers {
                        self.results[number] = Some(Err(retry.final_error(error.clone())));
                    }
                }
                Err(error) => {
                    retry.note_failed_write(&error);
                    // A stale definition outranks other failures, since only it makes the next
                    // attempt read the catalog.
                    if !matches!(
                        failure,
                        Some(AttemptError::Group(_, GroupError::OtherDefinition))
                    ) {
                        failure = Some(AttemptError::Group(group, error));
                    }
                }
            }
        }
        let Some(failure) = failure else {
            return Ok(table);
        };
        self.unfinished = Some((table, operations));
        Err(failure)
    }

    /// The rows of the results so far keep their definition, if `table` is a copy of that one.
    fn go_on_under(&mut self, table: &Arc<Table>) {
        let earlier = self.answered_under.replace(table.clone());
        if let Some(earlier) = earlier.filter(|it| it.id() != table.id()) {
            for applied in self.results.iter_mut().flatten().flatten() {
                applied.table.get_or_insert_with(|| earlier.clone());
            }
        }
    }

    /// Takes the answers that were given before the table got a new shape. Returns the old table if
    /// those are all.
    async fn recall(&mut self, retry: &RetryState) -> Result<Option<Arc<Table>>, AttemptError> {
        let Sender::Client(request) = self.sender else {
            return Ok(None);
        };
        let view = self.gateway.router.view();
        let retired = recall::old_home(&view, request.key, request.table, retry);
        let Some(retired) = retired.filter(|&it| Some(it) != self.recalled) else {
            return Ok(None);
        };
        let asking = recall::answers(self.gateway, request.key, retired, retry.deadline);
        let answers = Box::pin(asking).await?;
        self.recalled = Some(retired);
        self.results.resize_with(request.writes.len(), || None);
        for table in &view.retired {
            let builder = Builder::new(table, request.column_names, request.returns_rows);
            for answer in answers.iter().filter(|it| it.table == table.id().0) {
                let number = answer.number as usize;
                if let Some(Ok(write)) = request.writes.get(number) {
                    let result =
                        recall::result(table, &builder, request.key, write, answer.clone());
                    self.results[number] = Some(result);
                    self.answered_under.get_or_insert_with(|| table.clone());
                }
            }
        }
        let is_done = self.results.iter().all(Option::is_some);
        Ok(self.answered_under.clone().filter(|_| is_done))
    }

    /// Builds the writes on the table's definition, and checks that the cluster can log them.
    async fn build(&self, retry: &mut RetryState) -> Result<(Arc<Table>, Operations)> {
        let (table, operations) = match self.sender {
            Sender::Client(request) => {
                let gives_keys = request.writes.iter().flatten().any(Operation::gives_key);
                let subject = Subject::new(request.table, gives_keys);
                let is_whole = |all: &Operations| all.iter().all(Result::is_ok);
                self.gateway
                    .with_any_table(subject, retry, self.build, is_whole)
                    .await?
            }
            Sender::Job(id) => {
                let table = Box::pin(self.gateway.table_with_id(id, retry)).await?;
                let operations = (self.build)(&table)?;
                (table, operations)
            }
        };
        let feature = newest_feature(operations.iter().flatten());
        self.gateway
            .reports
            .require(feature, retry.deadline)
            .await?;
        Ok((table, operations))
    }

    /// Sorts the writes that have no result by group, and gives each that was refused its result.
    /// The failure says that some write has no group in this view.
    fn route(
        &mut self,
        view: &View,
        table: &Table,
        operations: &Operations,
        retry: &RetryState,
    ) -> (
        BTreeMap<GroupId, Vec<store::Operation>>,
        Option<AttemptError>,
    ) {
        let mut by_group = BTreeMap::<GroupId, Vec<_>>::new();
        let mut failure = None;
        for (operation, result) in operations.iter().zip(&mut self.results) {
            match operation {
                _ if result.is_some() => {}
                Err(error) => *result = Some(Err(retry.final_error(error.clone()))),
                Ok(operation) => match view.lookup.route(table, &operation.key) {
                    Some(route) => by_group
                        .entry(route.group)
                        .or_default()
                        .push(operation.clone()),
                    None => failure = Some(AttemptError::unrouted()),
                },
            }
        }
        (by_group, failure)
    }
}

/// The results of a request that ended with `error` after it was sent.
///
/// An error for the whole request says that nothing was applied. So it is given only for a table
/// that is gone or has changed, and only if no write has succeeded.
fn results_after(
    error: Error,
    results: Vec<Option<Result<Applied>>>,
) -> Result<Vec<Result<Applied>>> {
    let is_untouched = results.iter().flatten().all(Result::is_err);
    if is_untouched
        && matches!(
            error.reason,
            Reason::TableNotFound | Reason::TableChanged | Reason::Refused
        )
    {
        return Err(error);
    }
    let finish = |result: Option<_>| result.unwrap_or_else(|| Err(error.clone()));
    Ok(results.into_iter().map(finish).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_was_applied_keeps_its_result_whatever_ends_the_request() {
        for reason in [Reason::NoMajority, Reason::TableNotFound] {
            let applied = Applied {
                version: Some(7),
                row: None,
                table: None,
            };
            let results =
                results_after(Error::new(reason, ""), vec![Some(Ok(applied)), None]).unwrap();
            assert_eq!(results[0].as_ref().unwrap().version, Some(7));
            assert_eq!(results[1].as_ref().unwrap_err().reason, reason);
        }
        assert!(results_after(Error::new(Reason::TableNotFound, ""), vec![None, None]).is_err());
    }
}
