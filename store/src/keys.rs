//! The keys of the row engine. Numbers in them are big-endian.
//!
//! | Key | Value |
//! |---|---|
//! | `c` number(8) | `Pair`: the bounds of a span that is being cleared |
//! | `f` | the bytes cleared since space was last given back (8) |
//! | `g` group(8) `b` table(4) tick(8) | `Stage`: a staged block, or at tick 0 the table's lock |
//! | `g` group(8) `c` attempt(8) | `TxnRecord` |
//! | `g` group(8) `d` | `GroupState` |
//! | `g` group(8) `e` table(4) | `HistoryState` |
//! | `g` group(8) `h` table(4) tick(8) key | `HistoryEntry` |
//! | `g` group(8) `i` table(4) key | `Intent` |
//! | `g` group(8) `m` | `ClusterState`, in the meta group |
//! | `g` group(8) `p` | `Progress` |
//! | `g` group(8) `r` number(8) | `Record`: the *write record* of one log entry |
//! | `g` group(8) `s` table(4) partition(4) | `Usage` |
//! | `g` group(8) `t` table(4) | `Table` |
//! | `n` group(8) | `Placement` |
//! | `o` generation(8), a key of `r` or `x`, tick(8) | the version replaced at that tick |
//! | `r` table(4) bucket(2) key | a row of a hash or round-robin table |
//! | `r` table(4) key | a row of a range or replicated table |
//! | `x` index(4) partition(4) key | an entry of a local index |
//! | `x` table(4) partition(4) time(8) key | nothing: the row expires at that time |
//!
//! No row's key names its group, so a split copies no row. A global index is a table.

use withy_model::{GroupId, PartitionId, TableId};

pub const CLEARING: &[u8] = b"c";
pub const FREED: &[u8] = b"f";
pub const PLACEMENTS: &[u8] = b"n";

/// The parts of a group's state.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Part {
    Staged = b'b',
    TxnRecords = b'c',
    State = b'd',
    HistoryStates = b'e',
    History = b'h',
    Intents = b'i',
    Cluster = b'm',
    Progress = b'p',
    WriteRecords = b'r',
    Usage = b's',
    Tables = b't',
}

pub fn clearing(number: u64) -> Vec<u8> {
    [CLEARING, &number.to_be_bytes()].concat()
}

pub fn placement(group: GroupId) -> Vec<u8> {
    [PLACEMENTS, &group.0.to_be_bytes()].concat()
}

/// The prefix of all parts of a group's state.
pub fn group(group: GroupId) -> Vec<u8> {
    let mut key = Vec::with_capacity(18);
    key.push(b'g');
    key.extend(group.0.to_be_bytes());
    key
}

/// The key of a part that is one message, or the prefix of one that is many.
pub fn part(id: GroupId, part: Part) -> Vec<u8> {
    item(id, part, &[])
}

fn item(id: GroupId, part: Part, name: &[u8]) -> Vec<u8> {
    let mut key = group(id);
    key.push(part as u8);
    key.extend(name);
    key
}

pub fn write_record(group: GroupId, number: u64) -> Vec<u8> {
    item(group, Part::WriteRecords, &number.to_be_bytes())
}

pub fn usage(group: GroupId, table: TableId, partition: PartitionId) -> Vec<u8> {
    let slot = (u64::from(table.0) << 32) | u64::from(partition.0);
    item(group, Part::Usage, &slot.to_be_bytes())
}

pub fn table(group: GroupId, table: TableId) -> Vec<u8> {
    item(group, Part::Tables, &table.0.to_be_bytes())
}

/// The key of a row. With an empty `key`, the prefix of the partition's rows, which all ranges of
/// one table share.
pub fn row(table: TableId, partition: PartitionId, key: &[u8]) -> Vec<u8> {
    let bucket = (partition.0 as u16).to_be_bytes();
    let bucket: &[u8] = if partition < PartitionId::FIRST_RANGE {
        &bucket
    } else {
        &[]
    };
    [&b"r"[..], &table.0.to_be_bytes()[..], bucket, key].concat()
}

/// The key of an entry of a local index.
pub fn index_entry(index: TableId, partition: PartitionId, key: &[u8]) -> Vec<u8> {
    [
        &b"x"[..],
        &index.0.to_be_bytes(),
        &partition.0.to_be_bytes(),
        key,
    ]
    .concat()
}

/// The key of a row's entry in its table's index by expiry. Tables and indexes share their ids, so
/// that index takes the table's own.
pub fn expiry(table: TableId, partition: PartitionId, micros: i64, key: &[u8]) -> Vec<u8> {
    let time = micros.max(0).to_be_bytes();
    index_entry(table, partition, &[&time, key].concat())
}

pub fn history_state(group: GroupId, table: TableId) -> Vec<u8> {
    item(group, Part::HistoryStates, &table.0.to_be_bytes())
}

pub fn history(group: GroupId, table: TableId, tick: u64, key: &[u8]) -> Vec<u8> {
    let name = [&table.0.to_be_bytes()[..], &tick.to_be_bytes(), key].concat();
    item(group, Part::History, &name)
}

pub fn intent(group: GroupId, table: TableId, key: &[u8]) -> Vec<u8> {
    item(
        group,
        Part::Intents,
        &[&table.0.to_be_bytes()[..], key].concat(),
    )
}

/// The key of the block that was staged at `tick`, or with 0 of the table's lock.
pub fn staged(group: GroupId, table: TableId, tick: u64) -> Vec<u8> {
    let name = [&table.0.to_be_bytes()[..], &tick.to_be_bytes()].concat();
    item(group, Part::Staged, &name)
}

/// The table of a key of [`staged`].
pub fn table_of_staged(key: &[u8]) -> TableId {
    // It follows `g`, the group and `b`.
    table_of_old(key)
}

pub fn txn_record(group: GroupId, attempt: u64) -> Vec<u8> {
    item(group, Part::TxnRecords, &attempt.to_be_bytes())
}

/// The prefix of the old versions of a generation.
pub fn old_versions(generation: u64) -> Vec<u8> {
    [&b"o"[..], &generation.to_be_bytes()].concat()
}

pub fn old_version(generation: u64, key: &[u8], replaced_at: u64) -> Vec<u8> {
    [&old_versions(generation), key, &replaced_at.to_be_bytes()].concat()
}

/// The table or local index of an old version.
pub fn table_of_old(key: &[u8]) -> TableId {
    // It follows `o`, the generation, and `r` or `x`.
    let id = key.get(10..).and_then(|rest| rest.first_chunk());
    TableId(id.copied().map_or(0, u32::from_be_bytes))
}

/// The number in the last 8 bytes of a key.
pub fn last_number(key: &[u8]) -> u64 {
    key.last_chunk().copied().map_or(0, u64::from_be_bytes)
}
