//! A MongoDB replica set with default settings, and its commands on a connection for each client.
//!
//! A write waits for the journals of a majority. A read is from the primary, of what a majority
//! has. That is weaker than withy's, but MongoDB's linearizable read also writes, and so would cost
//! it far more.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use bson::spec::BinarySubtype;
use bson::{Binary, Document, doc};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use withy_benches::{Store, Stored};
use withy_model::{Error, Reason};

use crate::cluster::{Process, Result, free_addresses, wait_for};

/// The opcode of a command in MongoDB's wire protocol.
const OP_MSG: u32 = 2_013;
/// The length, two ids, the kind of message, its flags, and the kind of its one section.
const HEAD_BYTES: usize = 21;

pub struct Mongo {
    primary: Arc<Server>,
    _members: Vec<Process>,
    _folder: TempDir,
}

/// One member, with a pool of connections to it.
struct Server {
    address: String,
    idle: Mutex<Vec<BufReader<TcpStream>>>,
}

impl Server {
    async fn run(&self, database: &str, mut command: Document) -> Result<Document> {
        command.insert("$db", database);
        let body = command.to_vec()?;
        let idle = self.idle.lock().pop();
        let head = [(HEAD_BYTES + body.len()) as u32, 0, 0, OP_MSG, 0].map(u32::to_le_bytes);
        let mut stream = match idle {
            Some(stream) => stream,
            None => BufReader::new(TcpStream::connect(&self.address).await?),
        };
        stream
            .write_all(&[head.as_flattened(), &[0], &body].concat())
            .await?;
        let mut reply = vec![0; stream.read_u32_le().await? as usize];
        stream.read_exact(&mut reply[4..]).await?;
        self.idle.lock().push(stream);
        let reply = Document::from_reader(&reply[HEAD_BYTES..])?;
        for field in ["errmsg", "writeErrors", "writeConcernError"] {
            if let Some(error) = reply.get(field) {
                return Err(format!("MongoDB: {error}").into());
            }
        }
        Ok(reply)
    }
}

impl Mongo {
    /// Returns once every member has taken a write.
    pub async fn start(count: usize) -> Result<Self> {
        let folder = TempDir::with_prefix("mongo-bench-")?;
        let addresses = free_addresses(count)?;
        let mut members = vec![];
        for (host, port) in addresses
            .iter()
            .filter_map(|address| address.split_once(':'))
        {
            let mut command = Command::new("mongod");
            let data = folder.path().join(port);
            fs::create_dir(&data)?;
            command.args([
                "--replSet",
                "bench",
                "--nounixsocket",
                "--bind_ip",
                host,
                "--port",
                port,
                "--dbpath",
            ]);
            members.push(Process::spawn(
                command.arg(data),
                folder.path(),
                &format!("mongod-{port}"),
            )?);
        }
        let primary = Arc::new(Server {
            address: addresses[0].clone(),
            idle: Mutex::default(),
        });
        // Only the first member may become the primary.
        let member = |(id, host): (i32, &String)| {
            let priority = i32::from(id == 0);
            doc! {"_id": id, "host": host, "priority": priority}
        };
        let configs: Vec<_> = (0..).zip(&addresses).map(member).collect();
        let initiate = doc! {"replSetInitiate": {"_id": "bench", "members": configs}};
        let probe =
            doc! {"insert": "probe", "documents": [{}], "writeConcern": {"w": count as i32}};
        for (database, command) in [("admin", initiate), ("bench", probe)] {
            wait_for("MongoDB's members to start", async || {
                for process in &mut members {
                    process.has_ended()?;
                }
                Ok(primary.run(database, command.clone()).await.ok())
            })
            .await?;
        }
        Ok(Self {
            primary,
            _members: members,
            _folder: folder,
        })
    }

    pub async fn version(&self) -> Result<String> {
        let info = self.primary.run("admin", doc! {"buildInfo": 1}).await?;
        Ok(info.get_str("version")?.to_owned())
    }

    pub fn collection(&self, name: &'static str) -> Collection {
        Collection {
            primary: self.primary.clone(),
            name,
        }
    }
}

#[derive(Clone)]
pub struct Collection {
    primary: Arc<Server>,
    name: &'static str,
}

fn failed(cause: impl ToString) -> Error {
    Error::new(Reason::OutcomeUnknown, cause.to_string())
}

fn binary(bytes: Vec<u8>) -> Binary {
    Binary {
        subtype: BinarySubtype::Generic,
        bytes,
    }
}

impl Collection {
    /// Returns how many rows it wrote.
    async fn change(&self, mut command: Document) -> withy_model::Result<i32> {
        command.insert("writeConcern", doc! {"w": "majority", "j": true});
        let reply = self.primary.run("bench", command).await.map_err(failed)?;
        reply.get_i32("n").map_err(failed)
    }

    async fn update(
        &self,
        filter: Document,
        value: Vec<u8>,
        upsert: bool,
    ) -> withy_model::Result<i32> {
        let change = doc! {"$set": {"value": binary(value)}, "$inc": {"version": 1_i64}};
        self.change(
            doc! {"update": self.name, "updates": [{"q": filter, "u": change, "upsert": upsert}]},
        )
        .await
    }

    /// `query` holds the fields of a `find` that gives at most 100 rows.
    async fn find(&self, query: Document) -> Result<Vec<(String, Stored)>> {
        let mut command =
            doc! {"find": self.name, "singleBatch": true, "readConcern": {"level": "majority"}};
        command.extend(query);
        let reply = self.primary.run("bench", command).await?;
        let rows = reply
            .get_document("cursor")?
            .get_array("firstBatch")?
            .iter()
            .filter_map(|row| row.as_document());
        let stored = |row: &Document| {
            let value = row.get_binary_generic("value")?.clone();
            let version = row.get_i64("version")?.unsigned_abs();
            Ok((row.get_str("_id")?.to_owned(), Stored { value, version }))
        };
        rows.map(stored).collect()
    }
}

impl Store for Collection {
    async fn read(&self, key: &str) -> withy_model::Result<Option<Stored>> {
        let query = doc! {"filter": {"_id": key}, "limit": 1};
        let mut found = self.find(query).await.map_err(failed)?;
        Ok(found.pop().map(|(_, row)| row))
    }

    async fn write(&self, key: &str, value: Vec<u8>) -> withy_model::Result<()> {
        self.update(doc! {"_id": key}, value, true).await.map(drop)
    }

    async fn write_if(&self, key: &str, value: Vec<u8>, version: u64) -> withy_model::Result<bool> {
        let filter = doc! {"_id": key, "version": version.cast_signed()};
        let written = self.update(filter, value, false).await?;
        Ok(written == 1)
    }

    async fn read_from(
        &self,
        start: &str,
        rows: usize,
    ) -> withy_model::Result<Vec<(String, Vec<u8>)>> {
        let query =
            doc! {"filter": {"_id": {"$gte": start}}, "sort": {"_id": 1}, "limit": rows as i64};
        let found = self.find(query).await.map_err(failed)?;
        Ok(found
            .into_iter()
            .map(|(key, row)| (key, row.value))
            .collect())
    }

    async fn write_all(&self, rows: Vec<(String, Vec<u8>)>) -> withy_model::Result<()> {
        let rows = rows
            .into_iter()
            .map(|(key, value)| doc! {"_id": key, "value": binary(value), "version": 0_i64});
        self.change(doc! {"insert": self.name, "documents": rows.collect::<Vec<_>>()})
            .await
            .map(drop)
    }
}
