//! From a client's transaction to the operations that its home coordinates, and back.

use std::collections::BTreeMap;
use std::sync::Arc;

use withy_model::{Error, GroupId, Origin, Reason, RequestId, Result, Table};
use withy_proto::peer::{call, detour, reply};
use withy_proto::store::operation::Action;
use withy_proto::store::request::Step;
use withy_proto::store::{Answer, Commit, Operation, Request};
use withy_proto::v1::txn_request::{Check, operation::Kind};
use withy_proto::v1::{self, write};

use super::operation::{BUILT_BYTES, newest_feature, normalize_condition};
use super::{Attempts, Key, Writes, found, mismatched};
use crate::host::{Host, now_micros};
use crate::request_key::RequestKey;

/// One condition or operation. Conditions are numbered first.
#[derive(Clone, Copy)]
enum Part<'a> {
    Check(&'a Check),
    Get(&'a v1::GetRequest),
    Write(&'a v1::Write),
}

impl<'a> Part<'a> {
    fn table(self) -> &'a str {
        match self {
            Self::Check(Check { table, .. }) | Self::Get(v1::GetRequest { table, .. }) => table,
            Self::Write(write) => match &write.kind {
                Some(write::Kind::Put(it)) => &it.table,
                Some(write::Kind::Update(it)) => &it.table,
                Some(write::Kind::Delete(it)) => &it.table,
                None => "",
            },
        }
    }

    /// Whether its row is to come back as a plain value of `kv`.
    fn is_plain(self) -> bool {
        match self {
            Self::Get(get) => get.key_values.is_empty(),
            _ => matches!(
                self,
                Self::Write(v1::Write { kind: Some(write::Kind::Put(v1::PutRequest { row: None, .. })) })
            ),
        }
    }

    fn build(self, table: &Table, key: RequestKey, origin: Origin) -> Result<Operation> {
        let on = |key: Key<'_>, action| {
            Ok(Operation { key: key.encode(table)?, action: Some(action), ..Operation::default() })
        };
        let operation: Result<Operation> = match self {
            Self::Get(get) => on(Key { plain: &get.key, values: &get.key_values }, Action::Read(true)),
            Self::Check(check) => {
                let condition = normalize_condition(table, check.condition.as_ref())?;
                on(Key { plain: &check.key, values: &check.key_values }, Action::Check(true))
                    .map(|it| Operation { condition, ..it })
            }
            Self::Write(write) => {
                let alone = Writes { key, table: table.name(), writes: &[], column_names: &[], returns_rows: true };
                alone.operation(table, write, &Ok(Vec::new()), origin)
            }
        };
        Ok(Operation { number: origin.number, table: table.id().0, table_version: table.version(), ..operation? })
    }
}

impl Host {
    pub async fn transact(
        self: &Arc<Self>,
        request: v1::TxnRequest,
        attempts: &mut Attempts,
    ) -> Result<v1::TxnResponse> {
        let key = RequestKey::new(&request.request_id, &request)?;
        let conditions = request.conditions.len();
        let sort = |operation: v1::txn_request::Operation| match operation.kind {
            Some(Kind::Get(get)) => (Some(get), None),
            Some(Kind::Put(it)) => (None, Some(write::Kind::Put(it))),
            Some(Kind::Update(it)) => (None, Some(write::Kind::Update(it))),
            Some(Kind::Delete(it)) => (None, Some(write::Kind::Delete(it))),
            None => (None, None),
        };
        let operations: Vec<_> =
            request.operations.into_iter().map(sort).map(|(get, kind)| (get, v1::Write { kind })).collect();
        let operations = operations.iter().map(|(get, write)| get.as_ref().map_or(Part::Write(write), Part::Get));
        let parts: Vec<_> = request.conditions.iter().map(Part::Check).chain(operations).collect();
        let age = now_micros();
        while !parts.is_empty() {
            let built = self.build_parts(&parts, key, attempts).await.map_err(|error| attempts.refusal(error))?;
            self.require(newest_feature(built.iter().map(|(_, operation)| operation)), attempts.deadline).await?;
            let home = self.view().lookup.route(&built[0].0, &built[0].1.key).map(|route| route.group);
            let request = Request {
                id: key.id_bytes(),
                digest: key.digest_at(self.view().level),
                operations: built.iter().map(|(_, operation)| operation.clone()).collect(),
                step: Some(Step::Commit(Commit { atomic: true, ..Commit::default() })),
                age,
                ..Request::default()
            };
            let outcome = match home {
                Some(group) => self.ask_leader(group, call::Kind::Write(request), attempts.deadline).await,
                None => Err(detour::Kind::OtherDefinition.into()),
            };
            match outcome {
                Ok(reply::Kind::Done(done)) => return respond(&parts, &built, conditions, done.answers),
                Ok(_) => return Err(mismatched()),
                Err(detour) => {
                    attempts.note_write(&detour);
                    attempts.retry(home.unwrap_or(GroupId::META), detour).await?;
                }
            }
        }
        Ok(v1::TxnResponse { committed: true, ..v1::TxnResponse::default() })
    }

