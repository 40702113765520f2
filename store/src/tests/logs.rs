//! The files of the Raft logs: damage, torn tails, and giving space back.

use std::fs;
use std::path::{Path, PathBuf};

use openraft::storage::{RaftLogStorage, RaftLogStorageExt};
use openraft::{EntryPayload, RaftLogReader};
use withy_model::{GroupId, ReplicaId};
use withy_proto::store;

use crate::log::Logs;
use crate::raft::{self, Entry, LogId, Proposal, Vote};
use crate::{Disk, Log};

fn id(index: u64) -> LogId {
    raft::decode_id(store::LogId {
        term: 1,
        replica: 1,
        index,
    })
}

fn entry(index: u64, bytes: usize) -> Entry {
    Entry {
        log_id: id(index),
        payload: EntryPayload::Normal(Proposal(vec![index as u8; bytes].into())),
    }
}

/// The logs of the groups 1 and 2.
fn open(folder: &Path) -> std::io::Result<[Log; 2]> {
    let logs = Logs::open(&folder.join("log"), &Disk::open(folder)?)?;
    let log = |group| Log::open(logs.clone(), (GroupId(group), ReplicaId(1)));
    Ok([log(1)?, log(2)?])
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder.join("log"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    paths
}

async fn write_a_little(folder: &Path) {
    let [mut log, _] = open(folder).unwrap();
    log.save_vote(&Vote::new(1, ReplicaId(1))).await.unwrap();
    for index in 0..3 {
        log.blocking_append([entry(index, 9)]).await.unwrap();
    }
}

#[tokio::test]
async fn damage_anywhere_is_refused_and_left_as_it_is() {
    let folder = tempfile::tempdir().unwrap();
    write_a_little(folder.path()).await;
    for path in files(folder.path()) {
        let sound = fs::read(&path).unwrap();
        for place in 0..sound.len() {
            let mut flipped = sound.clone();
            flipped[place] ^= 0x04;
            for damaged in [flipped, sound[..place].to_vec()] {
                fs::write(&path, &damaged).unwrap();
                let refusal = open(folder.path())
                    .err()
                    .unwrap_or_else(|| panic!("byte {place} of {path:?}"));
                assert!(refusal.to_string().contains("damaged"), "{refusal}");
                assert_eq!(
                    fs::read(&path).unwrap(),
                    damaged,
                    "a refusal changed the log"
                );
            }
        }
        fs::remove_file(&path).unwrap();
        assert!(open(folder.path()).is_err(), "{path:?} is missing");
        fs::write(&path, sound).unwrap();
    }
    assert_eq!(open(folder.path()).unwrap()[0].last().unwrap(), Some(id(2)));
}

#[tokio::test]
async fn a_torn_last_record_is_cut_off_and_all_that_was_acknowledged_stays() {
    let folder = tempfile::tempdir().unwrap();
    write_a_little(folder.path()).await;
    let [segment, mark] = files(folder.path()).try_into().unwrap();
    let acknowledged = fs::read(&segment).unwrap().len();
    let early_mark = fs::read(&mark).unwrap();
    open(folder.path()).unwrap()[0]
        .blocking_append([entry(3, 9)])
        .await
        .unwrap();
    let whole = fs::read(&segment).unwrap();
    for length in acknowledged..whole.len() {
        // A file system may have made the file longer, and not yet written the data.
        for zeros in [0, 4_096] {
            fs::write(&segment, [&whole[..length], &vec![0; zeros]].concat()).unwrap();
            fs::write(&mark, &early_mark).unwrap();
            let [mut log, _] = open(folder.path()).unwrap();
            assert_eq!(log.last().unwrap(), Some(id(2)));
            log.blocking_append([entry(3, 1)]).await.unwrap();
            drop(log);
            assert!(
                open(folder.path()).unwrap()[0]
                    .try_get_log_entries(3..)
                    .await
                    .unwrap()
                    == [entry(3, 1)]
            );
        }
    }
}

#[tokio::test]
async fn what_was_applied_is_committed_after_a_restart_if_the_log_holds_it() {
    let folder = tempfile::tempdir().unwrap();
    write_a_little(folder.path()).await;
    assert_eq!(
        open(folder.path()).unwrap()[0]
            .read_committed()
            .await
            .unwrap(),
        None
    );
    let of_later_term = raft::decode_id(store::LogId {
        term: 2,
        replica: 1,
        index: 2,
    });
    for (applied, committed) in [(id(1), Some(id(1))), (of_later_term, None), (id(9), None)] {
        open(folder.path()).unwrap()[0]
            .note_applied(applied)
            .unwrap();
        assert_eq!(
            open(folder.path()).unwrap()[0]
                .read_committed()
                .await
                .unwrap(),
            committed
        );
    }
}

#[tokio::test]
async fn the_files_stay_small_beside_a_quiet_group_whose_records_are_the_oldest() {
    let folder = tempfile::tempdir().unwrap();
    let [mut quiet, mut busy] = open(folder.path()).unwrap();
    quiet.save_vote(&Vote::new(7, ReplicaId(1))).await.unwrap();
    quiet
        .blocking_append((0..9).map(|index| entry(index, 100_000)))
        .await
        .unwrap();
    quiet.purge(id(1)).await.unwrap();
    quiet.truncate_after(Some(id(6))).await.unwrap();
    for index in 0..100 {
        busy.blocking_append([entry(index, 1 << 20)]).await.unwrap();
        busy.purge(id(index.saturating_sub(2))).await.unwrap();
    }
    let expected: Vec<_> = (2..7).map(|index| entry(index, 100_000)).collect();
    assert!(quiet.try_get_log_entries(..).await.unwrap() == expected);
    drop((quiet, busy));
    let bytes: u64 = files(folder.path())
        .iter()
        .map(|path| fs::metadata(path).unwrap().len())
        .sum();
    assert!(bytes < 32 << 20, "{bytes} bytes are left");

    let [mut quiet, busy] = open(folder.path()).unwrap();
    assert!(quiet.try_get_log_entries(..).await.unwrap() == expected);
    assert_eq!(
        (quiet.vote(), quiet.cut()),
        (Some(Vote::new(7, ReplicaId(1))), Some(id(1)))
    );
    assert_eq!(
        (busy.cut(), busy.last().unwrap()),
        (Some(id(97)), Some(id(99)))
    );
}
