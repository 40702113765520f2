//! UPDATE by key and INSERT of one row, with parameters, against puts to the same table.
//!
//! A put is one gRPC call on one connection to the first node. SQL is sent in the same way, and
//! also by the Rust client, which adds a request id and chooses the node.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use tonic::transport::Channel;
use withy_client::{Client, Scan, Sql, Value};
use withy_proto::v1::kv_client::KvClient;
use withy_proto::v1::query_client::QueryClient;
use withy_proto::{encode_all, v1};

use crate::cluster::table::{Table, Target};
use crate::cluster::{Result, Withy};
use crate::{Args, WARM_UP, clients, grpc, median, tables};

const TABLE: &str = "t";
const COLUMN: &str = "v";
const UPDATE: &str = "update t set v = $1 where id = $2";
const INSERT: &str = "insert into t (v, id) values ($1, $2)";
/// The rows that are loaded first, and that the updates choose from.
const ROWS: i64 = 20_000;

#[derive(Clone, Copy)]
enum Change {
    Update,
    Insert,
}

#[derive(Clone, Copy)]
enum Way {
    Put,
    PlainSql,
    ClientSql,
}

const WAYS: [Way; 3] = [Way::Put, Way::PlainSql, Way::ClientSql];

struct Writer {
    client: Client,
    channel: Channel,
    next_id: AtomicI64,
}

pub async fn measure(withy: &Withy, args: &Args, table: &mut Table) -> Result<()> {
    let client = withy.client().await?;
    let rows = tables::create(&client, TABLE, COLUMN, ROWS).await?;
    let writer = Arc::new(Writer {
        client,
        channel: grpc::channel(&withy.nodes[0].address)?,
        next_id: AtomicI64::new(ROWS),
    });
    for change in [Change::Update, Change::Insert] {
        for way in WAYS {
            rate(&writer, change, way, WARM_UP).await?;
        }
        let mut rates = WAYS.map(|_| Vec::new());
        for run in 0..args.runs as usize {
            for turn in (run..run + WAYS.len()).map(|turn| turn % WAYS.len()) {
                let rate = rate(&writer, change, WAYS[turn], args.duration).await?;
                eprintln!("  run {}: {}: {rate:.0}", run + 1, name(change, WAYS[turn]));
                rates[turn].push(rate);
            }
        }
        let medians = rates.map(median);
        for (turn, way) in WAYS.into_iter().enumerate() {
            table.add(&format!("{}, a second", name(change, way)), medians[turn]);
            if turn > 0 {
                let ratio = medians[turn] / medians[0];
                table.judge("the same over the puts", ratio, Target::AtLeast(0.5));
            }
        }
    }

    let written = writer.next_id.load(Relaxed) as u64;
    let stored = rows.count(Scan::default()).await?;
    if stored != written {
        return Err(format!("{written} rows were written, but the table has {stored}").into());
    }
    Ok(())
}

fn name(change: Change, way: Way) -> &'static str {
    match (change, way) {
        (Change::Update, Way::Put) => "plain gRPC puts of rows that exist",
        (Change::Update, Way::PlainSql) => "UPDATE by key, plain gRPC",
        (Change::Update, Way::ClientSql) => "UPDATE by key, Rust client",
        (Change::Insert, Way::Put) => "plain gRPC puts of new rows",
        (Change::Insert, Way::PlainSql) => "INSERT of one row, plain gRPC",
        (Change::Insert, Way::ClientSql) => "INSERT of one row, Rust client",
    }
}

async fn rate(writer: &Arc<Writer>, change: Change, way: Way, duration: Duration) -> Result<f64> {
    let shared = writer.clone();
    let write = move || shared.clone().write(change, way);
    let run = clients::run(duration, write).await?;
    tables::wait_for_intents(&writer.client).await?;
    Ok(run.checked(name(change, way))?.per_second())
}

impl Writer {
    async fn write(self: Arc<Self>, change: Change, way: Way) -> withy_client::Result<()> {
        let (statement, id) = match change {
            Change::Update => (UPDATE, rand::random_range(0..ROWS)),
            Change::Insert => (INSERT, self.next_id.fetch_add(1, Relaxed)),
        };
        let value: i64 = rand::random();
        let written = match way {
            Way::Put => return self.put(id, value).await.map_err(grpc::error_of),
            Way::PlainSql => self
                .execute(statement, [value, id])
                .await
                .map_err(grpc::error_of)?,
            Way::ClientSql => {
                let sql = Sql::new(statement).bind(value).bind(id);
                self.client.execute(sql).await?
            }
        };
        tables::check_one_written(written)
    }

    async fn put(&self, id: i64, value: i64) -> tonic::Result<()> {
        let request = v1::PutRequest {
            table: TABLE.to_owned(),
            row: Some(tables::row(id, COLUMN, value).into()),
            ..Default::default()
        };
        KvClient::new(self.channel.clone()).put(request).await?;
        Ok(())
    }

    /// Returns the rows written.
    async fn execute(&self, statement: &str, parameters: [i64; 2]) -> tonic::Result<u64> {
        let request = v1::SqlRequest {
            sql: statement.to_owned(),
            parameters: encode_all(parameters.map(Value::Int)),
            format: v1::ResultFormat::CompactRows.into(),
            ..Default::default()
        };
        let mut service = QueryClient::new(self.channel.clone());
        let mut parts = service.sql(request).await?.into_inner();
        let mut written = 0;
        while let Some(part) = parts.message().await? {
            written = part.rows_written.unwrap_or(written);
        }
        Ok(written)
    }
}
