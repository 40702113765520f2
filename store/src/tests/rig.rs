//! A store in a temporary folder, to which entries are applied directly.

use std::sync::Arc;

use tempfile::TempDir;
use withy_model::{
    Descriptor, GroupId, KeyRange, Member, PartitionId, ReplicaId, Table, TableId, TableSpec, Value,
};
use withy_model::{Partitioning, parse_columns, stored};
use withy_proto::peer;
use withy_proto::store::catalog_change::{self, NewRange};
use withy_proto::store::operation::Action;
use withy_proto::store::{
    self, Answer, CatalogChange, ClusterState, Operation, Request, Settings, Writes, command,
};
use withy_proto::v1;

use crate::apply::DecodedEntry;
use crate::raft::{self, Entry, Outcome};
use crate::{EngineKind, Group, GroupError, Options, SnapshotData, Spool, Store};

pub const GROUP: GroupId = GroupId(3);
pub const BUCKETS: u32 = 8;

pub struct Rig {
    pub store: Arc<Store>,
    options: Options,
    pub folder: TempDir,
}

/// `counts(id int, n int)`, hashed, or in one range.
pub fn counts(id: u32, ranged: bool) -> Table {
    let spec = TableSpec::new("counts", parse_columns("id int, n int").unwrap(), &["id"]);
    Table::new(
        TableId(id),
        1,
        if ranged {
            spec.partitioned(Partitioning::Range(Vec::new()))
        } else {
            spec
        },
    )
    .unwrap()
}

pub fn key(table: &Table, id: i64) -> Vec<u8> {
    table.encode_key(vec![id.into()]).unwrap()
}

fn operation(table: &Table, id: i64, action: Action) -> Operation {
    Operation {
        key: key(table, id).into(),
        action: Some(action),
        ..Operation::default()
    }
}

pub fn put(table: &Table, id: i64, n: i64) -> Operation {
    operation(
        table,
        id,
        Action::Put(table.encode_body(&[id.into(), n.into()]).unwrap().into()),
    )
}

pub fn add(table: &Table, id: i64, n: i64) -> Operation {
    let change = store::update::Change {
        keeps_null: false,
        position: 1,
        value: Some(Value::Int(n).into()),
        add: true,
    };
    operation(
        table,
        id,
        Action::Update(store::Update {
            changes: vec![change],
        }),
    )
}

pub fn delete(table: &Table, id: i64) -> Operation {
    operation(table, id, Action::Delete(true))
}

pub fn request(
    id: &str,
    table: &Table,
    operations: impl IntoIterator<Item = Operation>,
) -> Request {
    let operations = operations
        .into_iter()
        .zip(0..)
        .map(|(it, number)| Operation { number, ..it })
        .collect();
    Request {
        id: id.to_owned().into(),
        table: table.id().0,
        table_version: table.version(),
        operations,
        ..Request::default()
    }
}

