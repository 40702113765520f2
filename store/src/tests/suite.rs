//! openraft's own tests of a log and a state machine, and what they leave out.

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::testing::log::{StoreBuilder, Suite};
use openraft::{EntryPayload, RaftLogReader, StorageError};
use withy_model::ReplicaId;
use withy_proto::store;

use super::rig::{GROUP, Rig};
use crate::raft::{self, Entry, LogId, Proposal, Types, Vote};
use crate::{EngineKind, Log, StateMachine, raft_types};

impl StoreBuilder<Types, Log, StateMachine, Rig> for EngineKind {
    async fn build(&self) -> Result<(Rig, Log, StateMachine), StorageError<Types>> {
        let rig = Rig::empty(*self);
        rig.store.place(GROUP, ReplicaId(1)).unwrap();
        let log = rig.store.log(&rig.group(GROUP)).unwrap();
        let machine = StateMachine::new(rig.store.clone(), rig.group(GROUP));
        Ok((rig, log, machine))
    }
}

#[tokio::test]
async fn openrafts_suite_passes() {
    for engine in super::ENGINES {
        Suite::test_all(engine).await.unwrap();
    }
}

fn id(term: u64, index: u64) -> LogId {
    raft::decode_id(store::LogId {
        term,
        replica: 1,
        index,
    })
}

fn entry(term: u64, index: u64) -> Entry {
    Entry {
        log_id: id(term, index),
        payload: EntryPayload::Normal(Proposal(vec![index as u8; 100_000].into())),
    }
}

#[tokio::test]
async fn a_log_reads_the_same_from_memory_and_after_a_restart() {
    let rig = Rig::new(EngineKind::Fjall, &[]);
    let mut log = rig.store.log(&rig.group(GROUP)).unwrap();
    log.blocking_append((0..40).map(|index| entry(1, index)))
        .await
        .unwrap();
    log.purge(raft::decode_id(raft_types::SEED)).await.unwrap();
    log.truncate_after(Some(id(1, 29))).await.unwrap();
    log.blocking_append((30..33).map(|index| entry(2, index)))
        .await
        .unwrap();
    log.save_vote(&Vote::new(2, ReplicaId(7))).await.unwrap();
    let expected: Vec<_> = (2..33)
        .map(|index| entry(if index < 30 { 1 } else { 2 }, index))
        .collect();
    assert!(log.try_get_log_entries(..).await.unwrap() == expected);
    drop(log);

    let rig = rig.reopen();
    let mut log = rig.store.log(&rig.group(GROUP)).unwrap();
    assert!(log.try_get_log_entries(..).await.unwrap() == expected);
    assert_eq!(
        log.read_vote().await.unwrap(),
        Some(Vote::new(2, ReplicaId(7)))
    );
    assert_eq!(
        log.limited_get_log_entries(2, 33).await.unwrap().len(),
        11,
        "a megabyte is sent at a time"
    );
    assert_eq!(log.cut_point(250_000), 29);
}

#[tokio::test]
async fn rows_that_are_older_than_the_cut_log_are_refused() {
    let rig = Rig::new(EngineKind::Fjall, &[]);
    rig.store
        .log(&rig.group(GROUP))
        .unwrap()
        .purge(id(1, 9))
        .await
        .unwrap();
    let refusal = rig.store.log(&rig.group(GROUP)).err().unwrap();
    assert!(
        refusal.to_string().contains("older than its log"),
        "{refusal}"
    );
}
