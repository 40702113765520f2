//! The coordinator's side of a *combined attempt*, which carries the transactions that waited
//! behind its first. They take turns, each with a tick of its own, and the outcome is that of
//! running them one after another. `withy_store` has the groups' side.

use prost::Message;
use withy_model::{Index, TableId, levels};
use withy_proto::peer::Done;
use withy_proto::store::request::Step;
use withy_proto::store::{Answer, Commit, Operation, Request};
use withy_store::{GroupError, GroupMeta};

use crate::replica::waiting_txns::{Follower, Txn};

/// Only small transactions are combined, so that an attempt stays small.
const MOST_OPERATIONS: usize = 16;
const MOST_BYTES: usize = 32 << 10;

/// Whether a transaction may share an attempt. What it does to a global or a unique index would
/// depend on the turns before it, so it must meet none.
pub(super) fn may_combine(meta: &GroupMeta, txn: &Txn) -> bool {
    let operations = || txn.own.iter().chain(&txn.others);
    let is_plain = |index: &Index| index.is_local() && !index.spec().unique;
    let has_plain_table = |operation: &Operation| {
        let table = meta.tables.get(&TableId(operation.table));
        table.is_some_and(|table| {
            table.version() == operation.table_version && table.indexes().iter().all(is_plain)
        })
    };
    meta.level >= levels::COMBINED_ATTEMPTS.level
        && !txn.others.is_empty()
        && operations().count() <= MOST_OPERATIONS
        && operations().map(Message::encoded_len).sum::<usize>() <= MOST_BYTES
        && operations().all(has_plain_table)
}

/// What all turns do in other groups.
pub(super) fn operations(first: &Txn, followers: &[Follower]) -> Vec<Operation> {
    let mut operations = first.others.clone();
    for (follower, turn) in followers.iter().zip(1..) {
        let others = follower.txn.others.iter().cloned();
        operations.extend(others.map(|it| Operation { turn, ..it }));
    }
    operations
}

/// The home's part of a later turn, given the other groups' answers to it.
pub(super) fn commit_of(txn: &Txn, answers: Vec<Answer>) -> Request {
    let commit = Commit {
        atomic: true,
        answers,
        ..Commit::default()
    };
    Request {
        operations: txn.own.clone(),
        step: Some(Step::Commit(commit)),
        ..txn.request.clone()
    }
}

/// Tells each follower how the attempt ended for it.
pub(super) fn tell(followers: Vec<Follower>, outcome: &mut Result<Done, GroupError>) {
    let is_unknown = matches!(outcome, Err(GroupError::Unknown));
    let results = outcome.as_mut().map(|it| std::mem::take(&mut it.followers));
    let mut results = results.unwrap_or_default().into_iter();
    for follower in followers {
        let answers = results.next().map(|done| done.answers);
        let carried = match answers {
            _ if is_unknown => Some(Err(GroupError::Unknown)),
            Some(answers) if answers.iter().all(|it| !it.again) => Some(Ok(answers)),
            _ => None,
        };
        follower.reply.send(carried).ok();
    }
}
