//! From format 1 to format 2, through damage and crashes. The cluster tests open folders that the
//! release itself wrote.

use std::fs;
use std::path::Path;

use prost::Message;
use withy_model::{GroupId, ReplicaId};

use super::ENGINES;
use crate::log::Logs;
use crate::raft::{self, Vote};
use crate::{Disk, EngineKind, Log, Options, engine, migration};

static LARGE: [u8; 200_000] = [7; 200_000];

fn vote() -> Vote {
    Vote::new(5, ReplicaId(1))
}

/// Writes a database as format 1 did, with a sync after each pair that is counted both inside and
/// beside it.
fn write_database(path: &Path, pairs: &[(&[u8], &[u8])]) {
    let database = fjall::Database::builder(path).open().unwrap();
    let keyspace = database.keyspace("all", Default::default).unwrap();
    for (&(key, value), syncs) in pairs.iter().zip(1u64..) {
        keyspace.insert(key, value).unwrap();
        keyspace.insert(b"\0syncs", syncs.to_be_bytes()).unwrap();
        fs::write(path.with_extension("mark"), syncs.to_be_bytes()).unwrap();
    }
}

fn write_folder(folder: &Path, kind: EngineKind) -> Options {
    let keys = [2u64, 3]
        .map(|group| [&b"l"[..], &group.to_be_bytes(), &1u64.to_be_bytes(), b"v"].concat());
    let vote = raft::encode_vote(vote()).encode_to_vec();
    write_database(&folder.join("log"), &[(&keys[0], &vote), (&keys[1], &vote)]);
    let rows: [(&[u8], &[u8]); 2] = [(b"large", &LARGE), (b"small", b"1")];
    match kind {
        EngineKind::Fjall => write_database(&folder.join("rows"), &rows),
        EngineKind::Sled => {
            let database = sled::open(folder.join("rows")).unwrap();
            for (key, value) in rows {
                database.insert(key, value).unwrap();
            }
            database.flush().unwrap();
        }
    }
    Options {
        engine: kind,
        memory_bytes: 16 << 20,
    }
}

fn check_folder(folder: &Path, options: Options) {
    migration::finish(folder).unwrap();
    let disk = Disk::open(folder).unwrap();
    let rows = engine::open(
        options.engine,
        &folder.join("rows"),
        options.memory_bytes,
        &disk,
    )
    .unwrap();
    assert!(
        rows.get(b"large").unwrap() == Some(LARGE.into())
            && rows.get(b"small").unwrap() == Some("1".into())
    );
    let logs = Logs::open(&folder.join("log"), &disk).unwrap();
    assert_eq!(
        Log::open(logs, (GroupId(3), ReplicaId(1))).unwrap().vote(),
        Some(vote())
    );
    let mut names: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().file_name())
        .collect();
    names.sort();
    assert_eq!(names, ["log", "reserve", "rows"]);
}

#[test]
fn a_migration_goes_on_from_wherever_a_crash_left_it() {
    fn take_tree(folder: &Path) {
        fs::rename(folder.join("rows/keyspaces/1"), folder.join("rows.new")).ok();
    }
    let crashes: [fn(&Path, Options); 5] = [
        |_, _| {},
        |folder, options| migration::prepare(folder, options).unwrap(),
        |folder, _| take_tree(folder),
        |folder, _| {
            take_tree(folder);
            fs::remove_dir_all(folder.join("rows")).unwrap();
        },
        |folder, _| {
            take_tree(folder);
            fs::remove_file(folder.join("rows.mark")).ok();
            fs::remove_dir_all(folder.join("rows")).unwrap();
            fs::rename(folder.join("rows.new"), folder.join("rows")).unwrap();
            fs::remove_dir_all(folder.join("log/keyspaces")).unwrap();
        },
    ];
    for (kind, crash) in ENGINES
        .into_iter()
        .flat_map(|kind| crashes.map(|crash| (kind, crash)))
    {
        let folder = tempfile::tempdir().unwrap();
        let options = write_folder(folder.path(), kind);
        migration::prepare(folder.path(), options).unwrap();
        crash(folder.path(), options);
        check_folder(folder.path(), options);
        check_folder(folder.path(), options);
    }
}

#[test]
fn damage_anywhere_in_a_journal_is_refused_or_harmless() {
    let folder = tempfile::tempdir().unwrap();
    let options = write_folder(folder.path(), EngineKind::Fjall);
    // Opening cuts off the zeros that the journal was made with.
    migration::prepare(folder.path(), options).unwrap();
    let segment = folder.path().join("log.new/0000000001.log");
    let expected = fs::read(&segment).unwrap();
    let journal = folder.path().join("log/0.jnl");
    let sound = fs::read(&journal).unwrap();
    let mut refusals = 0;
    for place in (0..sound.len()).step_by(3) {
        let mut damaged = sound.clone();
        damaged[place] ^= 0x04;
        fs::write(&journal, &damaged).unwrap();
        if migration::prepare(folder.path(), options).is_ok() {
            assert_eq!(fs::read(&segment).unwrap(), expected, "byte {place}");
        } else {
            assert_eq!(
                fs::read(&journal).unwrap(),
                damaged,
                "a refusal changed the journal"
            );
            assert!(!segment.exists());
            refusals += 1;
        }
    }
    assert!(refusals > 50, "only {refusals} refusals");
}
