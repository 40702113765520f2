//! Sending writes to their groups until each has an answer. The request id keeps repeats from a second effect.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use withy_model::{Error, GroupId, Reason, Result, Table, TableId, stored};
use withy_proto::peer::{Detour, call, detour, reply};
use withy_proto::store::operation::Action;
use withy_proto::store::{Answer, Mend, Operation, Pair, Request};

use super::operation::newest_feature;
use super::{Attempts, Writes, mismatched};
use crate::host::{Host, now_micros};
use crate::request_key::RequestKey;

impl Host {
    /// Returns the definition that the answers' rows are to be read with, and one result for each write.
    ///
    /// Only the load that fills a hidden table gives `hidden`, which is that table's id.
    pub async fn write(
        self: &Arc<Self>,
        writes: &Writes<'_>,
        hidden: Option<TableId>,
        attempts: &mut Attempts,
    ) -> Result<(Arc<Table>, Vec<Result<Answer>>)> {
        let build = |table: &Table| {
            check_access(table, hidden)?;
            writes.build(table, now_micros() as i64)
        };
        self.send_writes(writes.table, Some(writes.key), writes.returns_rows, build, attempts).await
    }

    /// Puts or removes index entries as their rows demand. That can be repeated, so it needs no request id.
    pub async fn mend(self: &Arc<Self>, table: &Table, mends: &[(Bytes, Mend)]) -> Result<Vec<Result<Answer>>> {
        let operation = |((key, mend), number): (&(Bytes, Mend), u32)| {
            Ok(Operation { number, key: key.clone(), action: Some(Action::Mend(mend.clone())), ..Operation::default() })
        };
        let build = |now: &Table| match now.id() == table.id() {
            true => Ok(mends.iter().zip(0..).map(operation).collect()),
            false => Err(Error::new(Reason::TableNotFound, format!("table {} was dropped", table.name()))),
        };
        Ok(self.send_writes(table.name(), None, false, build, &mut Attempts::default()).await?.1)
    }

    async fn send_writes(
        self: &Arc<Self>,
        name: &str,
        key: Option<RequestKey>,
        returns_rows: bool,
        build: impl Fn(&Table) -> Result<Vec<Result<Operation>>>,
        attempts: &mut Attempts,
    ) -> Result<(Arc<Table>, Vec<Result<Answer>>)> {
        let (mut results, age) = (Vec::<Option<Result<Answer>>>::new(), now_micros());
        let mut built: Option<(Arc<Table>, Vec<Result<Operation>>)> = None;
        loop {
            let (table, operations) = match built.take().filter(|_| !attempts.doubts_catalog) {
                Some(built) => built,
                None => self
                    .with_any_table(name, attempts, &build, |all| all.iter().all(Result::is_ok))
                    .await
                    .map_err(|error| attempts.refusal(error))?,
            };
            self.require(newest_feature(operations.iter().flatten()), attempts.deadline).await?;
            results.resize(operations.len(), None);
            let (view, mut parts) = (self.view(), BTreeMap::<GroupId, Vec<Operation>>::new());
            let mut obstacle: Option<(GroupId, Detour)> = None;
            for (operation, result) in operations.iter().zip(&mut results).filter(|(_, result)| result.is_none()) {
                match operation.as_ref().map(|operation| (operation, view.lookup.route(&table, &operation.key))) {
                    Ok((operation, Some(route))) => parts.entry(route.group).or_default().push(operation.clone()),
                    // The table is so new that its range is not reported yet, or it was just dropped.
                    Ok((_, None)) => obstacle = Some((GroupId::META, detour::Kind::OtherDefinition.into())),
                    Err(error) => *result = Some(Err(attempts.refusal(error.clone()))),
                }
            }
            parts.keys().try_for_each(|&group| self.redirect(group, attempts))?;
            let (deadline, table_id, table_version) = (attempts.deadline, table.id().0, table.version());
            let id = key.map(RequestKey::id_bytes).unwrap_or_default();
            let digest = key.map_or(0, |key| key.digest_at(view.level));
            let sending = parts.into_iter().map(|(group, operations)| {
                let numbers: Vec<_> = operations.iter().map(|operation| operation.number as usize).collect();
                let request =
                    Request { id: id.clone(), table: table_id, table_version, operations, step: None, age, digest };
                async move { (group, numbers, self.ask_leader(group, call::Kind::Write(request), deadline).await) }
            });
            for (group, numbers, reply) in join_all(sending).await {
                match reply {
                    Ok(reply::Kind::Done(reply)) if reply.answers.len() == numbers.len() => {
                        for (number, answer) in numbers.into_iter().zip(reply.answers) {
                            results[number] =
                                Some(result_of(answer, operations[number].as_ref().ok().filter(|_| returns_rows)));
                        }
                    }
                    Ok(_) => return Err(mismatched()),
                    Err(Detour { failure: Some(failure), .. }) => {
                        numbers
                            .into_iter()
                            .for_each(|number| results[number] = Some(Err(attempts.refusal(failure.clone().into()))));
                    }
                    Err(detour) => {
                        attempts.note_write(&detour);
                        obstacle = obstacle
                            .filter(|(_, known)| known.kind() == detour::Kind::OtherDefinition)
                            .or(Some((group, detour)));
                    }
                }
            }
            let Some((group, detour)) = obstacle else { return Ok((table, results.into_iter().flatten().collect())) };
            if let Err(error) = attempts.retry(group, detour).await {
                return Ok((
                    table,
                    results.into_iter().map(|result| result.unwrap_or_else(|| Err(error.clone()))).collect(),
                ));
            }
            built = Some((table, operations));
        }
    }
}

/// A hidden table takes writes only from its load, and a load's writes go only to the table that it began with.
fn check_access(table: &Table, hidden: Option<TableId>) -> Result<()> {
    match hidden {
        None => table.check_published(),
        Some(id) if id == table.id() && table.is_hidden() => Ok(()),
        Some(_) => {
            let message = format!("the load of table {} is over: it was published or dropped", table.name());
            Err(Error::new(Reason::Refused, message))
        }
    }
}

/// Gives an answer the row that a `put` stored, which the group need not send back.
pub(super) fn result_of(mut answer: Answer, operation: Option<&Operation>) -> Result<Answer> {
    if answer.again {
        return Err(Error::internal("a write to a table with a global index had no coordinator"));
    }
    if let Some(Operation { key, action: Some(Action::Put(body)), .. }) = operation.filter(|_| answer.row.is_none()) {
        answer.row = Some(Pair { key: key.clone(), value: stored::join(answer.tick, body).into() });
    }
    answer.refusal.take().map_or(Ok(answer), |refusal| Err(refusal.into()))
}