    async fn build_parts(
        &self,
        parts: &[Part<'_>],
        key: RequestKey,
        attempts: &mut Attempts,
    ) -> Result<Vec<(Arc<Table>, Operation)>> {
        let mut by_table = BTreeMap::<&str, Vec<(u32, Part<'_>)>>::new();
        (0..).zip(parts).for_each(|(number, &part)| by_table.entry(part.table()).or_default().push((number, part)));
        let (mut built, now_micros, mut bytes) = (Vec::new(), now_micros() as i64, 0);
        for (name, parts) in by_table {
            let build = |table: &Table| {
                let mut bytes = bytes;
                let build = |&(number, part): &(u32, Part<'_>)| {
                    let operation = part.build(table, key, Origin { request: key.id, number, now_micros })?;
                    bytes += prost::Message::encoded_len(&operation);
                    (bytes <= BUILT_BYTES).then_some(operation).ok_or_else(|| {
                        Error::limit("with their defaults, the rows of the transaction are over the limit of 64 MiB")
                    })
                };
                Ok((parts.iter().map(build).collect::<Result<Vec<_>>>()?, bytes))
            };
            let (table, (operations, so_far)) = self.with_table(name, attempts, build, |_| true).await?;
            built.extend(operations.into_iter().map(|operation| (table.clone(), operation)));
            bytes = so_far;
        }
        built.sort_by_key(|(_, operation)| operation.number);
        Ok(built)
    }
}

fn respond(
    parts: &[Part<'_>],
    built: &[(Arc<Table>, Operation)],
    conditions: usize,
    answers: Vec<Answer>,
) -> Result<v1::TxnResponse> {
    if let [Answer { number, refusal: Some(refusal), .. }] = &answers[..] {
        let (place, error) = (*number as usize, Error::from(refusal.clone()));
        return match error.reason {
            Reason::ConditionFailed if place < conditions => Ok(v1::TxnResponse {
                failed_condition: Some(*number),
                message: error.message,
                ..v1::TxnResponse::default()
            }),
            Reason::UniqueViolation | Reason::LimitExceeded | Reason::Overloaded => Err(error),
            _ => Err(error.context(format_args!("operation {}", place.saturating_sub(conditions)))),
        };
    }
    if answers.len() != parts.len() {
        return Err(RequestId::reused());
    }
    let result = |((part, (table, operation)), answer): ((&Part<'_>, &(Arc<Table>, Operation)), Answer)| {
        let is_plain_put = part.is_plain() && matches!(part, Part::Write(_));
        let answer = super::write::result_of(answer, Some(operation).filter(|_| !is_plain_put))?;
        match &answer.row {
            Some(row) => found(table, part.is_plain(), row),
            None => Ok(v1::GetResponse { version: answer.tick, ..v1::GetResponse::default() }),
        }
    };
    let results = parts.iter().zip(built).zip(answers).skip(conditions).map(result).collect::<Result<_>>()?;
    Ok(v1::TxnResponse { committed: true, results, ..v1::TxnResponse::default() })
}