impl Rig {
    /// A store with no groups.
    pub fn empty(engine: EngineKind) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let options = Options {
            engine,
            memory_bytes: 64 << 20,
        };
        Self {
            store: Store::open(folder.path(), options).unwrap(),
            options,
            folder,
        }
    }

    /// A store whose one group owns every bucket and has `tables`.
    pub fn new(engine: EngineKind, tables: &[&Table]) -> Self {
        let rig = Self::empty(engine);
        let members = vec![Member {
            replica: ReplicaId(1),
            node: 1.into(),
            voter: true,
        }];
        let buckets = (0..BUCKETS).map(PartitionId).collect();
        let descriptor = Some(
            Descriptor {
                group: GROUP,
                epoch: 1,
                members,
                buckets,
                ..Descriptor::default()
            }
            .into(),
        );
        let settings = Some(Settings {
            hash_partitions: BUCKETS,
            ..Settings::default()
        });
        let groups = [(
            GROUP.0,
            store::Group {
                descriptor,
                ..store::Group::default()
            },
        )]
        .into();
        rig.store
            .found(&ClusterState {
                settings,
                groups,
                ..ClusterState::default()
            })
            .unwrap();
        for &table in tables {
            let range = v1::RangePartition {
                id: 100_000 + table.id().0,
                table: table.id().0,
                ..Default::default()
            };
            let ranges = (!withy_router::uses_buckets(table)).then_some(NewRange {
                range: Some(range),
                bucket: Some(0),
            });
            rig.change_catalog(
                GROUP,
                catalog_change::Kind::Define(table.into()),
                ranges.into_iter().collect(),
            );
        }
        rig
    }

    pub fn reopen(self) -> Self {
        let Self {
            store,
            options,
            folder,
        } = self;
        store.sync().unwrap();
        drop(store);
        Self {
            store: Store::open(folder.path(), options).unwrap(),
            options,
            folder,
        }
    }

    pub fn group(&self, id: GroupId) -> Arc<Group> {
        self.store.group(id).unwrap()
    }

    /// Applies a command as the group's next entry, in term 1.
    pub fn apply(&self, group: GroupId, command: command::Kind) -> Outcome {
        let group = self.group(group);
        let log_id = raft::decode_id(store::LogId {
            term: 1,
            replica: 1,
            index: group.applied().unwrap().index + 1,
        });
        let entry = DecodedEntry::decode(Entry {
            log_id,
            payload: openraft::EntryPayload::Normal(command.into()),
        })
        .unwrap();
        let mut applying = group.state.applying.lock();
        self.store
            .applier
            .apply(&group.state, &mut applying, log_id, entry)
            .unwrap()
    }

    pub fn accepts(&self, group: GroupId, command: command::Kind) -> bool {
        matches!(self.apply(group, command), Outcome::Accepted(true))
    }

    pub fn change_catalog(
        &self,
        group: GroupId,
        kind: catalog_change::Kind,
        ranges: Vec<NewRange>,
    ) {
        let number = self.group(group).meta().descriptor.catalog_number + 1;
        assert!(self.accepts(
            group,
            command::Kind::Catalog(CatalogChange {
                floor: 0,
                waits: false,
                number,
                kind: Some(kind),
                ranges
            })
        ));
    }

    pub fn entry(&self, group: GroupId, writes: Writes) -> Vec<Result<Vec<Answer>, GroupError>> {
        let Outcome::Written(results) = self.apply(group, command::Kind::Writes(writes)) else {
            panic!("no results")
        };
        results
            .into_iter()
            .map(|result| result.map(|done| done.answers))
            .collect()
    }

    pub fn write(&self, group: GroupId, request: Request) -> Result<Vec<Answer>, GroupError> {
        self.entry(
            group,
            Writes {
                requests: vec![request],
                ..Writes::default()
            },
        )
        .remove(0)
    }

    /// Puts the rows `(id, id)`.
    pub fn fill(&self, table: &Table, ids: std::ops::Range<i64>) {
        let name = format!("fill {} {ids:?}", table.id());
        self.write(
            GROUP,
            request(&name, table, ids.map(|id| put(table, id, id))),
        )
        .unwrap();
    }

    /// The column `n` of a row.
    pub fn read(
        &self,
        group: GroupId,
        table: &Table,
        id: i64,
    ) -> Result<Option<Value>, GroupError> {
        let get = peer::Get {
            table: table.id().0,
            table_version: table.version(),
            keys: vec![key(table, id).into()],
            ..Default::default()
        };
        let row = self.group(group).get(&get)?.rows.remove(0);
        Ok(stored::split(&row)
            .ok()
            .map(|(_, body)| table.decode_row(&get.keys[0], body).unwrap().remove(1)))
    }

    /// The rows that the group counts.
    pub fn counted(&self, group: GroupId) -> u64 {
        self.group(group)
            .usage()
            .iter()
            .map(|usage| usage.rows)
            .sum()
    }

    /// The rows that the engine holds once nothing is left to clear.
    pub fn stored_rows(&self) -> usize {
        self.store.clearing.finish().unwrap();
        self.store
            .engine
            .view()
            .range(&KeyRange::prefix(b"r"), false)
            .count()
    }

    /// Receives a snapshot of a group from another store, and makes a blank replica for it if there
    /// is none.
    pub fn receive(&self, source: &Self, group: GroupId) -> Spool {
        assert!(self.store.place(group, ReplicaId(1)).unwrap());
        let mut export = source
            .store
            .export(&source.group(group))
            .unwrap()
            .map(Result::unwrap);
        self.store
            .spool(export.next().unwrap())
            .unwrap()
            .fill(export)
            .unwrap()
    }

    pub fn install(&self, group: GroupId, spool: Spool) {
        assert_eq!(self.store.rival(group, &spool), None);
        self.store
            .snapshots
            .install(
                &self.group(group).state,
                SnapshotData::Received(spool.into()),
            )
            .unwrap();
    }
}
